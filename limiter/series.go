package limiter

import (
	"context"
	_ "embed"
	"hash/maphash"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redislua"
)

// What a client has spent stays spent when its rate changes, whether by a reload, an
// operator or a new plan. carry.go moves the spending. This file knows where to look
// for it: at which other rates a client may have spent.
//
// A series is one plan of a limit through its changes of rate. Redis lists its recent
// rates, so they outlast a restart. The rates of the limit's other plans are known from
// the rules that this process has made. A client with a rate of its own has a list of its own.

const (
	maxFamilies = 1 << 16
	// maxEarlierRates bounds a list in Redis, and maxPlanRates the rules that a plan remembers.
	maxEarlierRates, maxPlanRates = 4, 3
	// historyFor is how long an instance trusts its copy of a series' list.
	historyFor = time.Minute
	// listLife is how long Redis keeps a list, beyond the time that its buckets take to fill.
	listLife = 7 * day
)

var (
	//go:embed series.lua
	seriesSource string
	seriesScript = redisio.NewScript(redislua.Clock + seriesSource)
)

// family is what the rules of one Name have in common, whatever their rates and plans.
type family struct {
	familyKey
	longestWait atomic.Int64
	// asked counts the tokens asked of a global rate since the last report of traffic.
	asked   atomic.Int64
	outlook atomic.Pointer[outlook]
	// hasPlans says that a client can move between plans.
	hasPlans atomic.Bool
	// quotas holds a rule for each Period that a plan's quota counts by.
	quotas [Month + 1]atomic.Pointer[Rule]

	mu    sync.Mutex // guards plans and their fields
	plans map[string]*plan
}

type familyKey struct {
	name   string
	global bool
}

// plan is the rates of one Series.
type plan struct {
	rules     []*Rule // the latest that were made, oldest first
	current   string  // the id of the one last used
	changedAt time.Duration
	// history is the list in Redis, as read for one rule at one time.
	history      []otherRate
	historyOf    string
	historyAt    time.Duration
	historyEpoch uint64
}

// otherRate is a rate at which a client may have spent before.
type otherRate struct {
	rule    *Rule
	endedAt time.Duration
	// otherPlan says that the rate has not ended, but is that of another plan.
	otherPlan bool
}

// familyOf forgets all families when it has too many. A program that makes
// up names without end only makes its older rules keep theirs apart.
func (l *Limiter) familyOf(limit Limit) *family {
	l.familiesMu.Lock()
	defer l.familiesMu.Unlock()
	if len(l.families) >= maxFamilies {
		clear(l.families)
	}
	key := familyKey{limit.Name, limit.Global}
	if l.families[key] == nil {
		l.families[key] = &family{familyKey: key, plans: map[string]*plan{}}
		l.families[key].outlook.Store(new(outlook))
	}
	return l.families[key]
}

// add links a new rule with those that a key's spending follows it to.
func (f *family) add(r *Rule) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.longestWait.Store(max(f.longestWait.Load(), int64(r.limit.Wait)))
	switch series := r.limit.Series; {
	case series == "":
	case r.limit.Quota.Count > 0 && !f.global:
		f.quotas[r.limit.Quota.Per].Store(r)
	case r.limit.Rate.Count > 0:
		if f.plans[series] == nil {
			f.plans[series] = new(plan)
		}
		r.plan = f.plans[series]
		if !f.global { // whose plans each have one bucket
			series = ""
			f.hasPlans.Store(len(f.plans) > 1)
		}
		r.tableHash = maphash.Comparable(r.limiter.ruleSeed, [2]string{f.name, series})
		rules := append(slices.DeleteFunc(r.plan.rules, func(old *Rule) bool { return old.id == r.id }), r)
		r.plan.rules = rules[max(0, len(rules)-maxPlanRates):]
	}
}

// noteUse makes r the current rate of its plan, and returns for how long it has been.
func (r *Rule) noteUse(now time.Duration) time.Duration {
	if r.plan == nil || r.usual != nil {
		return 0
	}
	r.family.mu.Lock()
	defer r.family.mu.Unlock()
	if r.plan.current != r.id {
		r.plan.current, r.plan.changedAt = r.id, now
	}
	return now - r.plan.changedAt
}

