package limiter

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"math"
	"net/url"
	"time"
)

// maxRefill bounds the time that an empty bucket takes to fill, and any wait,
// well inside a time.Duration.
const maxRefill = 100 * 365 * day

// Limit describes a token bucket for each key.
type Limit struct {
	// Name tells limits apart. Those with equal Name, Rate, Burst and Global share their buckets.
	Name string
	// Rate is how fast tokens come. Required.
	Rate Rate
	// Burst is how many tokens a bucket holds. Default: the rate's count.
	Burst int
	// Wait is how long [Rule.Wait] may wait for a token. Default: not at all.
	Wait time.Duration
	// OnOutage is what happens while Redis cannot be reached. Default Share.
	OnOutage Outage
	// Global makes one bucket for all keys, whose outage shares follow each
	// instance's traffic. Default: a bucket for each key, shared evenly.
	Global bool
}

// Decision is the answer to one request for a token.
type Decision struct {
	// Allowed reports whether a token was granted.
	Allowed bool
	// Remaining is how many more requests would be allowed at once.
	Remaining int
	// RetryAfter is the time until a refused caller can have a token, and 0 if Allowed.
	RetryAfter time.Duration
	// Reset is the time until the bucket gains its next token.
	Reset time.Duration
	// Waited is the time spent in line.
	Waited time.Duration
}

// Rule applies one Limit. It is safe for concurrent use.
type Rule struct {
	limiter  *Limiter
	limit    Limit
	burst    float64
	interval float64 // nanoseconds between tokens
	pace     float64 // tokens a nanosecond
	id       string  // the part of a Redis key that names the rule
	idHash   uint64
}

// Rule checks limit and returns the means to apply it. Buckets belong to the
// Limiter, so a Rule is cheap to make again and needs no release.
func (l *Limiter) Rule(limit Limit) (*Rule, error) {
	limit.Burst = cmp.Or(limit.Burst, limit.Rate.Count)
	if err := limit.Validate(); err != nil {
		return nil, fmt.Errorf("limiter: %w", err)
	}
	if limit.Global {
		l.hasGlobal.Store(true)
	}
	// A bucket in Redis stores time, not tokens, so another rate needs another key.
	id := fmt.Sprintf("%s:%s:%d", url.QueryEscape(limit.Name), limit.Rate, limit.Burst)
	return &Rule{
		limiter:  l,
		limit:    limit,
		burst:    float64(limit.Burst),
		interval: float64(limit.Rate.Per) / float64(limit.Rate.Count),
		pace:     float64(limit.Rate.Count) / float64(limit.Rate.Per),
		id:       id,
		idHash:   maphash.String(l.ruleSeed, id),
	}, nil
}

// Validate returns the error for which Rule would refuse l.
func (l Limit) Validate() error {
	l.Burst = cmp.Or(l.Burst, l.Rate.Count)
	if err := l.Rate.validate(); err != nil {
		return fmt.Errorf("invalid Rate: %w", err)
	}
	switch {
	case l.Burst < 1 || l.Burst > maxCount:
		return fmt.Errorf("invalid Burst: must be from 1 to %d, got %d", maxCount, l.Burst)
	case float64(l.Burst)/float64(l.Rate.Count)*float64(l.Rate.Per) > float64(maxRefill):
		return fmt.Errorf("invalid Burst: %d tokens take over 100 years to refill at %s", l.Burst, l.Rate)
	case l.Wait < 0 || l.Wait > maxPer:
		return fmt.Errorf("invalid Wait: must be from 0 to 366 days, got %s", l.Wait)
	case l.OnOutage < Share || l.OnOutage > Deny:
		return fmt.Errorf("invalid OnOutage: must be Share, Allow or Deny, got %s", l.OnOutage)
	}
	return nil
}

// Allow takes a token from key's bucket if one is there. It never waits in
// line, and waits for Redis only as long as the link's timeout allows.
func (r *Rule) Allow(ctx context.Context, key string) Decision {
	return r.decide(ctx, key, 0)
}

// Wait is Allow with a line: callers get tokens in the order they came. One
// whose turn would come after Limit.Wait or after ctx's deadline is refused at
// once, and one whose ctx ends leaves the line, refused.
func (r *Rule) Wait(ctx context.Context, key string) Decision {
	l, patience := r.limiter, r.limit.Wait
	if patience == 0 || ctx.Err() != nil || l.waiters.Load() >= l.maxWaiters || l.isClosed() {
		return r.Allow(ctx, key)
	}
	if deadline, ok := ctx.Deadline(); ok {
		patience = max(0, min(patience, time.Until(deadline)))
	}
	return r.decide(ctx, key, patience)
}

// Return puts back a token that was granted for key and not used.
func (r *Rule) Return(key string) {
	now := r.limiter.now()
	r.bucket(key, now).putBack(now)
}

func (r *Rule) decide(ctx context.Context, key string, patience time.Duration) Decision {
	now := r.limiter.now()
	b := r.bucket(key, now)
	decision, place := b.take(ctx, request{now: now, patience: patience, onOutage: r.limit.OnOutage})
	if place != nil {
		decision = b.await(ctx, place)
		decision.Waited = r.limiter.now() - now
	}
	return decision
}

func (r *Rule) bucket(key string, now time.Duration) *bucket {
	l := r.limiter
	buckets, id := l.global, r.idHash
	if !r.limit.Global {
		buckets, id = l.keyed, id+maphash.String(l.keySeed, key)
	}
	if b, ok := buckets.find(id); ok {
		return b
	}
	return buckets.add(newBucket(r, id, key, now), now)
}

// tokensIn is how many tokens a bucket gains in d.
func (r *Rule) tokensIn(d time.Duration) float64 { return float64(d) * r.pace }

// timeFor is how long a bucket takes to gain tokens, rounded up.
func (r *Rule) timeFor(tokens float64) time.Duration {
	return time.Duration(math.Ceil(max(0, min(tokens*r.interval, float64(maxRefill)))))
}
