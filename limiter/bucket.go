package limiter

import (
	"container/list"
	"context"
	"math"
	"sync"
	"time"
)

const (
	// crumb absorbs floating-point error when tokens are counted.
	crumb = 1e-9
	// outageRetry is the RetryAfter of a Deny limit while Redis is away.
	outageRetry = time.Second
)

// bucket is this instance's view of one key. Its methods expect mu to be held,
// unless they take it themselves.
type bucket struct {
	rule     *Rule
	id       uint64
	redisKey string

	mu sync.Mutex
	// level mirrors the tokens in the fleet's bucket at the instant at. It is
	// negative while tokens are reserved ahead. It misses what others took
	// since Redis last answered, so a bucket that looks empty is empty.
	level float64
	at    time.Duration
	// shareCost is what one request takes from level under a share, which is
	// 1/share. It is zero while Redis knows everything that level does.
	shareCost float64

	lease  lease
	demand demand
	calls  calls
	line   *list.List // of *waiter; nil until somebody waits
	timer  *time.Timer
}

// request is one caller's claim on a bucket.
type request struct {
	now      time.Duration
	patience time.Duration
	onOutage Outage
}

func newBucket(r *Rule, id uint64, key string, now time.Duration) *bucket {
	b := &bucket{rule: r, id: id, level: r.burst, at: now}
	b.demand.since = now
	b.calls.done.L = &b.mu
	if r.limiter.link != nil {
		b.redisKey = r.redisKey(key)
	}
	return b
}

// take decides a request, or gives it a place in line.
func (b *bucket) take(ctx context.Context, req request) (Decision, *list.Element) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance(req.now)
	b.demand.count(b.at)

	for failed := false; ; failed = !b.fetch(ctx, req) {
		if b.lease.ready > 0 {
			b.lease.ready--
			return b.allowed(), nil
		}
		from := b.source(failed)
		if from == fromOutage && req.onOutage == Allow {
			return Decision{Allowed: true, Remaining: b.rule.limit.Burst - 1, Reset: b.rule.timeFor(1)}, nil
		}
		if b.lease.pending > b.waiting() {
			return b.join(req)
		}
		switch {
		case from == fromMemory:
			return b.takeLocally(req)
		case from == fromOutage && req.onOutage == Deny:
			return Decision{RetryAfter: outageRetry, Reset: outageRetry}, nil
		case from == fromOutage:
			b.useShare()
			return b.takeLocally(req)
		case from == fromRation:
			return b.takeRationed(ctx, req)
		case !b.worthAsking(req):
			return b.refused(), nil
		}
	}
}

// source is what a decision rests on when the lease has no token.
type source int

const (
	fromRedis  source = iota
	fromMemory        // there is no Redis
	fromOutage        // Redis is away
	fromRation        // the link's budget of calls is spent, or Redis is only just back
)

func (b *bucket) source(callFailed bool) source {
	l := b.rule.limiter
	switch {
	case l.link == nil:
		return fromMemory
	case !l.link.Healthy(b.redisKey):
		b.calls.settledAt = b.at + settleFor
		return fromOutage
	case int64(b.at) < l.rationedUntil.Load(), b.settling():
		return fromRation
	case callFailed:
		return fromOutage
	}
	return fromRedis
}

// takeLocally spends from the mirror.
func (b *bucket) takeLocally(req request) (Decision, *list.Element) {
	turn := b.untilToken()
	if turn > req.patience {
		return b.refused(), nil
	}
	b.level -= b.cost()
	if turn == 0 && b.waiting() == 0 {
		return b.allowed(), nil
	}
	b.lease.add(1, b.at+turn)
	return b.join(req)
}

func (b *bucket) putBack(now time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance(now)
	if b.level+float64(b.lease.ready) >= b.rule.burst {
		return
	}
	b.lease.ready++
	b.lease.expires = max(b.lease.expires, b.at+leaseLife)
	b.advance(now)
	b.schedule()
}

// advance refills the mirror, ripens the lease and serves the line, up to now.
func (b *bucket) advance(now time.Duration) {
	r := b.rule
	if now > b.at {
		gain := r.tokensIn(now - b.at)
		if level := b.level + gain; level <= r.burst {
			b.level = level
		} else {
			b.level = min(level, b.ceiling(now, gain))
		}
		b.at = now
	}
	if b.lease.pending > 0 {
		b.lease.ripen(b.at, r)
	}
	b.serveLine()
	b.lease.ready = min(b.lease.ready, r.limit.Burst+1)
	if r.limiter.link == nil && b.lease.ready > 0 && b.lease.pending == 0 {
		b.level = min(r.burst, b.level+float64(b.lease.ready))
		b.lease.ready = 0
	}
}

// cost is what one request takes from the mirror.
func (b *bucket) cost() float64 {
	if b.shareCost > 1 {
		return b.shareCost
	}
	return 1
}

// untilToken is the time until the mirror can pay for a request. A full bucket
// always can, which gives every share a burst of at least one.
func (b *bucket) untilToken() time.Duration {
	missing := min(b.cost(), b.rule.burst) - b.level
	if missing < crumb {
		return 0
	}
	return b.rule.timeFor(missing)
}

// untilTurn is the time until there is a token for a newcomer.
func (b *bucket) untilTurn() time.Duration {
	if spare := b.lease.pending - b.waiting(); spare > 0 {
		return b.lease.due(spare, b.rule) - b.at
	}
	return b.untilToken()
}

func (b *bucket) allowed() Decision {
	cost, whole := b.cost(), 0.0
	if b.level > 0 {
		whole = math.Floor(b.level/cost + crumb)
	}
	d := Decision{Allowed: true, Remaining: min(int(whole)+b.lease.ready, b.rule.limit.Burst-1)}
	if whole == 0 {
		d.Reset = max(1, b.untilTurn())
	} else {
		d.Reset = b.rule.timeFor((whole+1)*cost - b.level)
	}
	return d
}

func (b *bucket) refused() Decision {
	retry := max(1, b.untilTurn())
	b.demand.contendedUntil = b.at + retry + leaseLife
	return Decision{RetryAfter: retry, Reset: retry}
}

// schedule sets the timer for the line's next token, or else for the lease's end.
func (b *bucket) schedule() {
	l := b.rule.limiter
	var when time.Duration
	switch {
	case b.waiting() > 0:
		when = b.lease.firstDue(b.rule)
	case b.lease.size() > 0 && l.link != nil:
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
	if l.link != nil && b.lease.size() > 0 && b.waiting() == 0 && b.at >= b.lease.expires {
		b.endLease()
	}
	b.schedule()
}

func (b *bucket) stopTimer() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.timer != nil {
		b.timer.Stop()
	}
}
