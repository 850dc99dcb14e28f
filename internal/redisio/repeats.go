package redisio

import (
	"hash/maphash"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A message is remembered until either of these has passed once or twice.
	repeatsKept    = 4096
	repeatsKeptFor = time.Second
)

// repeats tells a message from its copies, which arrive from every master of a
// Cluster. A copy that comes very late is taken for a new message.
type repeats struct {
	seed           maphash.Seed
	recent, before map[repeat]int
	turned         time.Duration
}

// repeat counts how often a message has come from a feed, or with none, was delivered.
type repeat struct {
	message uint64
	from    *feed
}

// isNew counts, so that a text that was published twice is delivered twice.
func (r *repeats) isNew(from *feed, m *redis.Message, feeds int, now time.Duration) bool {
	if r.recent == nil || len(r.recent) >= repeatsKept*(feeds+1) || now-r.turned >= repeatsKeptFor {
		r.before = r.recent
		if now-r.turned >= 2*repeatsKeptFor {
			r.before = nil
		}
		r.recent, r.turned = map[repeat]int{}, now
	}
	message := maphash.Comparable(r.seed, [2]string{m.Channel, m.Payload})
	// A message's counts all stay in the map where it first came, and are forgotten together.
	counts, delivered, arrived := r.recent, repeat{message: message}, repeat{message, from}
	if r.before[delivered] > 0 {
		counts = r.before
	}
	counts[arrived]++
	if counts[arrived] <= counts[delivered] {
		return false
	}
	counts[delivered]++
	return true
}
