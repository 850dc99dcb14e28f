package admin

import (
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/snowshed/snowshed/breaker"
	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/redislink"
	"github.com/snowshed/snowshed/room"
	"github.com/snowshed/snowshed/writebehind"
)

// Collect implements prometheus.Collector. It makes no call to Redis.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	scrape{send: func(m prometheus.Metric) { out <- m }}.all(c.read())
}

// Describe implements prometheus.Collector. It scrapes an imaginary gateway that has every metric.
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	totals := new(routeTotals)
	totals.byCode[nothingSent].Add(1)
	scrape{send: func(m prometheus.Metric) { out <- m.Desc() }}.all(reading{requests: map[*series]uint64{{totals: totals}: 0}, Status: gateway.Status{
		Redis: &redislink.Status{}, Identity: &gateway.IdentityStatus{}, Journals: []writebehind.Backlog{{Max: 1}},
		Routes: []gateway.RouteStatus{{}}, Filters: []gateway.FilterStatus{{}}, Rooms: []gateway.RoomStatus{{}},
		Backends: []gateway.BackendStatus{{Concurrency: 1, QueueSize: 1, Limit: 1, Breaker: breaker.Closed.String()}},
	}})
}

func (s scrape) all(r reading) {
	s.gauge("ready", oneIf(r.Ready), "0 during a warm-up, a drain and after shutdown.")
	s.gauge("reload_failed", oneIf(r.ReloadFailed), "1 if the latest reload was refused, so an older config is in force.")
	s.gauge("cache_entries", float64(r.Cache.Entries), "Entries in the memory cache.")
	s.gauge("cache_bytes", float64(r.Cache.Bytes), "Size of the memory cache.")
	s.gauge("invalidations_owed", float64(r.Cache.Owed), "Invalidations that Redis has not confirmed.")
	if redis := r.Redis; redis != nil {
		s.gauge("redis_up", oneIf(redis.Healthy), "1 while every Redis server in use answers and takes writes.")
		s.gauge("redis_hearing", oneIf(redis.Hearing), "1 while the fleet's broadcasts arrive.")
		s.counter("redis_calls_total", float64(redis.Calls), "Commands sent to Redis.")
		s.counter("redis_failures_total", float64(redis.Failures), "Commands to Redis that got no usable answer.")
		s.gauge("fleet_size", float64(redis.FleetSize), "Instances that this one takes the fleet to have.")
	}
	for result, n := range lookupCounts(r.Identity) {
		s.with("result", result).counter("identities_total", float64(n), "Requests with credentials, by how their user was found, or why not.")
	}
	inForce := map[gateway.ControlKind]float64{}
	for _, c := range r.Controls {
		inForce[c.Kind]++
	}
	for _, kind := range controlKinds {
		s.with("kind", string(kind)).gauge("controls", inForce[kind], "Switches and overrides in force.")
	}
	for _, f := range r.Filters {
		s.with("filter", f.Name).gauge("filter_complete", oneIf(f.Complete), "1 while the existence filter may answer 404.")
		s.with("filter", f.Name).gauge("filter_ids", float64(f.IDs), "Ids in the existence filter.")
	}
	for _, b := range r.Backends {
		s.with("backend", b.Name).backend(b, r.Routes)
	}
	for _, line := range r.Rooms {
		s.with("room", line.Name).room(line)
	}
	for _, j := range r.Journals {
		s.with("journal", j.Name).journal(j)
	}
	for _, route := range r.Routes {
		s.with("route", route.Name).gauge("route_off", oneIf(route.Off), "1 while a control keeps the route from its handler.")
	}
	s.requests(r.requests)
}

func (s scrape) requests(counts map[*series]uint64) {
	byOutcome, byRoute := map[labels]uint64{}, map[string]*routeTotals{}
	for one, count := range counts {
		l := one.labels
		l.code, l.blocked = nothingSent, false
		byOutcome[l] += count
		byRoute[l.route] = one.totals
	}
	for l, count := range byOutcome {
		s.with("route", l.route).with("backend", l.backend).with("outcome", string(l.outcome)).with("reason", string(l.reason)).with("limit", l.limit).shadow(l.shadow).
			counter("requests_total", float64(count), "Finished requests, by what the client got.")
	}
	for route, totals := range byRoute {
		s := s.with("route", route)
		for c, name := range codeNames {
			if count := totals.byCode[c].Load(); count > 0 {
				s.with("code", name).counter("responses_total", float64(count), "Finished requests, by the status that was really sent, in shadow too.")
			}
		}
		count, within := totals.took.Read()
		s.histogram("request_duration_seconds", count, totals.took.Sum.Seconds(), within, "Time from a request's arrival to the end of its response.")
		s.counter("request_wait_seconds_total", totals.waited.Seconds(), "Time that requests spent in the lines of limits and backends.")
	}
}

