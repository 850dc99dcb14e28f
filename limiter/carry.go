package limiter

import (
	"context"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
)

// A bucket in Redis stores the time at which it is full, which means something only at
// one rate. Each rate has its own Redis key, and a client's bucket at a new rate would start full.
//
// So before an instance first uses a bucket, it carries the spending over. It reads
// the client's buckets at the other rates, and raises the new one to the most that
// any of them lacks. With 5 spent of 5/min, a bucket of 20/min starts with 15
// tokens. With 20 spent of 20/min, a bucket of 5/min starts empty, and no lower.
// Redis notes what was carried, so that the next instance does not empty it again.
//
// A client can also change back to a plan. An instance that still has that bucket would
// miss what was spent on the other plan, so whoever finds such spending tells the fleet.
//
// In memory a client has one bucket for all rates. successor replaces it, which is
// all that is needed without Redis.

// planIdle is how long a full bucket goes unused before it is carried to again. A client
// that leaves a full bucket has nothing to carry, so no instance announces its change.
const planIdle = time.Second

// carried is how many tokens of r's bucket are spent, for a key whose bucket at
// an old rate has the given level. since is the time since the rate changed.
// A smaller bucket is emptied and no more, but a real debt stays one. A faster
// rate is credited with what it would have refilled since the change.
func (r *Rule) carried(old *Rule, level float64, since time.Duration) float64 {
	debt := max(0, -level-old.tokensIn(old.slack()))
	spent := min(old.burst-max(0, level), r.burst) + min(debt, r.tokensIn(maxDebt))
	return max(0, spent-max(0, r.pace-old.pace)*float64(since))
}

// spending is a bucket's level at one instant.
type spending struct {
	rule  *Rule
	level float64
	at    time.Duration
}

func (s spending) spent() float64 { return s.rule.burst - s.level }

// successor returns the key's bucket at r's rate. b still serves its line and returns its lease.
func (b *bucket) successor(r *Rule, key string, now time.Duration) *entry {
	b.advance(now)
	since := r.noteUse(now)
	if b.rule.usual != nil || b.rule.plan != r.plan {
		since = 0
	}
	most := spending{b.rule, b.realLevel(), now}
	spent := r.carried(b.rule, most.level, since)
	next := r.newEntry(key, now).kind.(*bucket)
	if a := b.account; a != nil {
		if e := a.earlier; e != nil {
			if before := (spending{e.rule, e.level + e.rule.tokensIn(now-e.at), now}); before.spent() > most.spent() {
				most, spent = before, max(spent, r.carried(before.rule, before.level, since))
			}
		}
		counted := min(spent, b.rule.tokensIn(max(0, a.countedUntil-now)))
		next.account = &account{reserving: a.reserving, reserved: a.reserved, refundable: a.refundable, decay: a.decay, countedUntil: now + r.timeFor(counted)}
	}

	next.shareCost, next.wasOverLimit, next.answeredAt = b.shareCost, b.wasOverLimit, b.answeredAt
	next.demand, next.spread = b.demand, b.spread
	next.demand.contendedUntil = min(b.demand.contendedUntil, now+leaseLife)
	if most.spent() > r.burst {
		next.openAccount().earlier = &most
	}
	next.level -= spent
	if next.level < 0 {
		next.openAccount().debtEnds = now + r.timeFor(-next.level)
	}
	return &next.entry
}

// carry writes to the bucket in Redis what its key may have spent at other rates
// since the last time. It reports false if Redis did not answer.
func (b *bucket) carry(ctx context.Context) bool {
	r, idle := b.rule, b.level >= b.rule.burst && b.at-b.lastCall > planIdle
	if !b.mustCarry && (r.plan == nil || !r.family.hasPlans.Load() || !idle && b.carriedAsOf == b.epoch()) {
		return true
	}
	var got *standing
	if !b.run(func() (err error) {
		got, err = r.carry(ctx, suffixOf(b.redisKey))
		return err
	}) {
		return false
	}
	b.mustCarry, b.carriedAsOf = false, b.callEpoch
	// If another instance carried it earlier, the bucket has refilled since, and Redis knows better than the mirror.
	if got != nil && (got.level < b.level || !got.carried && b.shareCost == 0 && !b.unsent()) {
		b.level = got.level
	}
	return true
}

// carry returns the bucket afterwards, or nil if there was nothing to carry.
func (r *Rule) carry(ctx context.Context, suffix string) (*standing, error) {
	l := r.limiter
	others, err := r.otherRates(ctx, suffix)
	if err != nil || len(others) == 0 {
		return nil, err
	}
	reads := make([]redisio.Command, len(others))
	for i, other := range others {
		reads[i] = other.rule.adjustment(other.rule.redisKey(suffix), "read")
	}

	var sources []any
	planChanged := false
	for i, reply := range l.link.DoAll(ctx, reads...) {
		old, since := others[i].rule, l.now()-others[i].endedAt
		got, err := old.standing(reply)
		if err != nil && l.link.Healthy(reads[i].Key) { // a dead shard must not keep the key from a live one
			return nil, err
		}
		lasts := old.timeFor(old.burst - got.level)
		if got.debt == 0 {
			got.level = max(0, got.level)
		}
		if tokens := r.carried(old, got.level, since); err == nil && tokens > epsilon {
			// A reset since the old rate ended has forgiven its spending. A reset covers all plans by itself.
			age := since + leaseSpan
			if others[i].otherPlan {
				age, planChanged = 0, true
			}
			sources = append(sources, r.seconds(tokens), age.Seconds(), lasts.Seconds(), old.rateText(), got.stamp)
		}
	}
	if sources == nil {
		return nil, nil
	}
	got, err := r.standing(l.link.Do(ctx, r.adjustment(r.redisKey(suffix), "carry", sources...)))
	if got.carried && planChanged {
		l.announce(ctx, planNotice+suffix)
	}
	return &got, err
}
