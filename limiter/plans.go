package limiter

import (
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A client can change plan at any time, and change back. An instance that already
// has its bucket would not carry again, and so would miss what it spent on the other
// plan elsewhere. The instance that finds such spending therefore tells the fleet.

const (
	// maxPlanRates bounds the rates that a limit remembers for each plan.
	maxPlanRates = 3
	// planIdle is how long a full bucket goes unused before it is carried to again. A client
	// that leaves a full bucket has nothing to carry, so no instance announces its change.
	planIdle = time.Second
)

// plans lists the rates and quotas that the rules of one Name have had in this process.
type plans struct {
	mu    sync.Mutex
	rules []*Rule // oldest first
	// several says that they are of more than one series.
	several atomic.Bool
	// quotas holds a rule for each Period that a plan's quota counts by.
	quotas [Month + 1]atomic.Pointer[Rule]
}

func (p *plans) add(r *Rule) {
	p.mu.Lock()
	defer p.mu.Unlock()
	samePlan := func(other *Rule) bool { return other.limit.Series == r.limit.Series }
	p.rules = slices.DeleteFunc(p.rules, func(other *Rule) bool { return samePlan(other) && other.idHash == r.idHash })
	p.rules = append(p.rules, r)
	count := 0
	for _, other := range p.rules {
		if samePlan(other) {
			count++
		}
	}
	if count < len(p.rules) {
		p.several.Store(true)
	}
	if count > maxPlanRates {
		oldest := slices.IndexFunc(p.rules, samePlan)
		p.rules = slices.Delete(p.rules, oldest, oldest+1)
	}
}

func (r *Rule) hasOtherPlans() bool { return r.plans != nil && r.plans.several.Load() }

// otherPlans returns each rate that the limit's other plans have or lately had.
func (r *Rule) otherPlans() (rates []earlierRate) {
	if !r.hasOtherPlans() {
		return nil
	}
	r.plans.mu.Lock()
	defer r.plans.mu.Unlock()
	for _, other := range r.plans.rules {
		listed := slices.ContainsFunc(rates, func(e earlierRate) bool { return e.rule.idHash == other.idHash })
		if other.limit.Series != r.limit.Series && !listed {
			rates = append(rates, earlierRate{rule: other, endedAt: r.limiter.now(), otherPlan: true})
		}
	}
	return rates
}

// countInOtherPeriods adds tokens, which may be negative, to key's use of the quotas of
// plans with another period. A month's count alone could not tell what was used today.
func (r *Rule) countInOtherPeriods(ctx context.Context, key string, tokens int, now time.Duration) {
	if r.plans == nil {
		return
	}
	for period := Day; period <= Month; period++ {
		other := r.plans.quotas[period].Load()
		if other != nil && period != r.limit.Quota.Per && other.limit.Series != r.limit.Series {
			other.counterOf(key, now).settle(ctx, 0, 0, tokens)
		}
	}
}

// planChanges counts the announced changes of plan. Clients share its counters, which costs only a needless read.
type planChanges [1024]atomic.Uint32

func (l *Limiter) planChangesOf(suffix string) *atomic.Uint32 {
	return &l.planChanges[maphash.String(l.keySeed, suffix)%uint64(len(l.planChanges))]
}

// planEpoch changes whenever the client may have spent on another plan.
func (l *Limiter) planEpoch(suffix string) uint16 {
	return uint16(l.link.Epoch()) + uint16(l.planChangesOf(suffix).Load()) //nolint:gosec // only compared for equality
}

// carryDue reports whether the key may have spending at other rates that its bucket in Redis lacks.
func (b *bucket) carryDue() bool {
	r := b.rule
	if b.mustCarry || !r.hasOtherPlans() {
		return b.mustCarry
	}
	idle := b.level >= r.burst && b.at-b.calls.last > planIdle
	return idle || b.carriedAsOf != r.limiter.planEpoch(suffixOf(b.redisKey))
}
