package limiter

import (
	"context"
	"time"

	"github.com/snowshed/snowshed/redislink"
)

// leftover is what a client had spent at another rate, in tokens of the new one.
type leftover struct {
	earlierRate
	tokens float64
	// stamp is the old bucket's value, which changes with each request that is charged to it.
	stamp string
	// lasts is the time until the old bucket is full.
	lasts time.Duration
}

// carry writes to the bucket in Redis what its key had spent at other rates. See series.go.
func (b *bucket) carry(ctx context.Context) bool {
	r, suffix := b.rule, suffixOf(b.redisKey)
	asOf := r.limiter.planEpoch(suffix)
	var found []leftover
	var got standing
	ok := b.run(func() error {
		earlier, err := r.earlierRates(ctx, suffix)
		if err != nil || len(earlier) == 0 {
			return err
		}
		if found, err = r.readLeftovers(ctx, earlier, suffix); err != nil || len(found) == 0 {
			return err
		}
		got, err = r.writeLeftovers(ctx, found, b.redisKey)
		return err
	})
	if !ok {
		return false
	}
	b.mustCarry, b.carriedAsOf = false, asOf
	// If another instance carried it earlier, the bucket has refilled since, and Redis knows better than the mirror.
	if len(found) > 0 && (got.level < b.level || !got.carried && b.shareCost == 0 && !b.account.unsent()) {
		b.level = got.level
	}
	return true
}

func (r *Rule) readLeftovers(ctx context.Context, earlier []earlierRate, suffix string) ([]leftover, error) {
	reads := make([]redislink.Command, len(earlier))
	for i, e := range earlier {
		reads[i] = e.rule.adjustment(e.rule.keyEnding(suffix), "read")
	}
	var found []leftover
	for i, reply := range r.limiter.link.DoAll(ctx, reads...) {
		old := earlier[i].rule
		got, err := old.standing(reply)
		if err != nil {
			if !r.limiter.link.Healthy(reads[i].Key) {
				continue // a dead shard must not keep the key from a live one
			}
			return nil, err
		}
		lasts := old.timeFor(old.burst - got.level)
		if got.debt == 0 {
			got.level = max(0, got.level)
		}
		if tokens := r.carried(old, got.level, r.limiter.now()-earlier[i].endedAt); tokens > epsilon {
			found = append(found, leftover{earlier[i], tokens, got.stamp, lasts})
		}
	}
	return found, nil
}

// writeLeftovers returns the bucket afterwards. Its carried says that some of them were new to Redis.
func (r *Rule) writeLeftovers(ctx context.Context, found []leftover, key string) (standing, error) {
	l := r.limiter
	writes := make([]redislink.Command, len(found))
	for i, left := range found {
		// A reset since the old rate ended has forgiven its spending. A reset covers all plans by itself.
		var age time.Duration
		if !left.otherPlan {
			age = l.now() - left.endedAt + leaseSpan
		}
		writes[i] = r.adjustment(key, "carry", r.seconds(left.tokens), age.Seconds(), left.lasts.Seconds(), left.rule.rateText(), left.stamp)
	}
	var last standing
	planChanged := false
	for i, reply := range l.link.DoAll(ctx, writes...) {
		got, err := r.standing(reply)
		if err != nil {
			return standing{}, err
		}
		planChanged = planChanged || got.carried && found[i].otherPlan
		got.carried = got.carried || last.carried
		last = got
	}
	if planChanged {
		l.announce(ctx, planNotice+suffixOf(key))
	}
	return last, nil
}
