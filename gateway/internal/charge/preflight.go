package charge

import (
	"math"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/limiter"
)

// A browser may send a preflight before each call, and without the call's
// credentials. So preflights get buckets of their own, by address, which are at
// least as large as the calls' buckets and never smaller than these.
const (
	leastPreflightRate  = 5
	leastPreflightBurst = 20
	// unratedPreflights is the rate and the burst beside a quota or a limit on concurrency.
	unratedPreflights = 100
	mostPreflights    = 1_000_000_000
)

// Preflights returns the limits that a route's preflights pay in place of its own.
func Preflights(buckets *limiter.Limiter, route string, limits []*Limit) ([]*Limit, error) {
	var built []*Limit
	for _, kind := range []string{"ip", "global"} {
		cfg := Config{Label: "preflight-" + kind, Key: client.Selector{Kind: kind}}
		rate, burst := math.Inf(1), math.Inf(1)
		for _, l := range limits {
			if (l.Key.Kind == "global") == (kind == "global") {
				mostRate, mostBurst := l.mostRequests()
				rate, burst, cfg.Set = min(rate, mostRate), min(burst, mostBurst), l.Set
			}
		}
		if math.IsInf(rate, 1) {
			continue
		}
		cfg.ID = route + "#" + cfg.Label
		cfg.Rate = limiter.Rate{Count: int(min(math.Ceil(max(rate, leastPreflightRate)), mostPreflights)), Per: time.Second}
		cfg.Burst = int(min(max(burst, leastPreflightBurst), mostPreflights))
		l, err := New(buckets, cfg)
		if err != nil {
			return nil, err
		}
		built = append(built, l)
	}
	return built, nil
}

// mostRequests is the rate a second and the burst, in requests, of the limit's largest plan.
func (l *Limit) mostRequests() (rate, burst float64) {
	if l.Rate.Count == 0 || len(l.Count) > 0 {
		return unratedPreflights, unratedPreflights
	}
	rate, burst = PerSecond(l.Rate), float64(l.Burst)
	for _, t := range l.plans {
		rate, burst = max(rate, PerSecond(t.Rate)), max(burst, float64(t.Burst))
	}
	return rate / float64(l.reserved()), burst / float64(l.reserved())
}
