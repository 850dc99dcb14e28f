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

// What a client has spent stays spent when its rate changes, whether by a reload,
// an operator or a new plan. That takes work, because a bucket in Redis stores the
// time at which it is full, which means something only at one rate. Each rate has
// its own Redis key, and a client's bucket at a new rate would start full.
//
// So before an instance first uses a bucket, it carries the spending over. It reads
// the client's buckets at the other rates, and raises the new one to the most that
// any of them lacks. With 5 spent of 5/min, a bucket of 20/min starts with 15
// tokens. With 20 spent of 20/min, a bucket of 5/min starts empty, and no lower.
// Redis notes what was carried, so that the next instance does not empty it again.
//
// The other rates come from two places. A series is one plan of a limit through its
// changes of rate, and Redis lists its recent ones, so they outlast a restart. The
// rates of the limit's other plans are known from the config: see plans.go.
//
// In memory a client has one bucket for all rates. successor replaces it, which is
// all that is needed without Redis.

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

// series is one plan of a limit, through its changes of rate.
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

// earlierRate is a rate at which a client may have spent before.
type earlierRate struct {
	rule    *Rule
	endedAt time.Duration
	// otherPlan says that the rate has not ended, but is that of another plan.
	otherPlan bool
}

// spending is a bucket's level at one instant.
type spending struct {
	rule  *Rule
	level float64
	at    time.Duration
}

func (s spending) spent() float64 { return s.rule.burst - s.level }

func (s spending) refilled(now time.Duration) spending {
	return spending{s.rule, min(s.rule.burst, s.level+s.rule.tokensIn(now-s.at)), now}
}

func (r *Rule) seriesName() string {
	name := url.QueryEscape(r.limit.Name) + ":" + url.QueryEscape(r.limit.Series)
	if r.limit.Global {
		name += ":global"
	}
	return name
}

// noteUse records when r became the current rate of its series.
func (r *Rule) noteUse(now time.Duration) {
	if s := r.series; s != nil && r.usual == nil && s.current.Load() != r.idHash {
		s.changedAt.Store(int64(now))
		s.current.Store(r.idHash)
	}
}

// carried is how many tokens of r's bucket are spent, for a key whose bucket at
// an old rate has the given level. since is the time since the rate changed.
// A smaller bucket is emptied and no more, but a real debt stays one. A faster
// rate is credited with what it would have refilled since the change.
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
	if r.usual == nil && b.rule.usual == nil && r.series == b.rule.series {
		since = now - time.Duration(r.series.changedAt.Load())
	}
	level := min(b.rule.burst, b.level+float64(b.spare()))
	if b.shareCost > 1 {
		level = max(level, -b.debt())
	}
	most := spending{b.rule, level, now}
	spent := r.carried(b.rule, level, since)
	if a := b.account; a != nil && a.earlier != nil {
		if before := a.earlier.refilled(now); before.spent() > most.spent() {
			most, spent = before, max(spent, r.carried(before.rule, before.level, since))
		}
	}

	next := newBucket(r, key, now)
	next.shareCost, next.demand, next.calls.answeredAt = b.shareCost, b.demand, b.calls.answeredAt
	next.spread, next.wasOverLimit = b.spread, b.wasOverLimit
	next.demand.contendedUntil = min(b.demand.contendedUntil, now+leaseLife)
	if a := b.account; a != nil {
		counted := min(spent, b.rule.tokensIn(max(0, a.countedUntil-now)))
		next.account = &account{reserving: a.reserving, reserved: a.reserved, refundable: a.refundable, decay: a.decay, countedUntil: now + r.timeFor(counted)}
	}
	if most.spent() > r.burst {
		next.openAccount().earlier = &most
	}
	next.level -= spent
	if next.level < 0 {
		next.openAccount().debtEnds = now + r.timeFor(-next.level)
	}
	return next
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
			listed, err := r.listRates(ctx, l.link.Key(keyspace+"rates:"+r.seriesName()), r.rateText(), "")
			if err != nil {
				return nil, err
			}
			h.earlier = listed
			r.series.history.Store(h)
		}
		earlier = slices.Clone(h.earlier)
	}
	earlier = append(earlier, r.otherPlans()...)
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
			rates = append(rates, earlierRate{rule: r.at(rate, burst), endedAt: l.now() - time.Duration(age)*time.Millisecond})
		}
	}
	return rates, nil
}
