package admin

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

// These keep a summary small, whatever the size of the config.
const (
	maxSummaryBackends = 16
	maxSummaryNames    = 6 // of routes or limits in one list
)

// summary is how an instance, or several added up, is doing. Instances read one
// another's, so a field keeps its name and meaning. Rates are requests a second.
type summary struct {
	Name    string `json:"name"`
	Address string `json:"address,omitempty"`
	// Instances is 1 unless summaries have been added up. The other counts are of instances too.
	Instances int `json:"instances"`
	// Detailed counts those whose version reports Troubles and shadow mode.
	Detailed   int `json:"detailed,omitempty"`
	Shadowing  int `json:"shadowing,omitempty"`
	NotReady   int `json:"not_ready,omitempty"`
	NotHearing int `json:"not_hearing,omitempty"`
	NoRedis    int `json:"no_redis,omitempty"`
	// LookupsFail counts those whose identity lookups fail. Lookups are of the last hitSeconds.
	LookupsFail int     `json:"lookups_fail,omitempty"`
	Lookups     lookups `json:"lookups,omitzero"`
	// RedisRefusal is Redis's own words, if it refuses commands.
	RedisRefusal string `json:"redis_refusal,omitempty"`

	History  []traffic                 `json:"history"` // one a second, oldest first
	Now      traffic                   `json:"now"`
	Calls    float32                   `json:"calls"` // to all backends
	Backends map[string]backendSummary `json:"backends,omitempty"`
	// Impact is by the backend that the routes name, or "" for none. Switched is that of an operator's switches.
	Impact   map[string]impact  `json:"impact,omitempty"`
	Switched impact             `json:"switched,omitzero"`
	Limited  map[string]float32 `json:"limited,omitempty"` // by limit
	Clients  map[string]client  `json:"clients,omitempty"`
	Troubles []trouble          `json:"troubles,omitempty"`
	// Shadowed names routes in shadow, and Would says what enforcing them would do.
	Shadowed []string           `json:"shadowed,omitempty"`
	Would    map[string]float32 `json:"would,omitempty"`
}

type backendSummary struct {
	Condition condition `json:"condition"`
	// Affected counts the instances that find it other than healthy.
	Affected  int      `json:"affected,omitempty"`
	Breaker   string   `json:"breaker,omitempty"`
	Resting   []string `json:"resting,omitempty"`
	LastError string   `json:"last_error,omitempty"`
}

// impact is the degraded requests that have one origin.
type impact struct {
	Traffic traffic            `json:"traffic"`
	Routes  map[string]float32 `json:"routes"`
	// Revalidating is the stale copies that were served during a refresh, as with a healthy backend.
	Revalidating float32 `json:"revalidating,omitempty"`
	// Shed is the requests that found the backend's queue full or its rate spent.
	Shed float32 `json:"shed,omitempty"`
}

// client is what one client has done in the window of gateway.TopClients.
type client struct {
	Requests    int64         `json:"requests,omitempty"`
	Refused     int64         `json:"refused,omitempty"`
	BackendTime time.Duration `json:"backend_ns,omitempty"`
	// WouldRefuse counts what routes in shadow would have refused, and Limit is one that would.
	WouldRefuse int64  `json:"would_refuse,omitempty"`
	Limit       string `json:"limit,omitempty"`
}

func newSummary() summary {
	return summary{Backends: map[string]backendSummary{}, Impact: map[string]impact{}, Limited: map[string]float32{}, Clients: map[string]client{}, Would: map[string]float32{}}
}

func (h *Handler) summary() summary { return h.summarize(h.gateway.Status(), h.history.all()) }

func (h *Handler) summarize(status gateway.Status, samples []*sample) summary {
	s := newSummary()
	s.Instances, s.History = 1, project(samples, func(one *sample) traffic { return one.all })
	s.Address, s.Detailed = *cmp.Or(h.collector.tally.address.Load(), new("")), 1
	s.NotReady, s.Troubles = int(oneIf(!status.Ready)), firstOf(troublesOf(samples), maxSummaryNames)
	for _, r := range status.Routes {
		if r.Mode == gateway.Shadow {
			s.Shadowing, s.Shadowed = 1, firstOf(append(s.Shadowed, r.Name), maxSummaryNames)
		}
	}
	if r := status.Redis; r != nil {
		s.NoRedis, s.NotHearing, s.RedisRefusal = int(oneIf(!r.Healthy)), int(oneIf(r.Healthy && !r.Hearing)), r.Refusal
	}
	s.LookupsFail, s.Lookups = int(oneIf(len(samples) > 0 && samples[len(samples)-1].lookupsFail)), sumLookups(lastOf(samples, hitSeconds))
	recent := lastOf(samples, recentLength)
	for _, one := range recent {
		s.addSample(one, 1/float32(len(recent)))
	}
	for _, b := range status.Backends {
		one := backendSummary{Condition: conditionOf(b, loadOf(b.Name, samples), status.Controls), Breaker: b.Breaker, Resting: firstOf(b.Resting, maxSummaryNames)}
		if one.Condition != healthy {
			one.Affected = 1
		}
		if one.Condition != healthy || len(b.Resting) > 0 {
			one.LastError = b.LastError
		}
		s.Backends[b.Name] = one
	}
	for _, c := range status.TopClients.Requests {
		s.addClient(c.Client, client{Requests: c.Requests})
	}
	for _, c := range status.TopClients.Refused {
		s.addClient(c.Client, client{Refused: c.Requests})
	}
	for _, c := range status.TopClients.WouldRefuse {
		s.addClient(c.Client, client{WouldRefuse: c.Requests, Limit: c.Limit})
	}
	for _, c := range status.TopClients.BackendTime {
		s.addClient(c.Client, client{BackendTime: c.Time})
	}
	s.trim()
	return s
}

