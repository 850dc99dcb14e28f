package limiter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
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
	e := r.view(key)
	u := e.kind.usage(ctx)
	e.mu.Unlock()
	u.Limit, u.Banned = r.limit.capacity(), r.banLeft(key)
	u.Remaining = max(0, u.Limit-u.Used)
	return u
}

// view is lock, except that it leaves a bucket at the rate that it is kept at.
func (r *Rule) view(key string) *entry {
	now := r.limiter.now()
	e := r.table.add(r.entryID(key), r.newEntry(key, now), now)
	e.mu.Lock()
	if e.rule.id != r.id {
		defer e.mu.Unlock()
		e = e.kind.(*bucket).successor(r, key, now)
		e.mu.Lock()
	}
	e.rule = r
	return e
}

// Reset gives key its whole bucket or quota back on every instance, and ends its
// debt and its ban. It fails while Redis is away. Requests in flight cannot be reset.
func (r *Rule) Reset(ctx context.Context, key string) error {
	l := r.limiter
	if r.limit.Concurrency > 0 {
		return errors.New("limiter: a limit on concurrency has nothing to reset")
	}
	if l.link != nil {
		if err := r.resetInRedis(ctx, key); err != nil {
			return fmt.Errorf("limiter: %w", err)
		}
		l.announce(ctx, resetNotice+r.suffix(key))
	}
	r.clear(key)
	if r.limit.Ban == 0 {
		return nil
	}
	_, err := l.bans.Change(ctx, func() error {
		if r.banLeft(key) == 0 {
			return nil
		}
		return l.bans.Remove(r.banID(key))
	})
	return err
}

func (r *Rule) resetInRedis(ctx context.Context, key string) (err error) {
	link, suffix := r.limiter.link, r.suffix(key)
	if c, ok := r.newEntry(key, 0).kind.(*counter); ok {
		c.advance()
		call, _ := c.command("reset")
		return link.Do(ctx, call.Exempted()).Err()
	}
	var own []otherRate
	if r.plan != nil {
		own, err = r.listRates(ctx, ":"+suffix, "", "")
	}
	for _, other := range slices.Concat(own, r.otherPlans(), []otherRate{{rule: r}}) {
		if err == nil {
			err = link.Do(ctx, other.rule.adjustment(other.rule.redisKey(suffix), "reset").Exempted()).Err()
		}
	}
	return err
}

// clear forgets what key has spent on this instance.
func (r *Rule) clear(key string) {
	e, found := r.table.find(r.entryID(key))
	if !found {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	switch k := e.kind.(type) {
	case *counter:
		k.tally = tally{}
	case *bucket:
		k.advance(r.limiter.now())
		k.level, k.overlap, k.demand.contendedUntil = k.rule.burst, 0, 0
		if k.waiting() == 0 {
			k.lease = lease{}
		}
		if a := k.account; a != nil {
			a.capRefunds(0)
			*a = account{reserving: a.reserving, reserved: a.reserved, decay: a.decay}
		}
	}
}
