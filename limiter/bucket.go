package limiter

import (
	"container/list"
	"context"
	"math"
	"sync"
	"time"
)

const (
	// epsilon absorbs floating-point error when tokens are counted.
	epsilon = 1e-9
	// outageRetry is the RetryAfter of a Deny limit while Redis is away.
	outageRetry = time.Second
)

// bucket is this instance's view of one key. Its methods expect mu to be held,
// unless they take it themselves.
type bucket struct {
	rule     *Rule
	redisKey string

	mu sync.Mutex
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
	leaseWeight  float32
	carriedAsOf  uint16 // the client's planEpoch at the last carry
	wasOverLimit bool   // when the share began
	mustCarry    bool   // what the key spent at earlier rates is still to be looked up in Redis

	lease   lease
	demand  demand
	calls   calls
	spread  *spread  // nil without Redis, and for a global limit
	line    *line    // nil until somebody waits
	account *account // nil until the key needs more than plain tokens
	timer   *time.Timer
}

// request is one caller's claim on a bucket.
type request struct {
	now      time.Duration
	patience time.Duration
	cost     int
	onOutage Outage
	reserves bool // it will be settled
}

func newBucket(r *Rule, key string, now time.Duration) *bucket {
	b := &bucket{rule: r, level: r.burst, at: now}
	b.demand.since = now
	b.calls.done.L, b.calls.answeredAt = &b.mu, now
	if r.limiter.link != nil {
		b.redisKey = r.redisKey(key)
		b.spread = r.newSpread(suffixOf(b.redisKey))
		b.mustCarry = r.series != nil
	}
	return b
}

// take decides a request, or gives it a place in line.
func (b *bucket) take(ctx context.Context, req request) (Decision, *list.Element) {
	b.advance(req.now)
	b.demand.count(b.at)
	b.spread.countRequest()
	if unreported := b.rule.unreported; unreported != nil {
		unreported.Add(int64(req.cost))
	}

	if b.calls.keyless {
		b.retryKey(req.cost)
	}

	for failed := false; ; failed = !b.fetch(ctx, req) {
		if b.lease.ready >= req.cost && b.waiting() == 0 {
			b.lease.ready -= req.cost
			return b.allowed(), nil
		}
		from := b.source(failed)
		if from == fromOutage && req.onOutage == Allow {
			return Decision{Allowed: true, Remaining: b.rule.limit.Burst - req.cost, Reset: b.rule.timeFor(1)}, nil
		}
		if b.spare() >= req.cost {
			return b.join(req)
		}
		switch {
		case from == fromMemory:
			return b.takeLocally(req)
		case from == fromOutage && req.onOutage == Deny:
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
	return b.calls.source(b.rule.limiter, b.redisKey, b.at, callFailed, b.settling() || b.calls.keyless)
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

func (b *bucket) putBack(now time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance(now)
	b.noteAsked(-1)
	if b.level+float64(b.lease.ready) >= b.rule.burst {
		return
	}
	b.lease.ready++
	b.lease.expires = max(b.lease.expires, b.at+leaseLife)
	b.advance(now)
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
	l := b.rule.limiter
	var when time.Duration
	switch {
	case b.waiting() > 0:
		when = b.lease.due(b.lease.size()-b.first().cost+1, b.rule)
	case l.link != nil && (b.lease.size() > 0 || b.account.unsent()):
		when = b.lease.expires
	default:
		return
	}
	switch {
	case l.isClosed():
	case b.timer == nil:
		b.timer = time.AfterFunc(max(1, when-b.at), b.wake)
	default:
		b.timer.Reset(max(1, when-b.at))
	}
}

func (b *bucket) wake() {
	b.mu.Lock()
	defer b.mu.Unlock()
	l := b.rule.limiter
	b.advance(l.now())
	if l.link != nil && b.waiting() == 0 && b.at >= b.lease.expires {
		b.endLease()
	}
	b.schedule()
}

// close stops the timer, and tells Redis of a debt that it has not heard of.
func (b *bucket) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.timer != nil {
		b.timer.Stop()
	}
	b.report(context.Background())
}
