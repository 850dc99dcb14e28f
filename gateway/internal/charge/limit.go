// Package charge applies a route's limits to a request: it takes their tokens,
// gives them back if one limit refuses, and writes the RateLimit fields.
package charge

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/limiter"
)

// Set is a set of buckets. Its value ends their names.
type Set string

const (
	// Real are the buckets whose refusals clients get.
	Real Set = ""
	// Trial are buckets for routes that refuse nothing, so that they do not use up the real ones.
	Trial Set = "#shadow"
)

// Config describes one limit.
type Config struct {
	// ID names the limit in controls, events and the status. Limits of one ID and Set share their buckets.
	ID  string
	Set Set
	// Label names it in the RateLimit fields.
	Label    string
	Key      client.Selector
	Rate     limiter.Rate
	Burst    int
	Plans    map[string]limiter.Rate
	Wait     time.Duration
	OnOutage limiter.Outage
}

// Limit is a Config made ready to run. It is safe for concurrent use.
type Limit struct {
	Config
	quotedLabel string
	limiter     *limiter.Limiter

	base     *tier
	plans    map[string]*tier
	override atomic.Pointer[tier] // the last one that an operator asked for
}

// tier is a limit at one rate.
type tier struct {
	*limiter.Rule
	rate   limiter.Rate
	burst  int
	policy []string // RateLimit-Policy
}

// Overrides are an operator's changes to limits, by ID. Nil has none.
type Overrides struct {
	Rates map[string]limiter.Rate
	Shut  map[string]bool
}

// New returns a limit whose buckets are in buckets.
func New(buckets *limiter.Limiter, cfg Config) (l *Limit, err error) {
	l = &Limit{Config: cfg, quotedLabel: strconv.Quote(cfg.Label), limiter: buckets, plans: map[string]*tier{}}
	if l.base, err = l.at(cfg.Rate, cfg.Burst); err != nil {
		return nil, err
	}
	for plan, rate := range cfg.Plans {
		if l.plans[plan], err = l.at(rate, ScaleBurst(cfg.Burst, cfg.Rate, rate)); err != nil {
			return nil, fmt.Errorf("plan %q: %w", plan, err)
		}
	}
	return l, nil
}

// Sort puts limits in the order in which to ask them. Nobody then waits for
// one limit only to be refused by another, and of two that both refuse, the
// slower gives the Retry-After.
func Sort(limits []*Limit) {
	slices.SortStableFunc(limits, func(a, b *Limit) int {
		return cmp.Or(cmp.Compare(min(a.Wait, 1), min(b.Wait, 1)), cmp.Compare(PerSecond(a.Rate), PerSecond(b.Rate)))
	})
}

// ScaleBurst returns the same share of to's count as burst is of from's.
func ScaleBurst(burst int, from, to limiter.Rate) int {
	return int(math.Ceil(float64(burst) * float64(to.Count) / float64(from.Count)))
}

// PerSecond returns r as tokens a second.
func PerSecond(r limiter.Rate) float64 { return float64(r.Count) / r.Per.Seconds() }

// NeedsIdentity reports whether the limit must stand behind authentication.
func (l *Limit) NeedsIdentity() bool {
	return l.Key.Kind == "identity" || l.Key.Kind == "custom" || len(l.plans) > 0
}

// CheckOverride returns why the limit cannot have the rate, if it cannot.
func (l *Limit) CheckOverride(rate limiter.Rate) error {
	_, err := l.overriddenBy(rate)
	return err
}

// Rule returns the limit's rule at an operator's rate, or at its own if that is zero.
func (l *Limit) Rule(override limiter.Rate) (rule *limiter.Rule, burst int) {
	t := l.tierFor("", override)
	return t.Rule, t.burst
}

// Spend takes one token for a value of the limit's key, without waiting.
func (l *Limit) Spend(ctx context.Context, value string, o *Overrides) limiter.Decision {
	t, open := l.tierUnder(ctx, o)
	if !open {
		return shut
	}
	return t.Allow(ctx, l.Key.KeyOf(value))
}

// shut is the answer of a limit that an operator has shut.
var shut = limiter.Decision{RetryAfter: time.Second, Reset: time.Second}

// tierUnder returns the tier for ctx's identity, and whether the limit admits anybody.
func (l *Limit) tierUnder(ctx context.Context, o *Overrides) (t *tier, open bool) {
	plan := ""
	if len(l.plans) > 0 {
		plan = client.IdentityOf(ctx).Plan
	}
	if o == nil {
		return l.tierFor(plan, limiter.Rate{}), true
	}
	return l.tierFor(plan, o.Rates[l.ID]), !o.Shut[l.ID]
}

// tierFor picks the rate: an operator's, the plan's, or the limit's own.
func (l *Limit) tierFor(plan string, override limiter.Rate) *tier {
	if override.Count > 0 {
		if t := l.override.Load(); t != nil && t.rate == override {
			return t
		}
		if t, err := l.overriddenBy(override); err == nil {
			l.override.Store(t)
			return t
		}
	}
	return cmp.Or(l.plans[plan], l.base)
}

func (l *Limit) overriddenBy(rate limiter.Rate) (*tier, error) {
	burst := ScaleBurst(l.Burst, l.Rate, rate)
	if PerSecond(rate) <= PerSecond(l.Rate) { // 6000/m must not give more at once than 500/s
		burst = min(burst, l.Burst)
	}
	return l.at(rate, burst)
}

func (l *Limit) at(rate limiter.Rate, burst int) (*tier, error) {
	rule, err := l.limiter.Rule(limiter.Limit{
		Name: l.ID + string(l.Set), Rate: rate, Burst: burst, Wait: l.Wait, OnOutage: l.OnOutage, Global: l.Key.Kind == "global",
	})
	// The field's window is whole seconds.
	window := httpx.WholeSeconds(rate.Per)
	quota := max(int64(math.Round(PerSecond(rate)*float64(window))), 1)
	return &tier{Rule: rule, rate: rate, burst: burst, policy: []string{fmt.Sprintf("%s;q=%d;w=%d", l.quotedLabel, quota, window)}}, err
}
