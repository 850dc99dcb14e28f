package admin

import (
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/puzpuzpuz/xsync/v4"

	"github.com/snowshed/snowshed/breaker"
	"github.com/snowshed/snowshed/gateway"
)

// A Collector is a prometheus.Collector of one gateway's metrics. Every label
// value comes from the config or from a fixed list, never from a request.
type Collector struct {
	tally *tally
	stop  func()
}

// NewCollector counts the requests of gw from now until Close. It registers itself nowhere.
func NewCollector(gw *gateway.Gateway) *Collector {
	t := &tally{gateway: gw, routes: xsync.NewMap[string, *routeTally]()}
	return &Collector{tally: t, stop: gw.Observe(t.record)}
}

// Close stops the counting.
func (c *Collector) Close() { c.stop() }

// Describe implements prometheus.Collector.
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	for _, m := range metrics {
		out <- m.desc
	}
}

// Collect implements prometheus.Collector. It makes no call to Redis.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	s, status := scrape{out}, c.tally.sweep()
	s.instance(status)
	s.identities(status.Identity)
	s.journals(status.Journals)
	s.rooms(status.Rooms)
	for _, b := range status.Backends {
		s.backend(b, status.Routes)
	}
	for _, r := range status.Routes {
		s.value(routeOff, oneIf(r.Off), r.Name)
		if rt, ok := c.tally.routes.Load(r.Name); ok {
			s.requests(r.Name, rt)
		}
	}
}

type scrape struct{ out chan<- prometheus.Metric }

func (s scrape) instance(status gateway.Status) {
	s.value(ready, oneIf(status.Ready))
	s.value(reloadFailed, oneIf(status.ReloadFailed))
	s.value(cacheEntries, float64(status.Cache.Entries))
	s.value(cacheBytes, float64(status.Cache.Bytes))
	s.value(invalidationsOwed, float64(status.Cache.Owed))
	if r := status.Redis; r != nil {
		s.value(redisUp, oneIf(r.Healthy))
		s.value(redisHearing, oneIf(r.Hearing))
		s.value(redisCalls, float64(r.Calls))
		s.value(redisFailures, float64(r.Failures))
		s.value(fleetSize, float64(r.FleetSize))
	}
	for _, f := range status.Filters {
		s.value(filterComplete, oneIf(f.Complete), f.Name)
		s.value(filterIDs, float64(f.IDs), f.Name)
	}
	inForce := map[gateway.ControlKind]float64{}
	for _, c := range status.Controls {
		inForce[c.Kind]++
	}
	for _, kind := range controlKinds {
		s.value(controlsInForce, inForce[kind], string(kind))
	}
}

func (s scrape) backend(b gateway.BackendStatus, routes []gateway.RouteStatus) {
	s.value(backendInFlight, float64(b.InFlight), b.Name)
	s.value(backendWaiting, float64(b.Waiting), b.Name)
	s.value(backendFailures, float64(b.Failures), b.Name)
	if b.Concurrency > 0 {
		s.value(backendConcurrency, float64(b.Concurrency), b.Name)
	}
	if b.QueueSize > 0 {
		s.value(backendQueueSize, float64(b.QueueSize), b.Name)
	}
	if b.Breaker != "" {
		for _, state := range []breaker.State{breaker.Closed, breaker.HalfOpen, breaker.Open} {
			s.value(breakerState, oneIf(b.Breaker == state.String()), b.Name, state.String())
		}
	}
	s.gates(b.Name, false, b.Limit, b.Resting, b.HeldBack, routes)
	if would := b.Shadow; would != nil {
		s.gates(b.Name, true, would.Limit, would.Resting, would.HeldBack, routes)
	}
	s.histogram(backendDuration, b.Calls, b.Spent.Seconds(), b.Within, b.Name)
}

func (s scrape) gates(backend string, shadow bool, limit int, resting []string, heldBack []gateway.HeldBack, routes []gateway.RouteStatus) {
	inShadow := strconv.FormatBool(shadow)
	if limit > 0 {
		s.value(backendLimit, float64(limit), backend, inShadow)
	}
	s.value(callersHeldBack, float64(len(heldBack)), backend, inShadow)
	for _, r := range routes {
		if rests := slices.Contains(resting, r.Name); rests || r.Backend == backend { // another's route can call it through a guard
			s.value(routeResting, oneIf(rests), r.Name, backend, inShadow)
		}
	}
}

func (s scrape) requests(route string, rt *routeTally) {
	byOutcome, byCode := map[labels]float64{}, map[code]float64{}
	for _, one := range rt.all() {
		l, count := one.labels, float64(one.count.Load())
		byCode[l.code] += count
		l.code, l.blocked = "", false
		byOutcome[l] += count
	}
	for l, count := range byOutcome {
		s.value(requests, count, route, l.backend, string(l.outcome), string(l.reason), l.limit, strconv.FormatBool(l.shadow))
	}
	for c, count := range byCode {
		s.value(responses, count, route, string(c))
	}
	count, within := rt.took.Read()
	s.histogram(requestDuration, count, rt.took.Sum.Seconds(), within, route)
	s.value(requestWait, rt.waited.Seconds(), route)
}

func (s scrape) histogram(m *metric, count uint64, sum float64, within map[time.Duration]uint64, label string) {
	buckets := map[float64]uint64{}
	for bound, n := range within {
		buckets[bound.Seconds()] = n
	}
	s.send(prometheus.NewConstHistogram(m.desc, count, sum, buckets, label))
}

func (s scrape) value(m *metric, value float64, labelValues ...string) {
	s.send(prometheus.NewConstMetric(m.desc, m.kind, value, labelValues...))
}

// send leaves out a series whose name in the config is not UTF-8, sooner than fail the whole scrape.
func (s scrape) send(m prometheus.Metric, err error) {
	if err == nil {
		s.out <- m
	}
}

func oneIf(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}
