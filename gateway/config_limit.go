package gateway

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/resolve"
	"github.com/snowshed/snowshed/limiter"
)

// Limit bounds what each value of a key may use. It has one of Rate, Quota and Concurrency.
type Limit struct {
	// Name labels the limit, and limits of one name share their buckets.
	// Default: buckets of this route's own.
	Name string `yaml:"name"`
	// Key is global, ip, identity, visitor (of the route's room), header:NAME, cookie:NAME,
	// query:NAME or param:NAME. A request without the value counts by its address. Default ip.
	Key string `yaml:"key"`
	// Rate is how fast tokens come, such as 100/s.
	Rate limiter.Rate `yaml:"rate"`
	// Burst is how many tokens a bucket holds. Default: the rate's count.
	Burst int `yaml:"burst"`
	// Plans replaces the rate, the quota or the concurrency for the identities on a plan. The burst scales with the rate.
	Plans map[string]limiter.Rate `yaml:"plans"`
	// Wait is how long a request may wait for a token. Default: it is refused at once.
	Wait time.Duration `yaml:"wait" zero:"ok"`
	// OnOutage is what happens without Redis: share, allow or deny. Default share.
	OnOutage limiter.Outage `yaml:"on_outage" zero:"ok"`

	// KeyFunc replaces Key. An empty result counts by the client's address.
	KeyFunc func(*http.Request) string `yaml:"-"`

	// Quota is how many tokens there are in each day, week or month of the calendar, such as 10000/month.
	Quota limiter.Quota `yaml:"quota"`
	// Timezone is where the quota's days begin, such as Europe/Berlin. Default UTC.
	Timezone string `yaml:"timezone"`
	// Concurrency is how many requests may be in flight in the whole fleet.
	Concurrency int `yaml:"concurrency"`
	// QuotaPlans is Plans for a Quota. A config file calls both "plans".
	QuotaPlans map[string]limiter.Quota `yaml:"-" variant:"plans with quota"`
	// ConcurrencyPlans is Plans for a Concurrency.
	ConcurrencyPlans map[string]int `yaml:"-" variant:"plans with concurrency"`

	// Cost is how many tokens a request takes before it runs. Default 1.
	Cost int `yaml:"cost"`
	// CostFrom gives the real cost afterwards: header:NAME or trailer:NAME of the
	// response, or handler if only a call in Go does. Default: the cost stands.
	CostFrom string `yaml:"cost_from"`
	// Count lists the statuses that are charged, such as 401 or 4xx. Other answers are refunded. Default: all.
	Count []string `yaml:"count"`
	// Ban is how long a client is refused outright once it has used up the rate and asks for more. Default: no ban.
	Ban time.Duration `yaml:"ban" zero:"ok"`
}

// allowances returns the plans, of whichever kind.
func (l Limit) allowances() map[string]Allowance {
	plans := map[string]Allowance{}
	for plan, rate := range l.Plans {
		plans[plan] = Allowance{Rate: rate}
	}
	for plan, quota := range l.QuotaPlans {
		plans[plan] = Allowance{Quota: quota}
	}
	for plan, slots := range l.ConcurrencyPlans {
		plans[plan] = Allowance{Concurrency: slots}
	}
	return plans
}

func (l Limit) isGlobal() bool { return l.Key == "global" && l.KeyFunc == nil }

func (r *resolver) clients(proxies []string, header string, exempt []string) ([]string, string, []string) {
	proxies = resolve.Each("trusted_proxies", proxies, r.Proxy)
	return proxies, r.ClientIPHeader("client_ip_header", header, len(proxies) > 0), resolve.Each("exempt", exempt, r.AddressRange)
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
	l.Key = r.Selector(at.Key("key"), cmp.Or(l.Key, "ip"), t, append(slices.Clone(resolve.Keys), "visitor")...)
	r.limitKind(at, l)
	l.Burst = r.Count(at.Key("burst"), l.Burst, l.Rate.Count)
	l.Plans = resolve.EachNamed(&r.Checker, at.Key("plans"), l.Plans, func(at resolve.Field, rate limiter.Rate) limiter.Rate {
		if !r.Rate(at, rate) {
			r.Fail(at, "has no rate; write one such as 600/m")
		}
		return rate
	})
	l.QuotaPlans = resolve.EachNamed(&r.Checker, at.Key("plans"), l.QuotaPlans, func(_ resolve.Field, q limiter.Quota) limiter.Quota { return q })
	l.ConcurrencyPlans = resolve.EachNamed(&r.Checker, at.Key("plans"), l.ConcurrencyPlans, func(_ resolve.Field, n int) int { return n })
	if l.Quota != (limiter.Quota{}) {
		l.Timezone = r.Timezone(at.Key("timezone"), l.Timezone)
	}
	l.Cost = r.Count(at.Key("cost"), l.Cost, 0)
	if l.CostFrom != "" {
		l.CostFrom = r.CostSource(at.Key("cost_from"), l.CostFrom)
	}
	l.Count = resolve.Each(at.Key("count"), l.Count, r.Status)
	l.Ban = r.Duration(at.Key("ban"), l.Ban, 0)
	if l.Ban > 0 && l.isGlobal() {
		r.Fail(at.Key("ban"), "would shut everybody out, since the key is global; use a key such as ip")
	}
	l.Wait = r.Duration(at.Key("wait"), l.Wait, 0)
	if l.OnOutage < limiter.Share || l.OnOutage > limiter.Deny {
		r.Fail(at.Key("on_outage"), "must be share, allow or deny")
	}
	r.Allowance(at, limiter.Limit{Rate: l.Rate, Burst: l.Burst, Wait: l.Wait, Ban: l.Ban, Quota: l.Quota, Concurrency: l.Concurrency}, l.Cost, failures)
	plans := l.allowances()
	for _, plan := range sortedNames(plans) {
		a := limiter.Limit{Rate: plans[plan].Rate, Quota: plans[plan].Quota, Concurrency: plans[plan].Concurrency}
		if a.Rate.Count > 0 {
			a.Burst = charge.ScaleBurst(l.Burst, l.Rate, a.Rate)
		}
		r.Allowance(at.Key("plans").Key(plan), a, l.Cost, failures)
	}
	return l
}

