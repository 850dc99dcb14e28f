package store

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"time"

	"github.com/klauspost/compress/s2"
)

// MaxBody is the largest body that is stored, and MaxTags the most tags on it.
const (
	MaxBody = 64 << 20
	MaxTags = 1024
)

const (
	idLen        = 16
	compressFrom = 1024
)

// record is the fixed part of an entry in Redis. The whole is
//
//	id, record, tags, their stamps, head, body, CRC-32 of all before
//
// in big-endian order. A change to it needs a new version in redisKey.
type record struct {
	FilledUnixMicro         int64
	Life                    Life
	Tags, LateTags, HeadLen uint32
	Compressed              bool
}

func encode(e *Entry, filled time.Time) []byte {
	r := record{
		FilledUnixMicro: filled.UnixMicro(),
		Life:            e.Life,
		Tags:            uint32(len(e.tags)),
		LateTags:        uint32(len(e.Tags)),
		HeadLen:         uint32(len(e.Head)),
	}
	body := e.Body
	if len(body) >= compressFrom {
		if packed := s2.Encode(nil, body); len(packed) <= len(body)-len(body)/8 {
			body, r.Compressed = packed, true
		}
	}
	out := append(make([]byte, 0, 128+24*len(e.tags)+len(e.Head)+len(body)), e.id...)
	out, _ = binary.Append(out, binary.BigEndian, r) // fails only for types of no fixed size
	for i, t := range e.tags {
		out = binary.BigEndian.AppendUint64(append(out, t[:]...), uint64(e.asOf[i]))
	}
	out = append(append(out, e.Head...), body...)
	return binary.BigEndian.AppendUint32(out, crc32.ChecksumIEEE(out))
}

// decode returns nil for anything that encode did not write.
func decode(data []byte) (e *Entry, filled time.Time) {
	end := len(data) - crc32.Size
	if end < idLen || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return nil, filled
	}
	e = &Entry{id: string(data[:idLen])}
	var r record
	n, err := binary.Decode(data[idLen:end], binary.BigEndian, &r)
	rest := data[idLen+n : end]
	const tagLen = len(Tag{}) + 8
	if err != nil || r.LateTags > r.Tags || int64(r.Tags)*int64(tagLen)+int64(r.HeadLen) > int64(len(rest)) {
		return nil, filled
	}

	e.Life, e.tags, e.asOf = r.Life, make([]Tag, r.Tags), make([]stamp, r.Tags)
	for i := range e.tags {
		e.tags[i], e.asOf[i] = Tag(rest), stamp(binary.BigEndian.Uint64(rest[len(Tag{}):]))
		rest = rest[tagLen:]
	}
	e.Tags = e.tags[r.Tags-r.LateTags:]
	e.Head, e.Body = slices.Clone(rest[:r.HeadLen]), rest[r.HeadLen:]
	if r.Compressed {
		if size, err := s2.DecodedLen(e.Body); err != nil || size > MaxBody {
			return nil, filled
		}
		e.Body, err = s2.Decode(nil, e.Body)
		if err != nil {
			return nil, filled
		}
	}
	return e, time.UnixMicro(r.FilledUnixMicro)
}
