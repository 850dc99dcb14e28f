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
	// significantTraffic is the part of a limit below which traffic, such as a few
	// cache misses, says less and less about where a rush would land.
	significantTraffic = 0.1
	// blindShare is a client's usual share on an instance that has never reached Redis, and
	// so knows nothing of the balancer. It is for rates of a token a second or more: under a
	// slower one, a burst from every instance would be too much to give to a flood.
	blindShare = 0.75
	// floodMargin is how many requests a client may make beyond its share before it counts as flooding.
	floodMargin = 3
	// settleFor is how long instances may differ on whether Redis is back.
	settleFor = 500 * time.Millisecond
)

// globalShare is the part of a global rate that this instance enforces without Redis.
func (r *Rule) globalShare() float64 {
	even := 1 / float64(r.limiter.fleet())
	recent := r.family.outlook.Load()
	if recent.fleet == 0 {
		return even
	}
	weight := (1 - evenPart) * min(1, recent.fleet/(significantTraffic*r.tokensIn(time.Second)))
	return (1-weight)*even + weight*recent.own/recent.fleet
}

// usualShare is the part of the key's requests that this instance expects to get.
func (b *bucket) usualShare() float64 {
	r, l := b.rule, b.rule.limiter
	even := 1 / float64(l.fleet())
	switch {
	case r.limit.Global:
		return r.globalShare()
	case l.balancer.Load() == nil && r.tokensIn(time.Second) >= 1:
		return max(even, blindShare)
	}
	share, guessed := b.spread.share(l)
	switch {
	case !b.wasOverLimit:
		return max(even, share)
	case guessed:
		return even
	}
	return share
}

// share is the part of the limit that this instance enforces without Redis.
//
// A client keeps its usual share while it asks for no more than that. One that
// asks for more may now be doing so on every instance, which nobody can see. It
// gets an even share until it slows down, so that the fleet gives it one limit.
// A client that was over its limit before has not changed, and keeps its share.
func (b *bucket) share() float64 {
	usual := b.usualShare()
	if b.spread != nil && !b.wasOverLimit && b.askedAhead() > b.floodDepth(usual) {
		return 1 / float64(b.rule.limiter.fleet())
	}
	return usual
}

// askedAhead is how long the client's usual share takes to refill what it has asked for.
func (b *bucket) askedAhead() time.Duration {
	return max(0, time.Duration(b.spread.askedUntil.Load())-b.at)
}

// floodDepth is the askedAhead from which a client counts as flooding.
func (b *bucket) floodDepth(share float64) time.Duration {
	tolerated := floodMargin * max(1, b.account.usualCost()) / share
	return b.rule.timeFor(b.rule.burst+tolerated) + b.rule.limit.Wait
}

// noteAsked counts tokens that the client asked for under a share, or with a negative number gave back.
func (b *bucket) noteAsked(tokens float64) {
	if b.shareCost == 0 || b.spread == nil {
		return
	}
	r, share := b.rule, b.usualShare()
	ahead := r.tokensIn(b.askedAhead()) + tokens/share
	// The cap lets a client that has slowed down regain its share within a refill or a second.
	most := b.floodDepth(share) + max(r.timeFor(r.burst), time.Second)
	b.spread.askedUntil.Store(int64(b.at + min(r.timeFor(ahead), most)))
}

// useShare makes each request pay the mirror for the rest of the fleet too.
// One level then serves both ways of deciding, and no switch can refill it.
func (b *bucket) useShare() {
	if b.shareCost > 0 {
		b.shareCost = 1 / b.share()
		return
	}
	r, contended := b.rule, b.at < b.demand.contendedUntil
	b.level, b.overlap = b.level-b.overlap, 0
	b.wasOverLimit = contended || b.waiting() > 0
	if b.spread != nil {
		b.spread.askedUntil.Store(int64(b.at + r.timeFor(r.burst-max(0, b.level))))
	}
	b.shareCost = 1 / b.share()
	if !contended {
		return
	}
	b.level -= b.reservedByOthers()
	if r.limit.Global {
		// Where a share of the burst is under one token, instances take turns
		// at random instead of all admitting a request at the same moment.
		b.level -= rand.Float64() * max(0, b.shareCost-r.burst)
	}
}

// takeShared decides a request by this instance's share.
func (b *bucket) takeShared(req request) (Decision, *list.Element) {
	b.useShare()
	decision, place := b.takeLocally(req)
	if req.reserves && !decision.Allowed && place == nil {
		b.noteAsked(b.account.usualCost()) // it will never be settled
	} else {
		b.noteAsked(float64(req.cost))
	}
	return decision, place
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
	return b.at < b.settledAt && b.shareCost > 1 && b.at < b.demand.contendedUntil &&
		b.demand.expected() > 0 && b.rule.tokensIn(settleFor) >= 1
}

// takeRationed decides by share although Redis is there. It tells Redis what
// it admitted when it can, for the instances that decide by Redis.
func (b *bucket) takeRationed(ctx context.Context, req request) (Decision, *list.Element) {
	decision, place := b.takeShared(req)
	if !decision.Allowed && place == nil {
		return decision, nil
	}
	ahead := b.rule.tokensIn(leaseLife)
	b.unpaid = int32(min(float64(b.unpaid)+float64(req.cost), b.rule.burst+ahead))
	if !b.keyless && !b.inFlight && (b.lastCall == 0 || b.at-b.lastCall >= callPause) {
		owed := b.unpaid
		if _, ok := b.charge(ctx, float64(owed), float64(owed)+ahead); ok {
			b.unpaid -= owed
		}
	}
	return decision, place
}
