package gateway

import (
	"cmp"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/resolve"
	"github.com/snowshed/snowshed/limiter"
)

// Limit is a token bucket for each value of a key.
type Limit struct {
	// Name labels the limit, and limits of one name share their buckets.
	// Default: buckets of this route's own.
	Name string `yaml:"name"`
	// Key is global, ip, identity, header:NAME, cookie:NAME, query:NAME or
	// param:NAME. A request without the value counts by its address. Default ip.
	Key string `yaml:"key"`
	// Rate is how fast tokens come, such as 100/s.
	Rate limiter.Rate `yaml:"rate"`
	// Burst is how many tokens a bucket holds. Default: the rate's count.
	Burst int `yaml:"burst"`
	// Plans replaces Rate for the identities on a plan, and scales Burst with it.
	Plans map[string]limiter.Rate `yaml:"plans"`
	// Wait is how long a request may wait for a token. Default: it is refused at once.
	Wait time.Duration `yaml:"wait" zero:"ok"`
	// OnOutage is what happens without Redis: share, allow or deny. Default share.
	OnOutage limiter.Outage `yaml:"on_outage" zero:"ok"`

	// KeyFunc replaces Key. An empty result counts by the client's address.
	KeyFunc func(*http.Request) string `yaml:"-"`
}

func (r *resolver) routeLimits(at resolve.Field, limits []Limit, t resolve.Template) []Limit {
	names := map[string]bool{}
	return resolve.Each(at, limits, func(at resolve.Field, l Limit) Limit {
		l = r.limit(at, l, t)
		if l.Name != "" && names[l.Name] {
			r.Fail(at.Key("name"), "the route has two limits named %q; give each its own name", l.Name)
		} else {
			r.sharedLimit(at, l)
		}
		names[l.Name] = true
		return l
	})
}

func (r *resolver) limit(at resolve.Field, l Limit, t resolve.Template) Limit {
	const longestName = 128
	failures := r.Failures
	l.Name = strings.TrimSpace(l.Name)
	if len(l.Name) > longestName || !resolve.IsPrintableASCII(l.Name) {
		r.Fail(at.Key("name"), "is sent in the RateLimit header, so it must be printable ASCII, %d characters at most", longestName)
	}
	l.Key = r.Selector(at.Key("key"), cmp.Or(l.Key, "ip"), t, resolve.Keys...)
	if !r.Rate(at.Key("rate"), l.Rate) {
		r.Fail(at.Key("rate"), "is missing; write one such as 100/s")
	}
	l.Burst = r.Count(at.Key("burst"), l.Burst, l.Rate.Count)
	l.Plans = resolve.EachNamed(&r.Checker, at.Key("plans"), l.Plans, func(at resolve.Field, rate limiter.Rate) limiter.Rate {
		if !r.Rate(at, rate) {
			r.Fail(at, "has no rate; write one such as 600/m")
		}
		return rate
	})
	l.Wait = r.Duration(at.Key("wait"), l.Wait, 0)
	if l.OnOutage < limiter.Share || l.OnOutage > limiter.Deny {
		r.Fail(at.Key("on_outage"), "must be share, allow or deny")
	}
	r.Bucket(at, limiter.Limit{Rate: l.Rate, Burst: l.Burst, Wait: l.Wait}, failures)
	for _, plan := range sortedNames(l.Plans) {
		r.Bucket(at.Key("plans").Key(plan), limiter.Limit{Rate: l.Plans[plan], Burst: charge.ScaleBurst(l.Burst, l.Rate, l.Plans[plan])}, failures)
	}
	return l
}

// A namedLimit is the first limit of its name.
type namedLimit struct {
	Limit
	at resolve.Field
}

// sharedLimit checks that limits of one name describe the same buckets.
func (r *resolver) sharedLimit(at resolve.Field, l Limit) {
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
		r.Fail(at.Key(differs), "differs from that of %s, which is named %q too and so shares its buckets; make them equal, or rename one",
			r.limits[l.Name].at, l.Name)
	}
}
