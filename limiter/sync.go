package limiter

import (
	"context"
	"time"
)

// mirrorLag is how far the mirror may trail Redis through latency alone.
const mirrorLag = 20 * time.Millisecond

// calls is a bucket's dealings with Redis.
type calls struct {
	flight
	answeredAt time.Duration // when the mirror last took Redis's level
	granted    int32         // the size of the last batch
	// unpaid counts the tokens spent under rationing that Redis has not heard of.
	unpaid int32
}

// worthAsking reports whether Redis could grant req its tokens, or may know
// something else than the mirror does.
func (b *bucket) worthAsking(req request) bool {
	if b.level+b.rule.tokensIn(req.patience)+epsilon >= float64(req.cost-b.spare()) {
		return true
	}
	if b.account.reserves() && b.calls.recheckDue(b.at) {
		return true // what emptied the bucket may have been refunded since
	}
	wasAway := b.shareCost > 0 || b.calls.epoch != b.rule.limiter.epoch()
	return wasAway && (b.calls.last == 0 || b.at-b.calls.last >= callPause)
}

// fetch asks Redis for a batch, or waits for the call under way. It reports
// whether Redis answered.
func (b *bucket) fetch(ctx context.Context, req request) bool {
	c := &b.calls
	c.wanted += req.cost
	defer func() { c.wanted -= req.cost }()
	if c.inFlight {
		return c.await()
	}
	if b.carryDue() && !b.carry(ctx) {
		return false
	}
	if ok := b.reserveKey(ctx, req.cost); !ok || c.keyless {
		return ok
	}
	if b.account.unsent() && b.shareCost == 0 && !b.send(ctx) {
		return false
	}

	count, overdraft := b.batch(req)
	since, expected := c.answeredAt, b.level
	answer, ok := b.call(ctx, float64(count), overdraft)
	if !ok {
		return false
	}
	if !answer.granted {
		count = 0
	}
	c.note(count > 0)
	if b.tooDeep(answer.level, expected-float64(count)) {
		return b.repair(ctx, answer.level)
	}
	diverged := b.shareCost > 0
	missing := b.reconcile(answer.level-b.account.unsentTokens(), float64(count))
	if count > 0 {
		b.grant(count, req.cost)
	}
	if missing > 0 {
		b.restore(ctx, since, diverged)
	}
	return true
}

// reconcile takes Redis's level after a charge into the mirror, and returns
// the debt that Redis is missing, if any.
func (b *bucket) reconcile(level, charged float64) float64 {
	r := b.rule
	diverged := b.shareCost > 0
	b.leaveShare()
	b.calls.answeredAt = b.at
	b.level -= charged
	missing, lag := level-b.level, r.tokensIn(mirrorLag)
	// A smaller gap in a bucket that Redis still has is another instance's refund.
	lost := level+charged >= r.burst-lag || missing > r.burst/2
	switch {
	case missing <= lag || !diverged && !lost:
		b.level = level
	case !diverged:
		b.level -= b.reservedByOthers()
	}
	return level - b.level
}

// leaveShare makes the mirror count single tokens again.
func (b *bucket) leaveShare() {
	if b.shareCost == 0 {
		return
	}
	// A share overdraws the mirror; the client owes only the burst and its real debt.
	b.level = max(-b.debt(), min(b.level, b.rule.burst))
	b.shareCost, b.calls.unpaid, b.wasOverLimit = 0, 0, false
	if b.account != nil {
		b.account.owed = 0 // the mirror holds it, and is written back whole
	}
}

// reservedByOthers estimates what the mirror of a flooded bucket misses: on
// average, half of the other instances have reserved a batch behind ours.
func (b *bucket) reservedByOthers() float64 {
	if b.at >= b.demand.contendedUntil || b.demand.expected() == 0 {
		return 0
	}
	others := 1/b.usualShare() - 1
	return min(others*float64(b.calls.granted), b.rule.tokensIn(leaseSpan)) / 2
}

// grant adds tokens that Redis has just been charged for to the lease.
// The caller is about to spend cost of them.
func (b *bucket) grant(count, cost int) {
	b.calls.granted = int32(min(count, maxCount))
	if count > cost {
		b.leaseWeight = float32(1 / b.usualShare())
	}
	if b.level > -epsilon && b.lease.pending == 0 {
		b.lease.ready += count
		b.lease.expires = b.at + leaseLife
	} else {
		b.lease.add(count, b.at+b.rule.timeFor(-b.level))
	}
	b.advance(b.at)
	if b.lease.size() > cost || b.lease.pending > 0 {
		b.schedule()
	}
}

// endLease gives unspent tokens back, so that other instances can have them.
func (b *bucket) endLease() {
	r := b.rule
	if b.calls.inFlight {
		b.lease.expires = b.at + callPause
		return
	}
	if b.account.reserves() {
		b.refund(min(float64(b.lease.size())*b.cost(), r.burst-b.level))
		b.lease, b.overlap = lease{expires: b.at + leaseLife}, 0
		b.report(context.Background())
		return
	}
	// redis_rate drops a refund that would fill the bucket, so stop just short.
	refund := min(float64(b.lease.size())*b.cost(), r.burst-b.level-r.tokensIn(mirrorLag))
	b.lease, b.overlap = lease{}, 0
	if refund <= 0 {
		return
	}
	b.level += refund
	if b.shareCost == 0 && b.source(false) == fromRedis {
		b.call(context.Background(), -refund, r.tokensIn(maxPer))
	}
}

// call charges the bucket in Redis. It releases the lock meanwhile.
func (b *bucket) call(ctx context.Context, tokens, overdraft float64) (got answer, ok bool) {
	ok = b.run(func() (err error) {
		got, err = b.rule.charge(ctx, b.redisKey, tokens, overdraft)
		return err
	})
	return got, ok
}

// run makes the bucket's one call to Redis. It releases the lock meanwhile.
func (b *bucket) run(call func() error) bool {
	ok := b.calls.run(b.rule.limiter, call)
	b.advance(b.calls.last)
	return ok
}
