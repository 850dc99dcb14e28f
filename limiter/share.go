package limiter

import (
	"container/list"
	"context"
	"math/rand/v2"
)

// evenPart is the part of a global limit that is split evenly, as a floor for
// the instances that had no traffic.
const evenPart = 0.1

// share is the part of the limit that this instance enforces without Redis.
func (r *Rule) share() float64 {
	even := 1 / float64(max(1, r.limiter.link.FleetSize()))
	if !r.limit.Global {
		return even
	}
	traffic, known := (*r.limiter.traffic.Load())[r.limit.Name]
	if !known {
		return even
	}
	return evenPart*even + (1-evenPart)*traffic
}

// useShare makes each request pay the mirror for the rest of the fleet too.
// One level then serves both ways of deciding, and no switch can refill it.
func (b *bucket) useShare() {
	r, entering := b.rule, b.shareCost == 0
	b.shareCost = 1 / r.share()
	if entering && r.limit.Global && b.at < b.demand.contendedUntil {
		// Where a share of the burst is under one token, instances take turns
		// at random instead of all admitting a request at the same moment.
		b.level -= rand.Float64() * max(0, b.shareCost-r.burst)
	}
}

// takeRationed decides by share while the link's budget is spent. It tells
// Redis what it admitted when it can, for the instances that still have budget.
func (b *bucket) takeRationed(ctx context.Context, req request) (Decision, *list.Element) {
	r, c := b.rule, &b.calls
	b.useShare()
	decision, place := b.takeLocally(req)
	if !decision.Allowed && place == nil {
		return decision, nil
	}
	ahead := r.tokensIn(leaseLife)
	c.unpaid = min(c.unpaid+1, int(r.burst+ahead))
	if !c.inFlight && (c.last == 0 || b.at-c.last >= callPause) {
		owed := c.unpaid
		if _, ok := b.call(ctx, float64(owed), float64(owed)+ahead); ok {
			c.unpaid -= owed
		}
	}
	return decision, place
}