func (s *summary) addSample(one *sample, weight float32) {
	s.Now = s.Now.plus(one.all, weight)
	for _, b := range one.backends {
		s.Calls += weight * b.Calls
	}
	for _, hits := range one.hits {
		for h, rate := range hits {
			if h.Shadow {
				s.Would[h.text()] += weight * rate
			} else if h.Cause == gateway.OutcomeLimited {
				s.Limited[h.Limit] += weight * rate
			}
		}
	}
	for from, t := range one.degraded {
		t = traffic{}.plus(t, weight)
		more := impact{Traffic: t, Routes: map[string]float32{from.route: t.total()}}
		switch from.reason {
		case "", gateway.ReasonRefreshing:
			more.Revalidating = t.of(gateway.OutcomeStale)
		case gateway.ReasonQueue, gateway.ReasonRate:
			more.Shed = t.total()
		}
		if from.reason == gateway.ReasonSwitch {
			s.Switched = s.Switched.add(more)
		} else {
			s.Impact[from.backend] = s.Impact[from.backend].add(more)
		}
	}
}

func (s *summary) addClient(name string, more client) { s.Clients[name] = s.Clients[name].plus(more) }

func (c client) plus(more client) client {
	return client{c.Requests + more.Requests, c.Refused + more.Refused, c.BackendTime + more.BackendTime, c.WouldRefuse + more.WouldRefuse, cmp.Or(c.Limit, more.Limit)}
}

// add changes i.Routes.
func (i impact) add(more impact) impact {
	if i.Routes == nil {
		i.Routes = map[string]float32{}
	}
	addRates(i.Routes, more.Routes)
	return impact{i.Traffic.plus(more.Traffic, 1), i.Routes, i.Revalidating + more.Revalidating, i.Shed + more.Shed}
}

// trim keeps the worst of each list.
func (s *summary) trim() {
	keepHeaviest(s.Limited, maxSummaryNames, func(rate float32) float32 { return rate })
	keepHeaviest(s.Would, maxSummaryNames, func(rate float32) float32 { return rate })
	keepHeaviest(s.Backends, maxSummaryBackends, func(b backendSummary) float32 { return float32(b.Condition.severity() + len(b.Resting)) })
	keepHeaviest(s.Impact, maxSummaryBackends, func(i impact) float32 { return i.Traffic.total() })
	for _, i := range append(slices.Collect(maps.Values(s.Impact)), s.Switched) {
		keepHeaviest(i.Routes, maxSummaryNames, func(rate float32) float32 { return rate })
	}
}

func keepHeaviest[V any](all map[string]V, n int, weigh func(V) float32) {
	weights := map[string]float32{}
	for name, v := range all {
		weights[name] = weigh(v)
	}
	kept := heaviest(weights, n)
	maps.DeleteFunc(all, func(name string, _ V) bool { return !slices.Contains(kept, name) })
}

// add takes in another instance's summary, but for its history.
func (s *summary) add(other summary) {
	s.Instances += other.Instances
	s.Detailed += other.Detailed
	s.Shadowing += other.Shadowing
	s.Shadowed = sortedUnion(s.Shadowed, other.Shadowed)
	s.NotReady += other.NotReady
	s.NotHearing += other.NotHearing
	s.NoRedis += other.NoRedis
	s.LookupsFail, s.Lookups = s.LookupsFail+other.LookupsFail, s.Lookups.plus(other.Lookups)
	s.RedisRefusal = cmp.Or(s.RedisRefusal, other.RedisRefusal)
	s.Now, s.Calls, s.Switched = s.Now.plus(other.Now, 1), s.Calls+other.Calls, s.Switched.add(other.Switched)
	for name, b := range other.Backends {
		s.Backends[name] = s.Backends[name].worse(b)
	}
	for backend, i := range other.Impact {
		s.Impact[backend] = s.Impact[backend].add(i)
	}
	addRates(s.Limited, other.Limited)
	addRates(s.Would, other.Would)
	for _, t := range other.Troubles {
		s.addTrouble(t)
	}
	for name, c := range other.Clients {
		s.addClient(name, c)
	}
}

func (b backendSummary) worse(other backendSummary) backendSummary {
	if other.Condition.severity() > b.Condition.severity() {
		b, other = other, b
	}
	if b.Condition.troubled() == other.Condition.troubled() {
		b.Affected += other.Affected
	}
	b.LastError = cmp.Or(b.LastError, other.LastError)
	b.Resting = sortedUnion(b.Resting, other.Resting)
	return b
}

// addHistory adds a history that ended age ago. If its instance is still at
// work, its last second stands in for those that it has yet to report.
func (s *summary) addHistory(other []traffic, age time.Duration, working bool) {
	var since traffic
	if working && len(other) > 0 {
		since = other[len(other)-1]
	}
	other = lastOf(slices.Concat(other, slices.Repeat([]traffic{since}, min(int(age.Seconds()), historyLength))), historyLength)
	s.History = append(make([]traffic, max(0, len(other)-len(s.History))), s.History...)
	overlap := lastOf(s.History, len(other))
	for i, t := range other {
		overlap[i] = overlap[i].plus(t, 1)
	}
}
