package limiter

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/snowshed/snowshed/redislink"
)

// Usage is where one key stands under a Rule.
type Usage struct {
	// Limit is the burst, the quota's count or the concurrency.
	Limit int
	// Used is how much of it is spent or in flight. With a debt it is more than Limit.
	Used int
	// Remaining is how many tokens would be granted at once, were there no ban.
	Remaining int
	// Reset is the time until the bucket is full, or the quota starts afresh.
	Reset time.Duration
	// Banned is how much longer the key is banned, or 0.
	Banned time.Duration
	// Shared says that Redis gave these figures. If not, they are this instance's own.
	Shared bool
}

// Usage reads key's standing without spending. Tokens that other instances have
// leased count as used.
func (r *Rule) Usage(ctx context.Context, key string) Usage {
	u := Usage{Limit: r.limit.capacity(), Banned: r.banLeft(key)}
	linked, now := r.limiter.link != nil, r.limiter.now()
	switch {
	case r.limit.Concurrency > 0:
		s := r.slotsOf(key, now)
		s.mu.Lock()
		defer s.mu.Unlock()
		u.Shared = linked && s.calls.free() && s.exchange(ctx)
		u.Used = s.inUse
		if u.Shared {
			u.Used += s.others
		}
	case r.limit.Quota.Count > 0:
		c := r.counterOf(key, now)
		c.mu.Lock()
		defer c.mu.Unlock()
		u.Reset = c.advance(r)
		u.Shared = linked && c.calls.free() && c.exchange(ctx, 0, 0, 0)
		u.Used = c.used()
	default:
		b := r.viewOf(key, now)
		b.mu.Lock()
		defer b.mu.Unlock()
		b.advance(now)
		u.Shared = b.source(false) == fromRedis && b.calls.free() && b.refresh(ctx)
		level := b.level
		if b.shareCost > 1 {
			level = max(level, -b.debt())
		}
		spent := max(0, r.burst-level-float64(b.spare()))
		u.Used, u.Reset = int(math.Ceil(spent-epsilon)), r.timeFor(spent)
	}
	u.Remaining = max(0, u.Limit-u.Used)
	return u
}

// viewOf returns key's bucket at r's rate, without changing which rate it is kept at.
func (r *Rule) viewOf(key string, now time.Duration) *bucket {
	b, ok := r.buckets().find(r.entryID(key))
	switch {
	case !ok:
		return newBucket(r, key, now)
	case b.rule.idHash != r.idHash:
		r.noteUse(now)
		return b.successor(r, key, now)
	}
	return b
}

// Reset gives key its whole bucket or quota back on every instance, and ends its
// debt and its ban. It fails while Redis is away. Requests in flight cannot be reset.
func (r *Rule) Reset(ctx context.Context, key string) error {
	l := r.limiter
	var err error
	switch {
	case r.limit.Concurrency > 0:
		return errors.New("limiter: a limit on concurrency has nothing to reset")
	case r.limit.Quota.Count > 0:
		err = r.resetQuota(ctx, key)
	default:
		err = r.resetBucket(ctx, key)
	}
	if err != nil {
		return fmt.Errorf("limiter: %w", err)
	}
	if l.link != nil {
		l.announce(ctx, resetNotice+r.suffix(key))
	}
	if r.limit.Ban == 0 {
		return nil
	}
	_, err = l.bans.Change(ctx, func() error {
		if r.banLeft(key) == 0 {
			return nil
		}
		return l.bans.Remove(r.banID(key))
	})
	return err
}

func (r *Rule) resetQuota(ctx context.Context, key string) error {
	c := r.counterOf(key, r.limiter.now())
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance(r)
	if link := r.limiter.link; link != nil {
		call := c.command("reset", newCallID())
		call.Exempt = true
		c.mu.Unlock()
		err := link.Do(ctx, call).Err()
		c.mu.Lock()
		if err != nil || !c.calls.free() || c.exchange(ctx, 0, 0, 0) {
			return err
		}
	}
	c.tally = tally{}
	return nil
}

func (r *Rule) resetBucket(ctx context.Context, key string) error {
	if link := r.limiter.link; link != nil {
		suffix := r.suffix(key)
		rates := append(r.otherPlans(), earlierRate{rule: r})
		if r.series != nil {
			own, err := r.listRates(ctx, r.ownList(suffix), "", "")
			if err != nil {
				return err
			}
			rates = append(rates, own...)
		}
		var calls []redislink.Command
		for _, e := range rates {
			call := e.rule.adjustment(e.rule.keyEnding(suffix), "reset")
			call.Exempt = true
			calls = append(calls, call)
		}
		for _, reply := range link.DoAll(ctx, calls...) {
			if reply.Err() != nil {
				return reply.Err()
			}
		}
	}
	r.refill(key)
	return nil
}

// refill makes this instance's bucket of key full.
func (r *Rule) refill(key string) {
	if b, ok := r.buckets().find(r.entryID(key)); ok {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.advance(r.limiter.now())
		b.level, b.overlap, b.demand.contendedUntil = b.rule.burst, 0, 0
		if b.waiting() == 0 {
			b.lease = lease{}
		}
		if a := b.account; a != nil {
			a.capRefunds(0)
			*a = account{reserving: a.reserving, reserved: a.reserved, decay: a.decay}
		}
	}
}
