package limiter

import (
	"context"
	"math/bits"
	"sync"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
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

// space counts the bytes of the keys that this instance has made in Redis. It is safe for concurrent use.
type space struct {
	mu   sync.Mutex
	live int64
	// expiring holds the bytes that expire by each time. The times are rounded up, so there are few.
	expiring map[time.Duration]int64
	// wanted is a key that was asked for since the last round of upkeep.
	wanted string
}

// hasRoom reports whether key may be made. returning says that its client has been here before.
func (l *Limiter) hasRoom(key string, returning bool) bool {
	s := &l.space
	s.mu.Lock()
	s.wanted = key
	fleetBytes, part := s.live*int64(l.fleet()), int64(lastPart)
	s.mu.Unlock()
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
	s := &l.space
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.expiring == nil {
		s.expiring = map[time.Duration]int64{}
	}
	s.live += bytes
	s.expiring[expiry] += bytes
}

// reviewSpace forgets the keys that have expired, and asks how full Redis is while keys are being made.
func (l *Limiter) reviewSpace() {
	s, now := &l.space, l.now()
	s.mu.Lock()
	for expiry, bytes := range s.expiring {
		if expiry <= now {
			s.live -= bytes
			delete(s.expiring, expiry)
		}
	}
	wanted := s.wanted
	s.wanted = ""
	s.mu.Unlock()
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
		exists, err = l.link.Do(ctx, redisio.Command{Key: b.redisKey, Args: []any{"exists", b.redisKey}}).Bool()
		return err
	})
	b.keyless = ok && !exists
	return ok
}

// retryKey gives a keyless bucket its key, if there is room for a client that has come back.
func (b *bucket) retryKey(cost int) {
	r, l := b.rule, b.rule.limiter
	if l.hasRoom(b.redisKey, true) {
		l.noteKey(bucketBytes, r.timeFor(r.burst-b.level+float64(cost)))
		b.keyless = false
	}
}
