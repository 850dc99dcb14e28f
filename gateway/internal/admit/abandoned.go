package admit

import (
	"cmp"
	"sync/atomic"
	"time"
)

// abandoned counts the overdue calls that their callers gave up on, less those
// that have succeeded since. Many databases go on with a cancelled query, so
// in a stall each slot that is freed for a retry adds to the database's load.
type abandoned struct{ count atomic.Int64 }

func (a *abandoned) succeeded() {
	if n := a.count.Load(); n > 0 {
		a.count.CompareAndSwap(n, n/2)
	}
}

// holdFor returns how long the slots of a call that was given up stay taken.
// That is no time at first, and doubles each time that all slots have been
// lost so. It ends at the call's timeout at the latest.
func (p *Permit) holdFor(v verdict) time.Duration {
	b := p.backend
	if !p.enforced || !b.hasSlots() {
		return 0
	}
	count := b.abandoned.count.Load()
	if v.reason == TimedOut {
		count = b.abandoned.count.Add(1) - 1
	}
	const mostDoublings = 16
	rounds := min(count/int64(cmp.Or(b.slots.Stats().Limit, b.cfg.Slots.Slots, 1)), mostDoublings)
	took := time.Since(p.began)
	return min(max(took, p.route.usual.get(), hangUpFloor)*(1<<rounds-1), p.route.cfg.Timeout-took)
}
