package limiter

import (
	"context"
)

// Reservation is the answer to [Rule.Reserve]. It holds its tokens until Settle.
// It is for one goroutine, and only one copy of it may be settled.
type Reservation struct {
	Decision

	rule  *Rule // nil if there is nothing to settle
	key   string
	entry *entry
	took  hold
}

// hold is what a request took.
type hold struct {
	request
	weight float64 // what each token took from a bucket's mirror
	decay  float64 // the account's, at the time
	period int64   // the end of a quota's period, or 0 for the current one
}

// hold describes a reservation that has just been granted.
func (e *entry) hold(req request) hold {
	took := hold{request: req}
	switch k := e.kind.(type) {
	case *bucket:
		took.weight, took.decay = k.cost(), k.account.decay
	case *counter:
		took.period = k.ends
	}
	return took
}

// Reserve takes cost tokens, all or none, before work whose real cost is known
// only afterwards. It waits in line as Wait does. A cost under 1 counts as 1,
// and one that is more than the limit can hold is always refused.
func (r *Rule) Reserve(ctx context.Context, key string, cost int) Reservation {
	res := Reservation{key: key}
	if cost > r.limit.capacity() {
		res.RetryAfter, res.Reset = maxPer, maxPer
		return res
	}
	res.Decision = r.decide(ctx, key, request{cost: max(1, cost), patience: r.patience(ctx), reserves: true}, &res)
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
	e := res.entry
	if r.limit.Concurrency == 0 { // it may have been evicted, or replaced by a bucket at another rate
		e = r.table.add(r.entryID(res.key), e, res.took.now)
	}
	e.mu.Lock()
	banned := e.kind.settle(ctx, res.took, cost)
	e.mu.Unlock()
	if banned {
		r.ban(res.key, 0)
	}
	r.countInOtherPeriods(ctx, res.key, cost)
}
