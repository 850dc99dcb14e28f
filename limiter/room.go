package limiter

import (
	"context"
	"math/bits"
	"sync"
	"time"

	"github.com/snowshed/snowshed/redislink"
)

// Anybody can invent API keys, and each one would get a key in Redis that lasts for
// up to a month. A full Redis then evicts the quotas of real clients, or refuses all writes.
//
// So an instance counts the keys that it has made and that have yet to expire, and
// makes no more once the fleet's would outweigh the memory that is still free. A
// client that gets no key is held to each instance's share, as in an outage, and a
// client that has one notices nothing. Clients that are seen for the first time stop
// at half of that, which leaves room for those that come back.
const (
	// What a key costs in Redis, about.
	bucketBytes, counterBytes = 200, 400
	// unboundedRoom stands for the free memory of a Redis that has no maxmemory.
	unboundedRoom = 1 << 30
	// The count starts anew with the instance, so no key is made while less than one part in lastPart is free.
	lastPart = 16
)

// room counts the bytes of the keys that this instance has made in Redis. It is safe for concurrent use.
type room struct {
	mu   sync.Mutex
	live int64
	// expiring holds the bytes that expire by each time. The times are rounded up, so there are few.
	expiring map[time.Duration]int64
	// wanted is a key that was asked for since the last round of upkeep.
	wanted string
}

// hasRoom reports whether key may be made. returning says that its client has been here before.
func (l *Limiter) hasRoom(key string, returning bool) bool {
	r := &l.room
	r.mu.Lock()
	r.wanted = key
	fleetBytes, part := r.live*int64(l.fleet()), int64(lastPart)
	r.mu.Unlock()
	if !returning {
		fleetBytes, part = 2*fleetBytes, lastPart/2
	}
	server := l.link.LastServerInfo(key)
	if server.MaxMemory == 0 {
		return fleetBytes < unboundedRoom
	}
	return server.Evicting() || fleetBytes < server.Free() && !server.Short(part)
}

// noteKey counts a key that has been made.
func (l *Limiter) noteKey(bytes int64, life time.Duration) {
	step := time.Duration(1) << bits.Len64(uint64(max(life/16, time.Second/2)))
	expiry := (l.now() + life + step).Truncate(step)
	r := &l.room
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.expiring == nil {
		r.expiring = map[time.Duration]int64{}
	}
	r.live += bytes
	r.expiring[expiry] += bytes
}

// reviewRoom forgets the keys that have expired, and asks how full Redis is while keys are being made.
func (l *Limiter) reviewRoom() {
	r, now := &l.room, l.now()
	r.mu.Lock()
	for expiry, bytes := range r.expiring {
		if expiry <= now {
			r.live -= bytes
			delete(r.expiring, expiry)
		}
	}
	wanted := r.wanted
	r.wanted = ""
	r.mu.Unlock()
	if wanted != "" {
		l.link.ServerInfo(wanted)
	}
}

// reserveKey makes sure that the bucket's next charge does not make a key for which
// Redis has no room, by marking the bucket keyless. It reports whether Redis answered.
func (b *bucket) reserveKey(ctx context.Context, cost int) bool {
	r, l := b.rule, b.rule.limiter
	if r.limit.Global || b.level < r.burst-epsilon { // only a full bucket has no key
		return true
	}
	if l.hasRoom(b.redisKey, false) {
		l.noteKey(bucketBytes, r.timeFor(float64(cost)))
		return true
	}
	var exists bool
	ok := b.run(func() (err error) {
		exists, err = l.link.Do(ctx, redislink.Command{Key: b.redisKey, Args: []any{"exists", b.redisKey}}).Bool()
		return err
	})
	b.calls.keyless = ok && !exists
	return ok
}

// retryKey gives a keyless bucket its key, if there is room for a client that has come back.
func (b *bucket) retryKey(cost int) {
	r, l := b.rule, b.rule.limiter
	if l.hasRoom(b.redisKey, true) {
		l.noteKey(bucketBytes, r.timeFor(r.burst-b.level+float64(cost)))
		b.calls.keyless = false
	}
}
