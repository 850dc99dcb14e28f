// Package charge applies a route's limits to a request. It turns away blocked
// clients, takes the limits' tokens, gives them back if one limit refuses,
// settles the real cost afterwards, and writes the RateLimit fields.
//
// In those fields a limit with no name goes by its kind of key: "ip", "header", "header-2" or
// "custom". One that refuses comes first, and those that were not asked are left out. w is whole
// seconds, so 5/500ms is q=10;w=1, and a monthly quota has no w.
//
// A real cost is rounded up, and a debt lasts 366 days at most. A request that got only "system
// busy" is not charged to a quota. Routes in shadow are counted apart from enforced ones.
package charge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/snowshed/snowshed/gateway/internal/client"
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

// Config describes one limit. It has one of Rate, Quota and Concurrency.
type Config struct {
	// ID names the limit in controls, events and the status. Limits of one ID and Set share their buckets.
	ID  string
	Set Set
	// Label names it in the RateLimit fields.
	Label string
	Key   client.Selector

	Rate        limiter.Rate
	Burst       int
	Quota       limiter.Quota
	Location    *time.Location
	Concurrency int
	Plans       map[string]client.Allowance

	// Cost is what a request reserves; 0 is one token. CostFrom names where the real cost is, if anywhere.
	Cost     int
	CostFrom client.Selector
	// Count lists the statuses that are charged, as "401" or "4xx". Empty is all.
	Count []string

	Wait     time.Duration
	Ban      time.Duration
	OnOutage limiter.Outage
}

// Limit is a Config made ready to run. It is safe for concurrent use.
type Limit struct {
	Config
	limiter *limiter.Limiter

	base  *tier
	plans map[string]*tier
	// others holds the tiers that an operator or a caller's identity has asked for.
	others *xsync.Map[tierKey, *tier]
}

// Overrides are an operator's changes to limits, by ID. Nil has none.
type Overrides struct {
	Rates map[string]limiter.Rate
	Shut  map[string]bool
}

// New returns a limit whose buckets are in buckets.
func New(buckets *limiter.Limiter, cfg Config) (l *Limit, err error) {
	l = &Limit{Config: cfg, limiter: buckets, plans: map[string]*tier{}, others: xsync.NewMap[tierKey, *tier]()}
	l.base, err = l.newTier("", client.Allowance{Rate: cfg.Rate, Burst: cfg.Burst, Quota: cfg.Quota, Concurrency: cfg.Concurrency})
	if err != nil {
		return nil, err
	}
	for plan, allowance := range cfg.Plans {
		l.plans[plan], err = l.newTier(plan, l.withBurst(allowance))
		if err != nil {
			return nil, fmt.Errorf("plan %q: %w", plan, err)
		}
	}
	return l, nil
}

// Sort puts limits in the order in which to ask them. Nobody then waits for one
// limit only to be refused by another, and of two that both refuse, a ban or
// else the slower gives the Retry-After.
func Sort(limits []*Limit) {
	slices.SortStableFunc(limits, func(a, b *Limit) int {
		return cmp.Or(cmp.Compare(min(a.Wait, 1), min(b.Wait, 1)), cmp.Compare(min(b.Ban, 1), min(a.Ban, 1)), cmp.Compare(a.pace(), b.pace()))
	})
}

// pace is roughly how many requests a second the limit admits in the long run.
func (l *Limit) pace() float64 {
	switch {
	case l.Concurrency > 0:
		return math.Inf(1)
	case l.Quota.Count > 0:
		return 0
	}
	return PerSecond(l.Rate) / float64(l.reserved())
}

// ScaleBurst returns the same share of to's count as burst is of from's.
func ScaleBurst(burst int, from, to limiter.Rate) int {
	return int(math.Ceil(float64(burst) * float64(to.Count) / float64(from.Count)))
}

// PerSecond returns r as tokens a second.
func PerSecond(r limiter.Rate) float64 { return float64(r.Count) / r.Per.Seconds() }

// NeedsIdentity reports whether the limit must stand behind authentication.
func (l *Limit) NeedsIdentity() bool {
	return l.Key.Kind == "identity" || l.Key.Kind == "visitor" || l.Key.Kind == "custom" || len(l.plans) > 0
}

// Settles reports whether the limit must hear how a request ended.
func (l *Limit) Settles() bool {
	return l.Cost > 0 || l.CostFrom.Kind != "" || len(l.Count) > 0 || l.Rate.Count == 0
}

func (l *Limit) reserved() int { return max(1, l.Cost) }

// CheckOverride returns why the limit cannot have the rate, if it cannot.
func (l *Limit) CheckOverride(rate limiter.Rate) error {
	if l.Rate.Count == 0 {
		return fmt.Errorf("the limit %q has no rate to replace", l.ID)
	}
	_, err := l.newTier("", l.overriddenBy(rate))
	return err
}

// Rule returns the limit's rule at an operator's rate, or at its own if that is zero.
func (l *Limit) Rule(override limiter.Rate) (rule *limiter.Rule, burst int) {
	t := l.tierFor(client.Identity{}, override)
	return t.Rule, t.Burst
}

// Spend takes one token for a value of the limit's key, without waiting.
func (l *Limit) Spend(ctx context.Context, value string, o *Overrides) (limiter.Decision, error) {
	who := client.IdentityOf(ctx)
	switch t, open := l.tierUnder(who, o); {
	case l.Concurrency > 0:
		return limiter.Decision{}, errors.New("a limit on concurrency has no tokens to spend")
	case who.Exempt:
		return limiter.Decision{Allowed: true}, nil
	case !open:
		return shut, nil
	default:
		return t.Allow(ctx, l.Key.KeyOf(value)), nil
	}
}

// shut is the answer of a limit that an operator has shut.
var shut = limiter.Decision{RetryAfter: time.Second, Reset: time.Second}

// keysOf returns the keys that an operator may mean by a value. An address also stands for requests that lack the value.
func (l *Limit) keysOf(value string) []string {
	keys := []string{l.Key.KeyOf(value)}
	if address, ok := client.AddressKey(value); ok && client.IsValueKey(keys[0]) {
		keys = append(keys, address)
	}
	return keys
}

// Usage reads the standing of a value of the limit's key, at the rate of ctx's identity.
func (l *Limit) Usage(ctx context.Context, value string, o *Overrides) (most limiter.Usage) {
	t, _ := l.tierUnder(client.IdentityOf(ctx), o)
	for _, key := range l.keysOf(value) {
		if u := t.Usage(ctx, key); cmp.Or(cmp.Compare(u.Banned, most.Banned), cmp.Compare(u.Used, most.Used)) >= 0 {
			most = u
		}
	}
	return most
}

// Reset starts a value of the limit's key afresh, whichever plan it is on.
func (l *Limit) Reset(ctx context.Context, value string, o *Overrides) error {
	own, _ := l.tierUnder(client.IdentityOf(ctx), o)
	tiers := map[*tier]bool{l.base: true, own: true}
	for plan, t := range l.plans {
		overridden, _ := l.tierUnder(client.Identity{Plan: plan}, o)
		tiers[t], tiers[overridden] = true, true
	}
	for t := range tiers {
		for _, key := range l.keysOf(value) {
			if err := t.Reset(ctx, key); err != nil {
				return err
			}
		}
	}
	return nil
}
