package limiter

import (
	"context"
	_ "embed"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/redislua"
	"github.com/snowshed/snowshed/redislink"
)

// A bucket's Redis key holds its rate, so a new rate means a new bucket. This
// file carries what a key had spent over to it: from the old mirror, and from
// the old buckets in Redis, which a list of each series' recent rates names.

const (
	maxEarlierRates = 4
	// historyFor is how long an instance trusts its copy of a series' list.
	historyFor = time.Minute
	// listLife is how long Redis keeps a list, beyond the time that its buckets take to fill.
	listLife = 7 * day
)

var (
	//go:embed series.lua
	seriesSource string
	seriesScript = redislink.NewScript(redislua.Clock + seriesSource)
)

// series is one limit through its changes of rate.
type series struct {
	current   atomic.Uint64 // the idHash of the rule last used
	changedAt atomic.Int64
	history   atomic.Pointer[history]
}

// history is a series' list, as read for one of its rules.
type history struct {
	idHash  uint64
	readAt  time.Duration
	epoch   uint64
	earlier []earlierRate
}

type earlierRate struct {
	rule    *Rule
	endedAt time.Duration
}

// spending is a bucket's level at one instant.
type spending struct {
	rule  *Rule
	level float64
	at    time.Duration
}

func (r *Rule) seriesName() string {
	name := url.QueryEscape(r.limit.Name) + ":" + url.QueryEscape(r.limit.Series)
	if r.limit.Global {
		name += ":global"
	}
	return name
}

func (r *Rule) noteUse(now time.Duration) {
	if s := r.series; s != nil && r.usual == nil && s.current.Load() != r.idHash {
		s.changedAt.Store(int64(now))
		s.current.Store(r.idHash)
	}
}

// carried is how many tokens of r's bucket are spent, for a key whose bucket at
// an old rate has the given level. since is the time since the rate changed.
// A smaller bucket is emptied and no more, but a real debt stays one.
func (r *Rule) carried(old *Rule, level float64, since time.Duration) float64 {
	debt := max(0, -level-old.tokensIn(old.slack()))
	spent := min(old.burst-max(0, level), r.burst) + min(debt, r.tokensIn(maxDebt))
	return max(0, spent-max(0, r.pace-old.pace)*float64(since))
}

// successor takes the lock, and returns the key's bucket at r's rate. b still
// serves its line and returns its lease.
func (b *bucket) successor(r *Rule, key string, now time.Duration) *bucket {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance(now)
	var since time.Duration
	if r.usual == nil && b.rule.usual == nil {
		since = now - time.Duration(r.series.changedAt.Load())
	}
	level := min(b.rule.burst, b.level+float64(b.spare()))
	if b.shareCost > 1 {
		level = max(level, -b.debt())
	}
	spent := r.carried(b.rule, level, since)

	next := newBucket(r, key, now)
	next.shareCost, next.demand, next.calls.answeredAt = b.shareCost, b.demand, b.calls.answeredAt
	next.spread, next.wasOverLimit, next.askedUntil = b.spread, b.wasOverLimit, now+r.timeFor(spent)
	next.demand.contendedUntil = min(b.demand.contendedUntil, now+leaseLife)
	if a := b.account; a != nil {
		if e := a.earlier; e != nil && e.rule.idHash == r.idHash {
			spent = max(spent, r.burst-e.level-r.tokensIn(now-e.at))
		}
		counted := min(spent, b.rule.tokensIn(max(0, a.countedUntil-now)))
		next.account = &account{reserving: a.reserving, reserved: a.reserved, refundable: a.refundable, decay: a.decay, countedUntil: now + r.timeFor(counted)}
	}
	if b.rule.burst-level > r.burst {
		next.openAccount().earlier = &spending{b.rule, level, now}
	}
	if next.level -= spent; next.level < 0 {
		next.openAccount().debtEnds = now + r.timeFor(-next.level)
	}
	return next
}

