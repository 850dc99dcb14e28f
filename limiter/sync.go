package limiter

import (
	"context"
	"time"
)

// mirrorLag is how far the mirror may trail Redis through latency alone.
const mirrorLag = 20 * time.Millisecond

// worthAsking reports whether Redis could grant req its tokens, or may know
// something else than the mirror does.
func (b *bucket) worthAsking(req request) bool {
	if b.level+b.rule.tokensIn(req.patience)+epsilon >= float64(req.cost-b.spare()) {
		return true
	}
	if b.account.reserves() && b.recheckDue(b.at) {
		return true // what emptied the bucket may have been refunded since
	}
	wasAway := b.shareCost > 0 || b.callEpoch != b.epoch()
	return wasAway && (b.lastCall == 0 || b.at-b.lastCall >= callPause)
}

// fetch asks Redis for a batch, and reports whether Redis answered. That is usually one call, the
// charge. Before it, Redis hears of what was spent at other rates, under a share or as a debt.
// After it, the mirror is written back if the answer shows that Redis has lost the bucket.
func (b *bucket) fetch(ctx context.Context, req request) bool {
	if !b.carry(ctx) {
		return false
	}
	if ok := b.reserveKey(ctx, req.cost); !ok || b.keyless {
		return ok
	}
	r := b.rule
	if b.aheadOfRedis() && !b.exchange(ctx, false) {
		return false
	}

	count, overdraft := b.batch(req)
	got, ok := b.charge(ctx, float64(count), overdraft)
	if !ok {
		return false
	}
	if !b.aheadOfRedis() {
		b.leaveShare()
	}
	if !got.granted {
		count = 0
	}
	b.noteAnswer(count > 0)
	expected, lag := b.level-float64(count), r.tokensIn(mirrorLag)
	if got.level < max(min(0, expected), -b.debt())-r.tokensIn(r.slack()) {
		// So deep a level needs explaining, by a debt that the mirror did not know of or by a clock that has stepped back.
		return b.exchange(ctx, false)
	}
	// Redis has lost the bucket if that was full, or lacks much less than the mirror. A smaller gap is another instance's refund.
	gap := got.level - b.account.unsentTokens() - expected
	lost := gap > lag && (got.level+float64(count) >= r.burst-lag || gap > r.burst/2)
	b.level = expected
	if lost {
		b.level -= b.reservedByOthers()
	} else {
		b.agree(got.level)
	}
	if count > 0 {
		b.grant(count, req.cost)
	}
	if lost {
		b.exchange(ctx, true)
	}
	return true
}

// aheadOfRedis reports whether the mirror may hold spending that Redis lacks.
func (b *bucket) aheadOfRedis() bool { return b.shareCost > 0 && b.level < b.rule.burst || b.unsent() }

// leaveShare makes the mirror count single tokens again.
func (b *bucket) leaveShare() {
	if b.shareCost == 0 {
		return
	}
	// A share overdraws the mirror; the client owes only the burst and its real debt.
	b.level = max(-b.debt(), min(b.level, b.rule.burst))
	b.shareCost, b.unpaid, b.wasOverLimit = 0, 0, false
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
	return min(others*float64(b.granted), b.rule.tokensIn(leaseSpan)) / 2
}

// grant adds tokens that Redis has just been charged for to the lease.
// The caller is about to spend cost of them.
func (b *bucket) grant(count, cost int) {
	b.granted = int32(min(count, maxCount))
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
	if b.inFlight {
		b.lease.expires = b.at + callPause
		return
	}
	if b.account != nil {
		b.refund(min(float64(b.lease.size())*b.cost(), r.burst-b.level))
		b.lease, b.overlap = lease{expires: b.at + leaseLife}, 0
		b.report(context.Background(), b.source(false))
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
		b.charge(context.Background(), -refund, r.tokensIn(maxPer))
	}
}

// charge is Rule.charge as the bucket's one call.
func (b *bucket) charge(ctx context.Context, tokens, overdraft float64) (got answer, ok bool) {
	r := b.rule
	ok = b.run(func() (err error) {
		got, err = r.charge(ctx, b.redisKey, tokens, overdraft)
		return err
	})
	return got, ok
}

// run is entry.call, after which it brings the mirror up to date.
func (b *bucket) run(do func() error) bool {
	ok := b.call(do)
	b.advance(b.lastCall)
	return ok
}
