package gateway

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/limiter"
)

// limit is a Limit made ready to run.
type limit struct {
	Limit
	id    string // Name, or one made of the route's name and the key
	label string // its name in the RateLimit fields, quoted
	key   selector
	// rehearsed says that its route is not enforced. It then has buckets of its
	// own, so as not to use up those that enforced routes share by its name.
	rehearsed bool
	limiter   *limiter.Limiter

	base     *tier
	plans    map[string]*tier
	override atomic.Pointer[tier] // the last one that a control asked for
}

// tier is a limit at one rate.
type tier struct {
	*limiter.Rule
	rate   limiter.Rate
	policy []string // RateLimit-Policy
}

func (b builder) limits(rt Route) ([]*limit, error) {
	var limits []*limit
	labels := map[string]int{}
	for _, cfg := range rt.Limits {
		key := parseSelector(cfg.Key)
		if cfg.KeyFunc != nil {
			key = selector{kind: "custom"}
		}
		id, label := cfg.Name, cfg.Name
		if cfg.Name == "" {
			if labels[key.kind]++; labels[key.kind] > 1 {
				label = fmt.Sprint("-", labels[key.kind])
			}
			label = key.kind + label
			id = rt.Name + "#" + label
		}
		l, err := b.limit(cfg, rt.Mode, id, label, key)
		if err != nil {
			return nil, err
		}
		limits = append(limits, l)
	}
	// Nobody waits for one limit only to be refused by another, and of two
	// that both refuse, the slower gives the Retry-After.
	slices.SortStableFunc(limits, func(a, b *limit) int {
		return cmp.Or(cmp.Compare(min(a.Wait, 1), min(b.Wait, 1)), cmp.Compare(perSecond(a.Rate), perSecond(b.Rate)))
	})
	return limits, nil
}

func (b builder) limit(cfg Limit, mode Mode, id, label string, key selector) (l *limit, err error) {
	l = &limit{Limit: cfg, id: id, label: strconv.Quote(label), key: key, limiter: b.policy.gateway.limiter, plans: map[string]*tier{}}
	l.rehearsed = mode != Enforce
	if l.base, err = l.at(cfg.Rate, l.Burst); err != nil {
		return nil, err
	}
	for plan, rate := range cfg.Plans {
		if l.plans[plan], err = l.at(rate, l.burstAt(rate)); err != nil {
			return nil, fmt.Errorf("plan %q: %w", plan, err)
		}
	}
	return l, nil
}

// burstAt is the same share of another rate's count as Burst is of Rate's.
func (l Limit) burstAt(rate limiter.Rate) int {
	return int(math.Ceil(float64(l.Burst) * float64(rate.Count) / float64(l.Rate.Count)))
}

// at is the limit at another rate.
func (l *limit) at(rate limiter.Rate, burst int) (*tier, error) {
	buckets := l.id
	if l.rehearsed {
		buckets += "#shadow"
	}
	rule, err := l.limiter.Rule(limiter.Limit{
		Name: buckets, Rate: rate, Burst: burst, Wait: l.Wait, OnOutage: l.OnOutage, Global: l.key.kind == "global",
	})
	// The field's window is whole seconds.
	window := wholeSeconds(rate.Per)
	quota := max(int64(math.Round(perSecond(rate)*float64(window))), 1)
	return &tier{Rule: rule, rate: rate, policy: []string{fmt.Sprintf("%s;q=%d;w=%d", l.label, quota, window)}}, err
}

func (l *limit) overriddenBy(rate limiter.Rate) (*tier, error) {
	burst := l.burstAt(rate)
	if perSecond(rate) <= perSecond(l.Rate) { // 6000/m must not give more at once than 500/s
		burst = min(burst, l.Burst)
	}
	return l.at(rate, burst)
}

// tierFor picks the rate: an operator's, the plan's, or the limit's own.
func (l *limit) tierFor(plan string, override limiter.Rate) *tier {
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

func (l *limit) needsIdentity() bool {
	return l.key.kind == "identity" || l.KeyFunc != nil || len(l.plans) > 0
}

func perSecond(r limiter.Rate) float64 { return float64(r.Count) / r.Per.Seconds() }

// wholeSeconds rounds up.
func wholeSeconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }
