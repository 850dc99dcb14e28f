package limiter

import (
	"container/list"
	"context"
	"math"
	"time"
)

const (
	// epsilon absorbs floating-point error when tokens are counted.
	epsilon = 1e-9
	// outageRetry is the RetryAfter of a Deny limit while Redis is away.
	outageRetry = time.Second
)

// bucket is the kind of entry for a rate.
type bucket struct {
	entry
	// level mirrors the tokens in the fleet's bucket at the instant at. It is
	// negative while tokens are reserved ahead. It misses what others took
	// since Redis last answered, so a bucket that looks empty is empty.
	level float64
	at    time.Duration
	// shareCost is what one token takes from level under a share, which is
	// 1/share. It is zero while Redis knows everything that level does.
	shareCost float64

	// overlap is the part of level that refilled while leased tokens were still
	// unspent. Spending both would exceed the burst, so a share starts without it.
	overlap float64
	// leaseWeight is 1/share: the fleet holds about this many leased tokens for each of ours.
	leaseWeight float32
	granted     int32 // the size of the last batch
	// unpaid counts the tokens spent under rationing that Redis has not heard of.
	unpaid       int32
	carriedAsOf  uint32        // the epoch at the last carry
	mustCarry    bool          // what the key spent at other rates has never been looked up in Redis
	wasOverLimit bool          // when the share began
	answeredAt   time.Duration // when the mirror last took Redis's level

	lease   lease
	line    *line    // nil until somebody waits
	account *account // nil until the key needs more than plain tokens
}

func (b *bucket) take(ctx context.Context, req request) Decision {
	if req.reserves {
		b.openAccount().reserving = true
	}
	if b.rule.limit.Global {
		b.rule.family.asked.Add(int64(req.cost))
	}
	d, place := b.decide(ctx, req)
	switch {
	case place != nil:
		d = b.await(ctx, place)
		d.Waited = b.rule.limiter.now() - req.now
	case !d.Allowed && req.limit.Ban > 0:
		d.Banned = b.earnsBan(ctx, req)
	}
	if d.Allowed && b.account != nil {
		b.noteGrant(req)
	}
	return d
}

// decide answers a request, or gives it a place in line.
func (b *bucket) decide(ctx context.Context, req request) (Decision, *list.Element) {
	b.advance(req.now)
	if b.keyless {
		b.retryKey(req.cost)
	}
	fetch := func() bool { return b.fetch(ctx, req) }
	for failed := false; ; failed = !b.ask(req.cost, fetch) {
		if b.lease.ready >= req.cost && b.waiting() == 0 {
			b.lease.ready -= req.cost
			return b.allowed(), nil
		}
		switch from, onOutage := b.source(failed), req.limit.OnOutage; {
		case from == fromOutage && onOutage == Allow:
			return Decision{Allowed: true, Remaining: b.rule.limit.Burst - req.cost, Reset: b.rule.timeFor(1)}, nil
		case b.spare() >= req.cost:
			return b.join(req)
		case from == fromMemory:
			return b.takeLocally(req)
		case from == fromOutage && onOutage == Deny:
			return Decision{RetryAfter: outageRetry, Reset: outageRetry}, nil
		case from == fromOutage:
			return b.takeShared(req)
		case from == fromRation:
			return b.takeRationed(ctx, req)
		case !b.worthAsking(req):
			return b.refused(req.cost), nil
		}
	}
}

func (b *bucket) source(callFailed bool) source {
	return b.sourceAt(b.at, callFailed, b.settling() || b.keyless)
}

// takeLocally spends from the mirror what the lease lacks.
func (b *bucket) takeLocally(req request) (Decision, *list.Element) {
	lacking := req.cost - b.spare()
	turn := b.untilTokens(lacking)
	if turn > req.patience {
		return b.refused(req.cost), nil
	}
	b.level -= float64(lacking) * b.cost()
	if turn == 0 && b.waiting() == 0 && b.lease.pending == 0 {
		b.lease.ready = 0
		return b.allowed(), nil
	}
	b.lease.add(lacking, b.at+turn)
	return b.join(req)
}

// putBack returns one token to the lease.
func (b *bucket) putBack() {
	b.noteAsked(-1)
	if b.level+float64(b.lease.ready) >= b.rule.burst {
		return
	}
	b.lease.ready++
	b.lease.expires = max(b.lease.expires, b.at+leaseLife)
	b.advance(b.at)
	b.schedule()
}

