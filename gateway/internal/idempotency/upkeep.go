package idempotency

import (
	"context"
	"slices"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
)

const (
	upkeepEvery = 100 * time.Millisecond
	renewAfter  = time.Second
	maxUnsent   = 100_000
	// These bound one round trip.
	batchWrites, batchBytes = 32, 1 << 20
	// checksPerRound bounds the load on a Redis that is only just back, at 10,000 answers a second.
	checksPerRound, checksPerTrip = 1024, 128
	sampleEvery                   = time.Second
	// A Redis that keeps losing answers with no outage is refilled this often at most.
	refillAgainAfter = 30 * time.Second
)

// keepRedisCurrent does what cannot wait for a key's next request, which may go to another instance.
func (s *Store) keepRedisCurrent() {
	tick := time.NewTicker(upkeepEvery)
	defer tick.Stop()
	r := refill{store: s, epoch: s.link.Epoch()}
	for {
		select {
		case <-tick.C:
			if c := s.latest.Swap(nil); c != nil {
				s.link.ServerInfo(s.key(c.write.answer.name))
			}
			s.renew()
			r.advance()
			s.resend(s.life)
		case <-s.life.Done():
			s.resend(context.Background())
			return
		}
	}
}

// renew keeps the keys of long writes taken, also in a Redis that has come back empty.
func (s *Store) renew() {
	var old []*Claim
	var commands []redisio.Command
	s.mu.Lock()
	for _, c := range s.running {
		if time.Since(c.renewedAt) >= renewAfter {
			c.renewedAt = time.Now()
			old, commands = append(old, c), append(commands, c.claims(nil)...)
		}
	}
	s.mu.Unlock()
	for batch := range slices.Chunk(commands, 2*batchWrites) {
		s.link.DoAll(s.life, batch...)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range old {
		if s.running[c.write.answer.name] != c { // it ended meanwhile, and the renewal may have brought it back
			s.sendLater(c)
		}
	}
}

// sendLater needs s.mu.
func (s *Store) sendLater(c *Claim) {
	if len(s.unsent) < maxUnsent {
		s.unsent[c.write.answer.name] = c
	}
}

// resend tells Redis of the endings that it has missed or lost. They are not charged to their callers.
func (s *Store) resend(ctx context.Context) {
	for {
		var claims []*Claim
		var commands []redisio.Command
		bytes := 0
		s.mu.Lock()
		for name, c := range s.unsent {
			e := s.memory.get(name)
			if e != nil {
				bytes += e.size()
			}
			claims, commands = append(claims, c), append(commands, c.records(e)...)
			if len(claims) == batchWrites || bytes > batchBytes {
				break
			}
		}
		s.mu.Unlock()
		if len(claims) == 0 {
			return
		}

		replies, failed := s.link.DoAll(ctx, commands...), false
		s.mu.Lock()
		for i, c := range claims {
			if replies[2*i].Err() != nil || replies[2*i+1].Err() != nil {
				failed = true
			} else if s.unsent[c.write.answer.name] == c {
				delete(s.unsent, c.write.answer.name)
			}
		}
		s.mu.Unlock()
		if failed {
			return
		}
	}
}

// A refill gives Redis back the answers that it has lost. A restart loses all of
// them, a failover the newest, and a Cluster those of one shard, so after any
// break in the connection each one is looked for. A flush breaks no connection,
// and is noticed by looking for one answer each second.
type refill struct {
	store *Store
	epoch uint64
	away  bool
	// unchecked are the answers that have yet to be looked for.
	unchecked            []*ending
	sampledAt, flushedAt time.Time
}

func (r *refill) advance() {
	s := r.store
	status := s.link.Status()
	if !status.Healthy {
		r.away = true
		return
	}
	// Without broadcasts the epoch changes all the time, and says nothing of the data.
	if epoch := s.link.Epoch(); r.away || status.Hearing && epoch != r.epoch || r.flushed() {
		r.epoch, r.away = epoch, false
		s.mu.Lock()
		r.unchecked = s.memory.all()
		s.mu.Unlock()
	}
	for checked := 0; checked < checksPerRound && len(r.unchecked) > 0; checked += checksPerTrip {
		n := min(checksPerTrip, len(r.unchecked))
		if _, ok := s.findLost(r.unchecked[:n]); !ok {
			return
		}
		clear(r.unchecked[:n])
		r.unchecked = r.unchecked[n:]
	}
}

func (r *refill) flushed() bool {
	if time.Since(r.sampledAt) < sampleEvery || time.Since(r.flushedAt) < refillAgainAfter {
		return false
	}
	s := r.store
	r.sampledAt = time.Now()
	s.mu.Lock()
	e := s.memory.sample()
	s.mu.Unlock()
	if e == nil || time.Until(e.until) > e.claim.ttl-renewAfter { // a new one may still be on its way
		return false
	}
	if lost, _ := s.findLost([]*ending{e}); lost == 0 {
		return false
	}
	r.flushedAt = time.Now()
	return true
}

// findLost has the answers that Redis lacks sent again, and counts them. It reports whether Redis answered.
func (s *Store) findLost(endings []*ending) (lost int, ok bool) {
	commands := make([]redisio.Command, len(endings))
	for i, e := range endings {
		key := s.key(e.claim.write.answer.name)
		commands[i] = redisio.Command{Key: key, Args: []any{"getrange", key, 0, 0}, Exempt: true}
	}
	replies := s.link.DoAll(s.life, commands...)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, reply := range replies {
		kind, err := reply.Text()
		if err != nil {
			return lost, false
		}
		if kind != kindAnswer && time.Now().Before(endings[i].until) {
			s.sendLater(endings[i].claim)
			lost++
		}
	}
	return lost, true
}
