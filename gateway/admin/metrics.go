package admin

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/snowshed/snowshed/gateway"
)

var (
	requests        = counter("requests_total", "Finished requests, by what the client got.", "route", "backend", "outcome", "reason", "limit", "shadow")
	responses       = counter("responses_total", "Finished requests, by the status that was really sent, in shadow too.", "route", "code")
	requestDuration = distribution("request_duration_seconds", "Time from a request's arrival to the end of its response.", "route")
	requestWait     = counter("request_wait_seconds_total", "Time that requests spent in the lines of limits and backends.", "route")
	routeOff        = gauge("route_off", "1 while a control keeps the route from its handler.", "route")

	backendDuration    = distribution("backend_call_duration_seconds", "Time that calls to the backend took.", "backend")
	backendFailures    = counter("backend_failures_total", "Calls to the backend that failed.", "backend")
	backendInFlight    = gauge("backend_in_flight", "Calls to the backend under way.", "backend")
	backendConcurrency = gauge("backend_concurrency", "The configured bound on calls under way.", "backend")
	backendWaiting     = gauge("backend_waiting", "Requests in line for the backend.", "backend")
	backendQueueSize   = gauge("backend_queue_size", "The configured bound on the line.", "backend")
	backendLimit       = gauge("backend_limit", "The bound on calls under way that is in force now.", "backend", "shadow")
	callersHeldBack    = gauge("backend_callers_held_back", "Callers that are held back so that others get their share.", "backend", "shadow")
	routeResting       = gauge("route_resting", "1 while the breaker refuses this route alone.", "route", "backend", "shadow")
	breakerState       = gauge("breaker_state", "1 for the state that the breaker is in.", "backend", "state")

	redisUp       = gauge("redis_up", "1 while every Redis server in use answers and takes writes.")
	redisHearing  = gauge("redis_hearing", "1 while the fleet's broadcasts arrive.")
	redisCalls    = counter("redis_calls_total", "Commands sent to Redis.")
	redisFailures = counter("redis_failures_total", "Commands to Redis that got no usable answer.")
	fleetSize     = gauge("fleet_size", "Instances that this one takes the fleet to have.")

	cacheEntries      = gauge("cache_entries", "Entries in the memory cache.")
	cacheBytes        = gauge("cache_bytes", "Size of the memory cache.")
	invalidationsOwed = gauge("invalidations_owed", "Invalidations that Redis has not confirmed.")
	filterComplete    = gauge("filter_complete", "1 while the existence filter may answer 404.", "filter")
	filterIDs         = gauge("filter_ids", "Ids in the existence filter.", "filter")

	controlsInForce = gauge("controls", "Switches and overrides in force.", "kind")
	ready           = gauge("ready", "0 during a warm-up, a drain and after shutdown.")
	reloadFailed    = gauge("reload_failed", "1 if the latest reload was refused, so an older config is in force.")
)

var metrics = []*metric{
	requests, responses, requestDuration, requestWait, routeOff,
	backendDuration, backendFailures, backendInFlight, backendConcurrency, backendWaiting, backendQueueSize, breakerState,
	backendLimit, callersHeldBack, routeResting,
	redisUp, redisHearing, redisCalls, redisFailures, fleetSize,
	cacheEntries, cacheBytes, invalidationsOwed, filterComplete, filterIDs, identities,
	controlsInForce, ready, reloadFailed,
	roomWaiting, roomWait, roomVisitors, roomRate, roomStopped,
	journalWaiting, journalOldest, journalSetAside, journalMax, journalWarnings, journalLost, journalWrites,
}

var controlKinds = []gateway.ControlKind{
	gateway.ControlRouteOff, gateway.ControlShedBelow, gateway.ControlBreakerOpen,
	gateway.ControlBackendRate, gateway.ControlLimit, gateway.ControlLimitShut, gateway.ControlRoomRate, gateway.ControlRoomStop,
}

type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func counter(name, help string, labels ...string) *metric {
	return newMetric(prometheus.CounterValue, name, help, labels)
}

func gauge(name, help string, labels ...string) *metric {
	return newMetric(prometheus.GaugeValue, name, help, labels)
}

func distribution(name, help string, labels ...string) *metric {
	return newMetric(prometheus.UntypedValue, name, help, labels)
}

func newMetric(kind prometheus.ValueType, name, help string, labels []string) *metric {
	return &metric{desc: prometheus.NewDesc("snowshed_"+name, help, labels, nil), kind: kind}
}
