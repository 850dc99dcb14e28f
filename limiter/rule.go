package limiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
)

// Decision is the answer to one request for tokens.
type Decision struct {
	// Allowed reports whether the tokens were granted.
	Allowed bool
	// Remaining is how many more tokens would be granted at once.
	Remaining int
	// RetryAfter is the time until a refused caller can have its tokens, and 0 if Allowed.
	RetryAfter time.Duration
	// Reset is the time until the bucket gains its next token, or the quota starts afresh.
	Reset time.Duration
	// Waited is the time spent in line.
	Waited time.Duration
	// Banned says that the key is refused for a ban, which ends after RetryAfter.
	Banned bool
}

// Rule applies one Limit. It is safe for concurrent use.
//
// Allow and Wait take one token. Reserve takes any number, and lets the caller
// settle the real cost afterwards. Under a limit on concurrency a token is a
// slot, which Return or Settle must free.
type Rule struct {
	limiter  *Limiter
	limit    Limit
	burst    float64
	interval float64 // nanoseconds between tokens
	pace     float64 // tokens a nanosecond
	id       string  // the part of a Redis key that names the rule
	idHash   uint64
	// tableHash is the rule's part of an entry's id. All the rates that carry spending to each other have the same.
	tableHash uint64

	series *series
	plans  *plans // nil unless spending is carried between the series of one name
	usual  *Rule  // for a rate of one caller's own: the rule that the others have
	// longestWait is the longest Wait of the rules that share the buckets.
	longestWait *atomic.Int64
	// unreported counts the tokens asked of a global rate since the last report of traffic.
	unreported *atomic.Int64
}

// Rule checks limit and returns the means to apply it. Buckets belong to the
// Limiter, so a Rule is cheap to make again and needs no release.
func (l *Limiter) Rule(limit Limit) (*Rule, error) {
	limit.Burst = cmp.Or(limit.Burst, limit.Rate.Count)
	if err := limit.Validate(); err != nil {
		return nil, fmt.Errorf("limiter: %w", err)
	}
	r := &Rule{limiter: l, limit: limit}
	switch name := url.QueryEscape(limit.Name); {
	case limit.Concurrency > 0:
		r.id = name
	case limit.Quota.Count > 0:
		r.id = name + ":" + limit.Quota.Per.String()
	default:
		r.setRate(limit.Rate, limit.Burst)
		r.longestWait = shared(l.waits, maphash.String(l.ruleSeed, name))
		for old := r.longestWait.Load(); old < int64(limit.Wait); old = r.longestWait.Load() {
			r.longestWait.CompareAndSwap(old, int64(limit.Wait))
		}
		if limit.Global {
			l.hasGlobal.Store(true)
			r.unreported = new(atomic.Int64)
		}
		if limit.Ban > 0 {
			l.bans.Follow()
			l.pardons.Follow()
		}
	}
	r.tableHash = maphash.String(l.ruleSeed, r.id)
	if limit.Series != "" {
		r.joinSeries()
	}
	return r, nil
}

// joinSeries links r with the other rules that a key's spending follows it to.
func (r *Rule) joinSeries() {
	l := r.limiter
	nameHash := maphash.String(l.ruleSeed, url.QueryEscape(r.limit.Name)+":plans")
	if r.limit.Rate.Count > 0 {
		r.tableHash = maphash.String(l.ruleSeed, r.seriesName())
		r.series = shared(l.series, r.tableHash)
	}
	switch {
	case r.limit.Global:
	case r.limit.Rate.Count > 0:
		r.tableHash, r.plans = nameHash, shared(l.plans, nameHash)
		r.plans.add(r)
	case r.limit.Quota.Count > 0:
		r.plans = shared(l.plans, nameHash)
		r.plans.quotas[r.limit.Quota.Per].Store(r)
	}
}

// shared returns what the rules with one hash have in common. A program that
// makes up names without end only makes its older rules keep theirs apart.
func shared[T any](all *xsync.Map[uint64, *T], hash uint64) *T {
	const maxNames = 1 << 16
	if all.Size() >= maxNames {
		all.Clear()
	}
	value, _ := all.LoadOrStore(hash, new(T))
	return value
}

func (r *Rule) setRate(rate Rate, burst int) {
	r.limit.Rate, r.limit.Burst, r.burst = rate, burst, float64(burst)
	r.interval = float64(rate.Per) / float64(rate.Count)
	r.pace = float64(rate.Count) / float64(rate.Per)
	// A bucket in Redis stores time, not tokens, so another rate needs another key.
	r.id = fmt.Sprintf("%s:%s:%d", url.QueryEscape(r.limit.Name), rate, burst)
	r.idHash = maphash.String(r.limiter.ruleSeed, r.id)
}