func (s scrape) backend(b gateway.BackendStatus, routes []gateway.RouteStatus) {
	s.histogram("backend_call_duration_seconds", b.Calls, b.Spent.Seconds(), b.Within, "Time that calls to the backend took.")
	s.counter("backend_failures_total", float64(b.Failures), "Calls to the backend that failed.")
	s.gauge("backend_in_flight", float64(b.InFlight), "Calls to the backend under way.")
	s.gauge("backend_waiting", float64(b.Waiting), "Requests in line for the backend.")
	s.bound("backend_concurrency", b.Concurrency, "The configured bound on calls under way.")
	s.bound("backend_queue_size", b.QueueSize, "The configured bound on the line.")
	if b.Breaker != "" {
		for _, state := range []string{breaker.Closed.String(), breaker.HalfOpen.String(), breaker.Open.String()} {
			s.with("state", state).gauge("breaker_state", oneIf(b.Breaker == state), "1 for the state that the breaker is in.")
		}
	}
	gates := func(s scrape, limit, heldBack int, resting []string) {
		s.bound("backend_limit", limit, "The bound on calls under way that is in force now.")
		s.gauge("backend_callers_held_back", float64(heldBack), "Callers that are held back so that others get their share.")
		for _, r := range routes {
			if rests := slices.Contains(resting, r.Name); rests || r.Backend == b.Name { // another's route can call it through a guard
				s.with("route", r.Name).gauge("route_resting", oneIf(rests), "1 while the breaker refuses this route alone.")
			}
		}
	}
	gates(s.shadow(false), b.Limit, len(b.HeldBack), b.Resting)
	if would := b.Shadow; would != nil {
		gates(s.shadow(true), would.Limit, len(would.HeldBack), would.Resting)
	}
}

func (s scrape) room(r gateway.RoomStatus) {
	s.gauge("room_rate", r.Rate, "New visitors a second that the fleet may let in now.")
	s.gauge("room_stopped", oneIf(r.Stopped || r.Paused), "1 while an operator or an open breaker keeps the line still.")
	line := func(s scrape, line room.Status) {
		s.gauge("room_waiting", float64(line.Waiting), "Places in the whole fleet's line.")
		s.gauge("room_wait_seconds", line.Wait.Seconds(), "How long a newcomer would wait, or 0 while the line stands still.")
		for result, n := range map[string]uint64{"admitted": line.Admitted, "queued": line.Queued, "crowded": line.Crowded} {
			s.with("result", result).counter("room_visitors_total", float64(n), "Visitors that this instance has let in, given a place, or refused one.")
		}
	}
	line(s.shadow(false), r.Status)
	if r.Shadow != nil {
		line(s.shadow(true), *r.Shadow)
	}
}

func (s scrape) journal(b writebehind.Backlog) {
	s.gauge("journal_waiting", float64(b.Waiting), "Accepted writes that the fleet has yet to apply.")
	s.gauge("journal_oldest_seconds", b.Age.Seconds(), "Age of the oldest write that waits.")
	s.gauge("journal_set_aside", float64(b.SetAside), "Accepted writes that are no longer tried.")
	s.bound("journal_max", b.Max, "The configured bound on writes that wait or were set aside.")
	s.gauge("journal_warnings", float64(len(b.Warnings)), "1 while the journal takes no writes because Redis could lose them.")
	s.counter("journal_lost_total", float64(b.Lost), "Accepted writes that this instance has seen Redis lose.")
	for result, n := range map[string]uint64{"stored": b.Stored, "refused": b.Refused, "applied": b.Applied} {
		s.with("result", result).counter("journal_writes_total", float64(n), "Writes that this instance stored, could not store, or applied.")
	}
}

// A scrape sends metrics that have its labels.
type scrape struct {
	send          func(prometheus.Metric)
	names, values []string
}

func (s scrape) with(label, value string) scrape {
	return scrape{s.send, append(slices.Clip(s.names), label), append(slices.Clip(s.values), value)}
}

func (s scrape) shadow(is bool) scrape { return s.with("shadow", strconv.FormatBool(is)) }

func (s scrape) gauge(name string, value float64, help string) {
	s.sendValid(prometheus.NewConstMetric(s.desc(name, help), prometheus.GaugeValue, value, s.values...))
}

// bound is a gauge that is absent while there is no bound.
func (s scrape) bound(name string, value int, help string) {
	if value > 0 {
		s.gauge(name, float64(value), help)
	}
}

func (s scrape) counter(name string, value float64, help string) {
	s.sendValid(prometheus.NewConstMetric(s.desc(name, help), prometheus.CounterValue, value, s.values...))
}

func (s scrape) histogram(name string, count uint64, sum float64, within map[time.Duration]uint64, help string) {
	buckets := map[float64]uint64{}
	for bound, n := range within {
		buckets[bound.Seconds()] = n
	}
	s.sendValid(prometheus.NewConstHistogram(s.desc(name, help), count, sum, buckets, s.values...))
}

func (s scrape) desc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("snowshed_"+name, help, s.names, nil)
}

// sendValid leaves out a series whose name in the config is not UTF-8, so that the rest of the scrape succeeds.
func (s scrape) sendValid(m prometheus.Metric, err error) {
	if err == nil {
		s.send(m)
	}
}

func oneIf(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}