// limitKind checks that a limit is of one kind, and has only that kind's settings.
func (r *resolver) limitKind(at resolve.Field, l Limit) {
	rate := r.Rate(at.Key("rate"), l.Rate)
	quota := l.Quota != limiter.Quota{} || r.Unread(at.Key("quota"))
	slots := l.Concurrency != 0 || r.Unread(at.Key("concurrency"))
	switch {
	case !rate && !quota && !slots:
		r.Fail(at.Key("rate"), "is missing; write one such as 100/s, or give a quota or a concurrency")
		return
	case rate && quota || (rate || quota) && slots:
		r.Fail(at, "has more than one of rate, quota and concurrency; make each a limit of its own")
		return
	}
	for _, setting := range []struct {
		key, needs  string
		given, fits bool
	}{
		{"burst", "a rate", l.Burst != 0, rate},
		{"wait", "a rate", l.Wait != 0, rate},
		{"ban", "a rate", l.Ban != 0, rate},
		{"timezone", "a quota", l.Timezone != "", quota},
		{"cost", "a rate or a quota", l.Cost != 0, !slots},
		{"cost_from", "a rate or a quota", l.CostFrom != "", !slots},
		{"count", "a rate or a quota", len(l.Count) > 0, !slots},
		{"plans", "a rate; in Go, use QuotaPlans or ConcurrencyPlans", len(l.Plans) > 0, rate},
		{"plans", "a quota", len(l.QuotaPlans) > 0, quota},
		{"plans", "a concurrency", len(l.ConcurrencyPlans) > 0, slots},
	} {
		if setting.given && !setting.fits {
			r.Fail(at.Key(setting.key), "applies only to a limit with %s", setting.needs)
		}
	}
}

// A namedLimit is the first limit of its name.
type namedLimit struct {
	Limit
	at resolve.Field
}

// sharedLimit checks that limits of one name describe the same buckets.
func (r *resolver) sharedLimit(at resolve.Field, l Limit) {
	if l.Name == "" || l.Rate == (limiter.Rate{}) && l.Quota == (limiter.Quota{}) && l.Concurrency == 0 {
		return
	}
	var differs string
	switch first, seen := r.limits[l.Name]; {
	case !seen:
		r.limits[l.Name] = namedLimit{l, at}
	case first.Rate != l.Rate:
		differs = "rate"
	case first.Burst != l.Burst:
		differs = "burst"
	case first.Quota != l.Quota:
		differs = "quota"
	case first.Timezone != l.Timezone:
		differs = "timezone"
	case first.Concurrency != l.Concurrency:
		differs = "concurrency"
	case first.Ban != l.Ban:
		differs = "ban"
	case !maps.Equal(first.allowances(), l.allowances()):
		differs = "plans"
	case first.isGlobal() != l.isGlobal():
		differs = "key"
	}
	if differs != "" {
		r.Fail(at.Key(differs), "differs from that of %s, which is named %q too and so shares its buckets; make them equal, or rename one",
			r.limits[l.Name].at, l.Name)
	}
}

func (l Limit) compile(set charge.Set) charge.Config {
	cfg := charge.Config{
		ID: l.Name, Label: l.Name, Set: set, Key: client.ParseSelector(l.Key),
		Rate: l.Rate, Burst: l.Burst, Quota: l.Quota, Concurrency: l.Concurrency, Plans: l.allowances(),
		Cost: l.Cost, CostFrom: client.ParseSelector(l.CostFrom), Count: l.Count, Ban: l.Ban, OnOutage: l.OnOutage,
	}
	if l.KeyFunc != nil {
		cfg.Key = client.Selector{Kind: "custom", Func: l.KeyFunc}
	}
	if set == charge.Real {
		cfg.Wait = l.Wait
	}
	cfg.Location, _ = time.LoadLocation(l.Timezone) // the resolver has loaded it
	return cfg
}