// At returns the rule for keys that have a rate of their own, while the others
// keep r's. What such a key has spent stays spent when its rate changes. The
// burst defaults to the rate's count. r's Limit needs a Rate and a Series.
func (r *Rule) At(rate Rate, burst int) (*Rule, error) {
	if r.series == nil {
		return nil, errors.New("limiter: At needs a Limit with a Rate and a Series")
	}
	limit := r.limit
	limit.Rate, limit.Burst = rate, cmp.Or(burst, rate.Count)
	if err := limit.Validate(); err != nil {
		return nil, fmt.Errorf("limiter: %w", err)
	}
	own := r.at(rate, limit.Burst)
	own.usual = cmp.Or(r.usual, r)
	return own, nil
}

func (r *Rule) at(rate Rate, burst int) *Rule {
	other := *r
	other.setRate(rate, burst)
	return &other
}

// Allow takes a token from key's bucket if one is there. It never waits in
// line, and waits for Redis only as long as the link's timeout allows.
func (r *Rule) Allow(ctx context.Context, key string) Decision {
	var res Reservation
	r.decide(ctx, key, request{cost: 1}, &res)
	return res.Decision
}

// Wait is Allow with a line: callers get tokens in the order they came. One
// whose turn would come after Limit.Wait or after ctx's deadline is refused at
// once, and one whose ctx ends leaves the line, refused.
func (r *Rule) Wait(ctx context.Context, key string) Decision {
	var res Reservation
	r.decide(ctx, key, request{cost: 1, patience: r.patience(ctx)}, &res)
	return res.Decision
}

// patience is how long a caller may wait in line.
func (r *Rule) patience(ctx context.Context) time.Duration {
	l, patience := r.limiter, r.limit.Wait
	if patience == 0 || ctx.Err() != nil || l.waiters.Load() >= l.maxWaiters || l.isClosed() {
		return 0
	}
	if deadline, ok := ctx.Deadline(); ok {
		patience = max(0, min(patience, time.Until(deadline)))
	}
	return patience
}

// Return puts back a token that Allow or Wait granted for key and that was not used.
func (r *Rule) Return(key string) {
	switch now := r.limiter.now(); {
	case r.limit.Concurrency > 0:
		r.slotsOf(key, now).release(context.Background(), 1)
	case r.limit.Quota.Count > 0:
		r.counterOf(key, now).settle(context.Background(), 0, 1, 0)
		r.countInOtherPeriods(context.Background(), key, -1, now)
	default:
		r.bucket(key, now).putBack(now)
	}
}

func (r *Rule) decide(ctx context.Context, key string, req request, res *Reservation) {
	req.now, req.onOutage = r.limiter.now(), r.limit.OnOutage
	switch {
	case r.limit.Concurrency > 0:
		res.slots = r.slotsOf(key, req.now)
		res.Decision = res.slots.take(ctx, r, req)
	case r.limit.Quota.Count > 0:
		res.Decision, res.period = r.counterOf(key, req.now).take(ctx, r, req)
		if res.Allowed && !req.reserves {
			r.countInOtherPeriods(ctx, key, req.cost, req.now)
		}
	case r.limit.Ban > 0:
		r.decideOrBan(ctx, key, req, res)
	default:
		r.decideRate(ctx, key, req, res)
	}
}

func (r *Rule) decideRate(ctx context.Context, key string, req request, res *Reservation) {
	b := r.bucket(key, req.now)
	b.mu.Lock()
	if req.reserves {
		b.openAccount().reserving = true
	}
	decision, place := b.take(ctx, req)
	if place != nil {
		b.mu.Unlock()
		decision = b.await(ctx, place)
		decision.Waited = r.limiter.now() - req.now
		b.mu.Lock()
	}
	if decision.Allowed && b.account != nil {
		b.noteGrant(req, res, r.limit.Ban > 0)
	}
	b.mu.Unlock()
	res.Decision, res.bucket, res.at = decision, b, req.now
}

// entryID is where key's entry is in its table.
func (r *Rule) entryID(key string) uint64 {
	if r.limit.Global {
		return r.tableHash
	}
	return r.tableHash + maphash.String(r.limiter.keySeed, key)
}

func (r *Rule) buckets() *table[*bucket] {
	if r.limit.Global {
		return r.limiter.global
	}
	return r.limiter.keyed
}

func (r *Rule) bucket(key string, now time.Duration) *bucket {
	buckets, id := r.buckets(), r.entryID(key)
	for {
		b, ok := buckets.find(id)
		if ok && b.rule.idHash == r.idHash {
			return b
		}
		r.noteUse(now)
		if !ok {
			return buckets.add(id, newBucket(r, key, now), now)
		}
		if next := b.successor(r, key, now); buckets.replace(id, b, next) {
			return next
		}
	}
}

// tokensIn is how many tokens a bucket gains in d.
func (r *Rule) tokensIn(d time.Duration) float64 { return float64(d) * r.pace }

// timeFor is how long a bucket takes to gain tokens, rounded up.
func (r *Rule) timeFor(tokens float64) time.Duration {
	return time.Duration(math.Ceil(max(0, min(tokens*r.interval, float64(maxRefill)))))
}
