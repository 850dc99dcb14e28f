package limiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"net/url"
	"time"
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

	table *table
	// tableHash is the rule's part of an entry's id. All the rates that carry spending to each other have the same.
	tableHash uint64

	family *family
	plan   *plan // nil unless it has a Rate and a Series
	usual  *Rule // for a rate of one caller's own: the rule that the others have
}

// Rule checks limit and returns the means to apply it. Buckets belong to the
// Limiter, so a Rule is cheap to make again and needs no release.
func (l *Limiter) Rule(limit Limit) (*Rule, error) {
	limit.Burst = cmp.Or(limit.Burst, limit.Rate.Count)
	if err := limit.Validate(); err != nil {
		return nil, fmt.Errorf("limiter: %w", err)
	}
	r := &Rule{limiter: l, limit: limit, table: l.buckets, family: l.familyOf(limit)}
	switch name := url.QueryEscape(limit.Name); {
	case limit.Concurrency > 0:
		r.id, r.table = "slots:"+name, l.slots
	case limit.Quota.Count > 0:
		r.id, r.table = "quota:"+name+":"+limit.Quota.Per.String(), l.counters
	case limit.Global:
		r.table = l.global
		fallthrough
	default:
		r.setRate(limit.Rate, limit.Burst)
	}
	r.tableHash = maphash.String(l.ruleSeed, r.id)
	r.family.add(r)
	if limit.Ban > 0 {
		l.bans.Follow()
		l.pardons.Follow()
	}
	return r, nil
}

func (r *Rule) setRate(rate Rate, burst int) {
	r.limit.Rate, r.limit.Burst, r.burst = rate, burst, float64(burst)
	r.interval = float64(rate.Per) / float64(rate.Count)
	r.pace = float64(rate.Count) / float64(rate.Per)
	// A bucket in Redis stores time, not tokens, so another rate needs another key.
	r.id = url.QueryEscape(r.limit.Name) + ":" + r.rateText()
}

func (r *Rule) rateText() string { return fmt.Sprintf("%s:%d", r.limit.Rate, r.limit.Burst) }

// At returns the rule for keys that have a rate of their own, while the others
// keep r's. What such a key has spent stays spent when its rate changes. The
// burst defaults to the rate's count. r's Limit needs a Rate and a Series.
func (r *Rule) At(rate Rate, burst int) (*Rule, error) {
	if r.plan == nil {
		return nil, errors.New("limiter: At needs a Limit with a Rate and a Series")
	}
	own := *r
	own.limit.Rate, own.limit.Burst, own.usual = rate, cmp.Or(burst, rate.Count), cmp.Or(r.usual, r)
	if err := own.limit.Validate(); err != nil {
		return nil, fmt.Errorf("limiter: %w", err)
	}
	own.setRate(rate, own.limit.Burst)
	return &own, nil
}

// Allow takes a token from key's bucket if one is there. It never waits in
// line, and waits for Redis only as long as the link's timeout allows.
func (r *Rule) Allow(ctx context.Context, key string) Decision {
	return r.decide(ctx, key, request{cost: 1}, nil)
}

// Wait is Allow with a line: callers get tokens in the order they came. One
// whose turn would come after Limit.Wait or after ctx's deadline is refused at
// once, and one whose ctx ends leaves the line, refused.
func (r *Rule) Wait(ctx context.Context, key string) Decision {
	return r.decide(ctx, key, request{cost: 1, patience: r.patience(ctx)}, nil)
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
	r.adjust(context.Background(), key, 1, 0)
	r.countInOtherPeriods(context.Background(), key, -1)
}

// adjust replaces tokens that were taken without a reservation by another cost.
func (r *Rule) adjust(ctx context.Context, key string, took, cost int) {
	e := r.lock(key, r.limiter.now())
	defer e.mu.Unlock()
	e.kind.settle(ctx, hold{request: request{limit: &r.limit, cost: took}}, cost)
}

// decide fills in res if the request reserves, and is allowed.
func (r *Rule) decide(ctx context.Context, key string, req request, res *Reservation) Decision {
	if r.limit.Ban > 0 {
		r.usePardon(ctx, key)
		if left := r.banLeft(key); left > 0 {
			return bannedFor(left)
		}
	}
	req.limit, req.now = &r.limit, r.limiter.now()
	e := r.lock(key, req.now)
	e.demand.count(req.now)
	e.spread.countRequest()
	d := e.kind.take(ctx, req)
	if d.Allowed && req.reserves {
		res.rule, res.entry, res.took = r, e, e.hold(req)
	}
	e.mu.Unlock()

	if d.Banned {
		return bannedFor(r.ban(key, d.RetryAfter))
	}
	if d.Allowed && !req.reserves {
		r.countInOtherPeriods(ctx, key, req.cost)
	}
	return d
}

// entryID is where key's entry is in its table.
func (r *Rule) entryID(key string) uint64 {
	if r.limit.Global {
		return r.tableHash
	}
	return r.tableHash + maphash.String(r.limiter.keySeed, key)
}

// lock returns key's entry, locked and with r as its rule.
func (r *Rule) lock(key string, now time.Duration) *entry {
	id := r.entryID(key)
	e, found := r.table.find(id)
	if !found {
		r.noteUse(now)
		e = r.table.add(id, r.newEntry(key, now), now)
	}
	e.mu.Lock()
	for e.rule != r && e.rule.id != r.id { // which only a bucket can be
		next := e.kind.(*bucket).successor(r, key, now)
		e.mu.Unlock()
		e = r.table.replace(id, e, next)
		e.mu.Lock()
	}
	e.rule = r
	return e
}

// tokensIn is how many tokens a bucket gains in d.
func (r *Rule) tokensIn(d time.Duration) float64 { return float64(d) * r.pace }

// timeFor is how long a bucket takes to gain tokens, rounded up.
func (r *Rule) timeFor(tokens float64) time.Duration {
	return time.Duration(math.Ceil(max(0, min(tokens*r.interval, float64(maxRefill)))))
}
