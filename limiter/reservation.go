package limiter

import (
	"context"
	"time"
)

// Reservation is the answer to [Rule.Reserve]. It holds its tokens until Settle.
// It is for one goroutine, and only one copy of it may be settled.
type Reservation struct {
	Decision

	rule *Rule // nil if there is nothing to settle
	key  string
	cost int

	bucket *bucket
	at     time.Duration
	weight float64 // what each token took from the bucket's mirror
	decay  float64 // the account's, at the time
	period int64   // the end of the quota's period
	slots  *slots
}

// Reserve takes cost tokens, all or none, before work whose real cost is known
// only afterwards. It waits in line as Wait does. A cost under 1 counts as 1,
// and one that is more than the limit can hold is always refused.
func (r *Rule) Reserve(ctx context.Context, key string, cost int) Reservation {
	res := Reservation{key: key, cost: max(1, cost)}
	if cost > r.limit.capacity() {
		res.RetryAfter, res.Reset = maxPer, maxPer
		return res
	}
	r.decide(ctx, key, request{cost: res.cost, patience: r.patience(ctx), reserves: true}, &res)
	if res.Allowed {
		res.rule = r
	}
	return res
}

// Settle gives the real cost. What was reserved beyond it is refunded, and what
// it exceeds becomes a debt, which the key repays before it gets more. A cost
// under 0 counts as 0, and one over 1,000,000,000 as that. Under a limit on
// concurrency Settle frees the slots, whatever the cost.
//
// On a key with little traffic it waits for Redis, as Allow does, so that the
// caller's next request finds the result on any instance. It does nothing for a
// reservation that was refused or has been settled.
func (res *Reservation) Settle(ctx context.Context, cost int) {
	r := res.rule
	if r == nil {
		return
	}
	res.rule, cost = nil, min(max(cost, 0), maxCount)
	switch now := r.limiter.now(); {
	case res.slots != nil:
		res.slots.release(ctx, res.cost)
	case res.bucket == nil:
		r.counterOf(res.key, now).settle(ctx, res.period, res.cost, cost)
		r.countInOtherPeriods(ctx, res.key, cost, now)
	default:
		// The bucket may have been evicted, or replaced by one at another rate.
		id := r.entryID(res.key)
		b, ok := r.buckets().find(id)
		if !ok {
			b = r.buckets().add(id, res.bucket, now)
		}
		if b.settle(ctx, res, cost, r.limit.Ban > 0) {
			r.ban(res.key, 0)
		}
	}
}