// advance refills the mirror, releases the leased tokens that are due and serves the line, up to now.
func (b *bucket) advance(now time.Duration) {
	r := b.rule
	if now > b.at {
		gain := r.tokensIn(now - b.at)
		uncapped := b.level + gain
		if uncapped <= r.burst {
			b.level = uncapped
		} else {
			b.level = min(uncapped, b.ceiling(now, gain))
		}
		if b.overlap > 0 {
			b.overlap = max(0, b.overlap-(uncapped-b.level))
		}
		b.at = now
	}
	if b.lease.pending > 0 {
		b.lease.releaseDue(b.at, r)
	}
	b.serveLine()
	if b.shareCost == 0 && b.lease.ready > 0 {
		b.overlap = max(b.overlap, b.level+float64(b.lease.ready)*float64(b.leaseWeight)-r.burst)
	}
	if b.waiting() == 0 {
		b.lease.ready = min(b.lease.ready, r.limit.Burst+1)
	}
	if r.limiter.link == nil && b.lease.ready > 0 && b.lease.pending == 0 {
		b.level = min(r.burst, b.level+float64(b.lease.ready))
		b.lease.ready = 0
	}
	if b.account != nil {
		b.account.capRefunds(r.burst - b.level - float64(b.lease.ready))
	}
}

// cost is what one token takes from the mirror.
func (b *bucket) cost() float64 {
	if b.shareCost > 1 {
		return b.shareCost
	}
	return 1
}

// untilTokens is the time until the mirror can pay for count tokens. A full
// bucket always can, which gives every share a burst of at least one request.
func (b *bucket) untilTokens(count int) time.Duration {
	missing := min(float64(count)*b.cost(), b.rule.burst) - b.level
	if missing < epsilon {
		return 0
	}
	return b.rule.timeFor(missing)
}

// untilTurn is the time until there are count tokens for a newcomer.
func (b *bucket) untilTurn(count int) time.Duration {
	spare := b.spare()
	if spare >= count {
		return b.lease.due(spare-count+1, b.rule) - b.at
	}
	return b.untilTokens(count - spare)
}

func (b *bucket) allowed() Decision {
	cost, whole := b.cost(), 0.0
	if b.level > 0 {
		whole = math.Floor(b.level/cost + epsilon)
	}
	d := Decision{Allowed: true, Remaining: min(int(whole)+b.lease.ready, b.rule.limit.Burst-1)}
	if whole == 0 {
		d.Reset = max(1, b.untilTurn(b.lease.ready+1))
	} else {
		d.Reset = b.rule.timeFor((whole+1)*cost - b.level)
	}
	return d
}

func (b *bucket) refused(cost int) Decision {
	retry := max(1, b.untilTurn(cost))
	b.demand.contendedUntil = b.at + retry + leaseLife
	d := Decision{RetryAfter: retry, Reset: retry}
	if cost > 1 && b.waiting() == 0 {
		d.Remaining = min(cost-1, int(max(0, b.level)/b.cost()+epsilon)+b.lease.ready)
	}
	return d
}

// schedule sets the timer for the line's next token, or else for the lease's end.
func (b *bucket) schedule() {
	switch {
	case b.waiting() > 0:
		b.wakeBy(max(b.at+1, b.lease.due(b.lease.size()-b.first().cost+1, b.rule)))
	case b.rule.limiter.link != nil && (b.lease.size() > 0 || b.unsent()):
		b.wakeBy(b.lease.expires)
	}
}

func (b *bucket) wake() {
	l := b.rule.limiter
	b.advance(l.now())
	if l.link != nil && b.waiting() == 0 && b.at >= b.lease.expires {
		b.endLease()
	}
	b.schedule()
}

// realLevel is what the client has left, with its leased tokens, and without what a share overdraws.
func (b *bucket) realLevel() float64 {
	level := min(b.rule.burst, b.level+float64(b.spare()))
	if b.shareCost > 1 {
		return max(level, -b.debt())
	}
	return level
}

func (b *bucket) usage(ctx context.Context) Usage {
	b.advance(b.rule.limiter.now())
	shared := b.source(false) == fromRedis && b.catchUp(ctx)
	spent := b.rule.burst - b.realLevel()
	return Usage{Used: int(math.Ceil(spent - epsilon)), Reset: b.rule.timeFor(spent), Shared: shared}
}

// worth adds to that of a bucket whose client is being refused, waits or has reservations open.
func (b *bucket) worth(now time.Duration) float64 {
	r := b.rule
	level := min(r.burst, b.level+r.tokensIn(max(0, now-b.at)))
	worth := 1 - level/r.burst
	if level < min(b.cost(), r.burst) {
		worth = 1
	}
	if now < b.demand.contendedUntil {
		worth++
	}
	if b.waiting() > 0 || b.account != nil && b.account.reserved > 0 {
		worth += 2
	}
	return worth
}
