package limiter

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/snowshed/snowshed/redislink"
)

const (
	// mirrorLag is how far the mirror may trail Redis through latency alone.
	mirrorLag = 20 * time.Millisecond
	// callPause spaces the calls of a bucket that is running on its share.
	callPause = 100 * time.Millisecond
	// rationFor is how long limits keep to their shares after the link refused
	// a call for its budget. Switching call by call would admit both amounts.
	rationFor = 2 * time.Second
)

// calls keeps a bucket to one Redis call at a time, whose result all share.
type calls struct {
	done     sync.Cond
	finished uint32
	inFlight bool
	failed   bool // the outcome of the last call
	callers  int  // requests that need a token from Redis
	last     time.Duration
	epoch    uint64 // the link's, at the last call
	granted  int    // the size of the last batch
	// settledAt is when the rest of the fleet should have found Redis again too.
	settledAt time.Duration
	// unpaid counts the requests admitted under rationing that Redis has not heard of.
	unpaid int
}

// worthAsking reports whether Redis could grant req a token, or has been away
// and may lack this bucket's debt.
func (b *bucket) worthAsking(req request) bool {
	if b.level+b.rule.tokensIn(req.patience)+crumb >= 1 {
		return true
	}
	wasAway := b.shareCost > 0 || b.calls.epoch != b.rule.limiter.link.Epoch()
	return wasAway && b.at-b.calls.last >= callPause
}

// fetch asks Redis for a batch, or waits for the call under way. It reports
// whether Redis answered.
func (b *bucket) fetch(ctx context.Context, req request) bool {
	c := &b.calls
	c.callers++
	defer func() { c.callers-- }()
	if c.inFlight {
		for seen := c.finished; c.finished == seen; {
			c.done.Wait()
		}
		return !c.failed
	}

	count, overdraft := b.batch(req)
	answer, ok := b.call(ctx, float64(count), overdraft)
	if !ok {
		return false
	}
	if !answer.granted {
		count = 0
	}
	missing := b.reconcile(answer.level, float64(count))
	if count > 0 {
		b.grant(count)
	}
	if missing > 0 {
		// The overdraft makes Redis refuse if another instance restored the debt first.
		b.call(ctx, missing, missing/2-b.level)
	}
	return true
}

// reconcile takes Redis's level after a charge into the mirror, and returns
// the debt that Redis is missing, if any.
func (b *bucket) reconcile(level, charged float64) float64 {
	r := b.rule
	apart := b.shareCost > 0
	if apart {
		// A share of a tiny burst overdraws the mirror; the client owes only the burst.
		b.level = max(0, min(b.level, r.burst))
		b.shareCost, b.calls.unpaid = 0, 0
	}
	b.level -= charged
	missing, lag := level-b.level, r.tokensIn(mirrorLag)
	// A smaller gap in a bucket that Redis still has is another instance's refund.
	lost := level+charged >= r.burst-lag || missing > r.burst/2
	switch {
	case missing <= lag || !apart && !lost:
		b.level = level
	case !apart:
		b.level -= b.reservedByOthers()
	}
	return level - b.level
}

// reservedByOthers estimates what the mirror of a flooded bucket misses: on
// average, half of the other instances have reserved a batch behind ours.
func (b *bucket) reservedByOthers() float64 {
	if b.at >= b.demand.contendedUntil || b.demand.expected() == 0 {
		return 0
	}
	others := 1/b.rule.share() - 1
	return min(others*float64(b.calls.granted), b.rule.tokensIn(leaseSpan)) / 2
}

// grant adds tokens that Redis has just been charged for to the lease.
func (b *bucket) grant(count int) {
	b.calls.granted = count
	if b.level > -crumb && b.lease.pending == 0 {
		b.lease.ready += count
		b.lease.expires = b.at + leaseLife
	} else {
		b.lease.add(count, b.at+b.rule.timeFor(-b.level))
	}
	b.advance(b.at)
	if b.lease.size() > 1 || b.lease.pending > 0 {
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
	// redis_rate drops a refund that would fill the bucket, so stop just short.
	refund := min(float64(b.lease.size())*b.cost(), r.burst-b.level-r.tokensIn(mirrorLag))
	b.lease = lease{}
	if refund <= 0 {
		return
	}
	b.level += refund
	if b.shareCost == 0 && b.source(false) == fromRedis {
		b.call(context.Background(), -refund, r.tokensIn(maxPer))
	}
}

// call charges the bucket in Redis. It releases the lock meanwhile.
func (b *bucket) call(ctx context.Context, tokens, overdraft float64) (answer, bool) {
	l, c := b.rule.limiter, &b.calls
	c.inFlight, c.epoch = true, l.link.Epoch()
	b.mu.Unlock()
	got, err := b.rule.charge(ctx, b.redisKey, tokens, overdraft)
	b.mu.Lock()

	b.advance(l.now())
	if errors.Is(err, redislink.ErrOverBudget) {
		l.rationedUntil.Store(int64(b.at + rationFor))
	}
	c.inFlight, c.failed, c.last = false, err != nil, b.at
	c.finished++
	c.done.Broadcast()
	return got, err == nil
}