// otherRates returns the rates whose buckets may still hold something of a client's.
func (r *Rule) otherRates(ctx context.Context, suffix string) (rates []otherRate, err error) {
	if r.usual != nil {
		rates, err = r.listRates(ctx, ":"+suffix, r.rateText(), r.usual.rateText())
	} else {
		rates, err = r.history(ctx)
	}
	return slices.DeleteFunc(slices.Concat(rates, r.otherPlans()), func(other otherRate) bool {
		const refills = 8 // long enough for most debts too
		return other.rule.id == r.id || (r.limiter.now()-other.endedAt-historyFor)/refills > other.rule.timeFor(other.rule.burst)
	}), err
}

// otherPlans returns each rate that the limit's other plans have or lately had.
func (r *Rule) otherPlans() (rates []otherRate) {
	if r.plan == nil || !r.family.hasPlans.Load() {
		return nil
	}
	r.family.mu.Lock()
	defer r.family.mu.Unlock()
	for _, p := range r.family.plans {
		for _, other := range p.rules {
			if p != r.plan && !slices.ContainsFunc(rates, func(listed otherRate) bool { return listed.rule.id == other.id }) {
				rates = append(rates, otherRate{rule: other, endedAt: r.limiter.now(), otherPlan: true})
			}
		}
	}
	return rates
}

// history returns the series' list, mostly from memory.
func (r *Rule) history(ctx context.Context) ([]otherRate, error) {
	p, now, epoch := r.plan, r.limiter.now(), r.limiter.link.Epoch()
	r.family.mu.Lock()
	rates, known := p.history, p.historyOf == r.id && p.historyEpoch == epoch && now-p.historyAt <= historyFor
	r.family.mu.Unlock()
	if known {
		return rates, nil
	}
	rates, err := r.listRates(ctx, "", r.rateText(), "")
	if err == nil {
		r.family.mu.Lock()
		p.history, p.historyOf, p.historyAt, p.historyEpoch = rates, r.id, now, epoch
		r.family.mu.Unlock()
	}
	return rates, err
}

// listRates runs series.lua on the series' list, or with an ending, on a client's. A list on a dead shard counts as empty.
func (r *Rule) listRates(ctx context.Context, ending, current, first string) (rates []otherRate, err error) {
	l := r.limiter
	if r.limit.Global {
		ending = ":global" + ending
	}
	list := l.link.Key(keyspace + "rates:" + url.QueryEscape(r.limit.Name) + ":" + url.QueryEscape(r.limit.Series) + ending)
	if !l.link.Healthy(list) {
		return nil, nil
	}
	call := seriesScript.Command([]string{list}, current, first, (r.timeFor(r.burst) + listLife).Milliseconds(), maxEarlierRates)
	call.Exempt = r.usual == nil
	reply, err := l.link.Do(ctx, call).StringSlice()
	for i := 1; i < len(reply); i += 2 {
		rateText, burstText, _ := strings.Cut(reply[i-1], ":")
		rate, _ := ParseRate(rateText)
		burst, _ := strconv.Atoi(burstText)
		age, _ := strconv.ParseInt(reply[i], 10, 64)
		if old, err := r.At(rate, burst); err == nil {
			rates = append(rates, otherRate{rule: old, endedAt: l.now() - time.Duration(age)*time.Millisecond})
		}
	}
	return rates, err
}

// countInOtherPeriods adds tokens, which may be negative, to key's use of the quotas of
// plans with another period. A month's count alone could not tell what was used today.
func (r *Rule) countInOtherPeriods(ctx context.Context, key string, tokens int) {
	if r.limit.Quota.Count == 0 || r.limit.Series == "" {
		return
	}
	for period := Day; period <= Month; period++ {
		other := r.family.quotas[period].Load()
		if other != nil && period != r.limit.Quota.Per && other.limit.Series != r.limit.Series {
			other.adjust(ctx, key, 0, tokens)
		}
	}
}
