package gateway

import (
	"cmp"
	"maps"
	"strings"

	"github.com/snowshed/snowshed/limiter"
)

func (r *resolver) routeLimits(at field, limits []Limit, t parsedMatch) []Limit {
	names := map[string]bool{}
	return each(at, limits, func(at field, l Limit) Limit {
		l = r.limit(at, l, t)
		if l.Name != "" && names[l.Name] {
			r.fail(at.key("name"), "the route has two limits named %q; give each its own name", l.Name)
		} else {
			r.sharedLimit(at, l)
		}
		names[l.Name] = true
		return l
	})
}

func (r *resolver) limit(at field, l Limit, t parsedMatch) Limit {
	const longestName = 128
	failures := r.failures
	l.Name = strings.TrimSpace(l.Name)
	if len(l.Name) > longestName || !isPrintableASCII(l.Name) {
		r.fail(at.key("name"), "is sent in the RateLimit header, so it must be printable ASCII, %d characters at most", longestName)
	}
	l.Key = r.selector(at.key("key"), cmp.Or(l.Key, "ip"), t,
		"global", "ip", "identity", "header:NAME", "cookie:NAME", "query:NAME", "param:NAME")
	if !r.rate(at.key("rate"), l.Rate) {
		r.fail(at.key("rate"), "is missing; write one such as 100/s")
	}
	l.Burst = r.count(at.key("burst"), l.Burst, l.Rate.Count)
	l.Plans = eachNamed(r, at.key("plans"), l.Plans, func(at field, rate limiter.Rate) limiter.Rate {
		if !r.rate(at, rate) {
			r.fail(at, "has no rate; write one such as 600/m")
		}
		return rate
	})
	l.Wait = r.duration(at.key("wait"), l.Wait, 0)
	if l.OnOutage < limiter.Share || l.OnOutage > limiter.Deny {
		r.fail(at.key("on_outage"), "must be share, allow or deny")
	}
	r.bucket(at, limiter.Limit{Rate: l.Rate, Burst: l.Burst, Wait: l.Wait}, failures)
	for _, plan := range sortedNames(l.Plans) {
		r.bucket(at.key("plans").key(plan), limiter.Limit{Rate: l.Plans[plan], Burst: l.burstAt(l.Plans[plan])}, failures)
	}
	return l
}

// bucket applies the limiter's own bounds, unless its values have had a mistake reported.
func (r *resolver) bucket(at field, l limiter.Limit, failuresBefore int) {
	if r.failures > failuresBefore || l.Rate == (limiter.Rate{}) {
		return
	}
	if err := l.Validate(); err != nil {
		r.fail(at, "%v", err)
	}
}

// A namedLimit is the first limit of its name.
type namedLimit struct {
	Limit
	at field
}

// sharedLimit checks that limits of one name describe the same buckets.
func (r *resolver) sharedLimit(at field, l Limit) {
	if l.Name == "" || l.Rate == (limiter.Rate{}) {
		return
	}
	global := func(l Limit) bool { return l.Key == "global" && l.KeyFunc == nil }
	var differs string
	switch first, seen := r.limits[l.Name]; {
	case !seen:
		r.limits[l.Name] = namedLimit{l, at}
	case first.Rate != l.Rate:
		differs = "rate"
	case first.Burst != l.Burst:
		differs = "burst"
	case !maps.Equal(first.Plans, l.Plans):
		differs = "plans"
	case global(first.Limit) != global(l):
		differs = "key"
	}
	if differs != "" {
		r.fail(at.key(differs), "differs from that of %s, which is named %q too and so shares its buckets; make them equal, or rename one",
			r.limits[l.Name].at, l.Name)
	}
}