// carry writes to the bucket in Redis what its key had spent at earlier rates.
func (b *bucket) carry(ctx context.Context) bool {
	r, suffix := b.rule, suffixOf(b.redisKey)
	level := r.burst
	ok := b.run(func() error {
		earlier, err := r.earlierRates(ctx, suffix)
		if err != nil || len(earlier) == 0 {
			return err
		}
		spent, since, err := r.spentEarlier(ctx, earlier, suffix)
		if err != nil || spent < crumb {
			return err
		}
		got, err := r.standing(r.limiter.link.Do(ctx, r.adjustment(b.redisKey, "restore", r.seconds(spent), 0, (since+leaseSpan).Seconds(), false)))
		level = got.level
		return err
	})
	if ok {
		b.mustCarry, b.level = false, min(b.level, level)
	}
	return ok
}

// spentEarlier returns the most that a key had spent at any of the rates, and how long ago that rate ended.
func (r *Rule) spentEarlier(ctx context.Context, earlier []earlierRate, suffix string) (spent float64, since time.Duration, err error) {
	reads := make([]redislink.Command, len(earlier))
	for i, e := range earlier {
		reads[i] = e.rule.adjustment(e.rule.keyEnding(suffix), "read")
	}
	for i, reply := range r.limiter.link.DoAll(ctx, reads...) {
		old, age := earlier[i].rule, r.limiter.now()-earlier[i].endedAt
		got, err := old.standing(reply)
		if err != nil {
			if !r.limiter.link.Healthy(reads[i].Key) {
				continue // a dead shard must not keep the key from a live one
			}
			return 0, 0, err
		}
		if got.debt == 0 {
			got.level = max(0, got.level)
		}
		if tokens := r.carried(old, got.level, age); tokens > spent {
			spent, since = tokens, age
		}
	}
	return spent, since, nil
}

// earlierRates returns the rates whose buckets may still hold something of a key's.
func (r *Rule) earlierRates(ctx context.Context, suffix string) ([]earlierRate, error) {
	l := r.limiter
	var earlier []earlierRate
	if r.usual != nil {
		var err error
		if earlier, err = r.listRates(ctx, r.ownList(suffix), r.rateText(), r.usual.rateText()); err != nil {
			return nil, err
		}
	} else {
		h := r.series.history.Load()
		if h == nil || h.idHash != r.idHash || h.epoch != l.link.Epoch() || l.now()-h.readAt > historyFor {
			h = &history{idHash: r.idHash, readAt: l.now(), epoch: l.link.Epoch()}
			var err error
			if h.earlier, err = r.listRates(ctx, l.link.Key(keyspace+"rates:"+r.seriesName()), r.rateText(), ""); err != nil {
				return nil, err
			}
			r.series.history.Store(h)
		}
		earlier = slices.Clone(h.earlier)
	}
	return slices.DeleteFunc(earlier, func(e earlierRate) bool {
		const refills = 8 // long enough for most debts too
		return e.rule.idHash == r.idHash || (l.now()-e.endedAt-historyFor)/refills > e.rule.timeFor(e.rule.burst)
	}), nil
}

// ownList is the Redis key of the rates that one key has had of its own.
func (r *Rule) ownList(suffix string) string {
	return r.limiter.link.Key(keyspace + "rates:" + r.seriesName() + ":" + suffix)
}

func (r *Rule) rateText() string { return r.limit.Rate.String() + ":" + strconv.Itoa(r.limit.Burst) }

// listRates runs series.lua. A list on a dead shard counts as empty.
func (r *Rule) listRates(ctx context.Context, list, current, first string) ([]earlierRate, error) {
	l := r.limiter
	if !l.link.Healthy(list) {
		return nil, nil
	}
	call := seriesScript.Command([]string{list}, current, first, (r.timeFor(r.burst) + listLife).Milliseconds(), maxEarlierRates)
	call.Exempt = r.usual == nil
	reply, err := l.link.Do(ctx, call).StringSlice()
	if err != nil {
		return nil, err
	}
	var rates []earlierRate
	for i := 1; i < len(reply); i += 2 {
		rateText, burstText, _ := strings.Cut(reply[i-1], ":")
		rate, _ := ParseRate(rateText)
		burst, _ := strconv.Atoi(burstText)
		age, _ := strconv.ParseInt(reply[i], 10, 64)
		if burst > 0 && (Limit{Rate: rate, Burst: burst}).Validate() == nil {
			rates = append(rates, earlierRate{r.at(rate, burst), l.now() - time.Duration(age)*time.Millisecond})
		}
	}
	return rates, nil
}
