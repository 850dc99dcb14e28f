package charge

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/limiter"
)

// maxTiers bounds the tiers that a limit keeps ready. Making one again takes about a microsecond.
const maxTiers = 1024

// tier is a limit at one allowance.
type tier struct {
	*limiter.Rule
	client.Allowance
	plan string
	// label, terms and policy are its name, its parameters and both together, in RateLimit-Policy.
	label, terms string
	policy       []string
}

type tierKey struct {
	from *tier
	own  bool
	client.Allowance
}

// sharedKey reports whether callers on different plans can have one value of the key.
func (l *Limit) sharedKey() bool { return l.Key.Kind == "global" || l.Key.Kind == "ip" }

// tierUnder returns the tier for an identity, and whether the limit admits anybody.
func (l *Limit) tierUnder(who client.Identity, o *Overrides) (t *tier, open bool) {
	if o == nil {
		return l.tierFor(who, limiter.Rate{}), true
	}
	return l.tierFor(who, o.Rates[l.ID]), !o.Shut[l.ID]
}

// tierFor picks the allowance: an operator's, the caller's own, the plan's, or
// the limit's. One that the limit cannot have is passed over.
func (l *Limit) tierFor(who client.Identity, override limiter.Rate) *tier {
	usual := l.base
	if who.Plan != "" {
		usual = cmp.Or(l.plans[who.Plan], l.base)
	}
	key := tierKey{from: usual}
	if who.Limits != nil && !l.sharedKey() {
		key.Allowance, key.own = (*who.Limits)[l.ID]
	}
	switch {
	case override.Count > 0 && l.Rate.Count > 0:
		key.Allowance = l.overriddenBy(override)
		if l.sharedKey() {
			key.from = l.base
		}
	case !key.own:
		return usual
	}
	if t, ok := l.others.Load(key); ok {
		return t
	}
	t, err := l.otherTier(key)
	if err != nil {
		t = usual
	}
	if l.others.Size() >= maxTiers {
		l.others.Clear()
	}
	l.others.Store(key, t)
	return t
}

func (l *Limit) otherTier(key tierKey) (*tier, error) {
	a := l.withBurst(key.Allowance)
	if a.Rate.Count > 0 {
		a.Burst = max(a.Burst, l.Cost)
	}
	switch {
	case (a.Rate.Count > 0) != (l.Rate.Count > 0) || (a.Concurrency > 0) != (l.Concurrency > 0):
		return nil, errors.New("it is of another kind than the limit")
	case !key.own || a.Rate.Count == 0:
		return l.newTier(key.from.plan, a)
	}
	rule, err := key.from.At(a.Rate, a.Burst)
	return l.describe(&tier{Rule: rule, Allowance: a}), err
}

// withBurst scales the limit's burst to an allowance that gives none.
func (l *Limit) withBurst(a client.Allowance) client.Allowance {
	if a.Burst == 0 && a.Rate.Count > 0 && l.Rate.Count > 0 {
		a.Burst = ScaleBurst(l.Burst, l.Rate, a.Rate)
	}
	return a
}

func (l *Limit) overriddenBy(rate limiter.Rate) client.Allowance {
	burst := ScaleBurst(l.Burst, l.Rate, rate)
	if PerSecond(rate) <= PerSecond(l.Rate) { // 6000/m must not give more at once than 500/s
		burst = min(burst, l.Burst)
	}
	return client.Allowance{Rate: rate, Burst: burst}
}

func (l *Limit) newTier(plan string, a client.Allowance) (*tier, error) {
	rule, err := l.limiter.Rule(limiter.Limit{
		Name: l.ID + string(l.Set), Series: "plan=" + plan, Global: l.Key.Kind == "global",
		Rate: a.Rate, Burst: a.Burst, Quota: a.Quota, Location: l.Location, Concurrency: a.Concurrency,
		Wait: l.Wait, Ban: l.Ban, BanLabel: l.Key.ClientName, OnOutage: l.OnOutage,
	})
	if err != nil {
		return nil, err
	}
	return l.describe(&tier{Rule: rule, Allowance: a, plan: plan}), nil
}

func (l *Limit) describe(t *tier) *tier {
	const day = 24 * 60 * 60
	switch {
	case t.Concurrency > 0:
		t.terms = fmt.Sprintf(`;q=%d;qu="concurrent-requests"`, t.Concurrency)
	case t.Quota.Per == limiter.Day:
		t.terms = fmt.Sprintf(";q=%d;w=%d", t.Quota.Count, day)
	case t.Quota.Per == limiter.Week:
		t.terms = fmt.Sprintf(";q=%d;w=%d", t.Quota.Count, 7*day)
	case t.Quota.Per == limiter.Month: // which has no one length
		t.terms = fmt.Sprintf(";q=%d", t.Quota.Count)
	default: // the field's window is whole seconds
		window := httpx.WholeSeconds(t.Rate.Per)
		t.terms = fmt.Sprintf(";q=%d;w=%d", max(int64(math.Round(PerSecond(t.Rate)*float64(window))), 1), window)
	}
	t.label = strconv.Quote(l.Label)
	t.policy = []string{t.label + t.terms}
	return t
}
