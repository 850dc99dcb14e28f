package limiter

import (
	"container/list"
	"context"
	"math/rand/v2"
	"time"
)

const (
	// evenPart is the part of a global limit that is always split evenly, as a
	// floor for the instances that had no traffic.
	evenPart = 0.1
	// tellingTraffic is the part of a limit below which traffic, such as a few
	// cache misses, says less and less about where a rush would land.
	tellingTraffic = 0.1
	// settleFor is how long instances may differ on whether Redis is back.
	settleFor = 500 * time.Millisecond
)

// share is the part of the limit that this instance enforces without Redis.
func (r *Rule) share() float64 {
	even := 1 / float64(max(1, r.limiter.link.FleetSize()))
	if !r.limit.Global {
		return even
	}
	recent, known := (*r.limiter.traffic.Load())[r.limit.Name]
	if !known {
		return even
	}
	weight := (1 - evenPart) * min(1, recent.fleet/(tellingTraffic*r.tokensIn(time.Second)))
	return (1-weight)*even + weight*recent.own/recent.fleet
}

// useShare makes each request pay the mirror for the rest of the fleet too.
// One level then serves both ways of deciding, and no switch can refill it.
func (b *bucket) useShare() {
	r, entering := b.rule, b.shareCost == 0
	b.shareCost = 1 / r.share()
	if !entering {
		return
	}
	b.level, b.overlap = b.level-b.overlap, 0
	if b.at >= b.demand.contendedUntil {
		return
	}
	b.level -= b.reservedByOthers()
	if r.limit.Global {
		// Where a share of the burst is under one token, instances take turns
		// at random instead of all admitting a request at the same moment.
		b.level -= rand.Float64() * max(0, b.shareCost-r.burst)
	}
}

// ceiling is how far gain may fill the mirror. A share of a tiny burst holds
// one token, and if clients that keep asking lost what spills over between
// their requests, the fleet would fall short of its limit.
func (b *bucket) ceiling(now time.Duration, gain float64) float64 {
	burst := b.rule.burst
	if b.shareCost > 1 && (now < b.demand.contendedUntil || b.level < burst && gain < b.shareCost) {
		return max(burst, min(burst, b.shareCost)+2*b.shareCost)
	}
	return burst
}

// settling reports whether a flooded bucket should keep to its share although
// Redis is back. The first instance to notice would otherwise take the whole
// limit while the others still admit their shares.
func (b *bucket) settling() bool {
	return b.at < b.calls.settledAt && b.shareCost > 1 && b.at < b.demand.contendedUntil &&
		b.demand.expected() > 0 && b.rule.tokensIn(settleFor) >= 1
}

// takeRationed decides by share although Redis is there. It tells Redis what
// it admitted when it can, for the instances that decide by Redis.
func (b *bucket) takeRationed(ctx context.Context, req request) (Decision, *list.Element) {
	r, c := b.rule, &b.calls
	b.useShare()
	decision, place := b.takeLocally(req)
	if !decision.Allowed && place == nil {
		return decision, nil
	}
	ahead := r.tokensIn(leaseLife)
	c.unpaid = int32(min(float64(c.unpaid)+float64(req.cost), r.burst+ahead))
	if !c.inFlight && (c.last == 0 || b.at-c.last >= callPause) {
		owed := c.unpaid
		if _, ok := b.call(ctx, float64(owed), float64(owed)+ahead); ok {
			c.unpaid -= owed
		}
	}
	return decision, place
}
