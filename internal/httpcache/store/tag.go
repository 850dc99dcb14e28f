package store

import (
	"crypto/sha256"
	"encoding/hex"
)

const partitions = 256

// Tag is the digest of a name for something that entries are made from. Its
// first byte is its partition, which is a Cluster hash tag.
type Tag [16]byte

// Kind keeps apart names from different sources.
type Kind byte

// The kinds of tag. Their values are part of the stored format.
const (
	Named    Kind = 'n' // chosen by the application
	Path     Kind = 'p'
	Route    Kind = 'r'
	Item     Kind = 'i' // the key of a typed value
	resource Kind = 'k' // one Query.Resource
	all      Kind = 'a'
)

// NewTag hashes name, so its size and its characters are of no concern.
func NewTag(kind Kind, name string) Tag {
	sum := sha256.Sum256(append([]byte{byte(kind)}, name...))
	return Tag(sum[:])
}

// In moves a tag that a great many entries carry into the partition of one of
// them. No Redis key is then read by every lookup, and a dead shard takes only
// its own entries with it.
func (t Tag) In(partition byte) Tag {
	t[0] = partition
	return t
}

// Everywhere lists t in every partition, as invalidating it takes.
func (t Tag) Everywhere() []Tag {
	tags := make([]Tag, partitions)
	for p := range tags {
		tags[p] = t.In(byte(p))
	}
	return tags
}

// Partition is where t's version is kept.
func (t Tag) Partition() byte { return t[0] }

// everything is carried by every entry.
var everything = NewTag(all, "")

// redisKey names something of one partition. The 1 is the format's version.
func (s *Store) redisKey(what string, id Tag) string {
	return s.link.Key("c1:{" + hex.EncodeToString(id[:1]) + "}:" + what + ":" + hex.EncodeToString(id[1:]))
}
