package admin

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/redislink"
	"github.com/snowshed/snowshed/responsecache"
)

const (
	maxRouteCharts = 96
	maxUnshared    = 5
	// maxShared bounds the routes, and the backends, whose details go to another instance.
	maxShared = 24
	// hitSeconds is how long a route stays first after a request of its went unanswered.
	hitSeconds = 30
)

// details is what the page shows of one instance. Instances read one another's.
type details struct {
	At        time.Time              `json:"at"` // by that instance's clock
	Routes    []routeDetails         `json:"routes"`
	AllRoutes int                    `json:"all_routes"` // before the list was cut
	Backends  []backendDetails       `json:"backends"`
	Redis     *redislink.Status      `json:"redis"`
	RedisLoad []redisSample          `json:"redis_load"`
	Cache     responsecache.Stats    `json:"cache"`
	Filters   []gateway.FilterStatus `json:"filters"`
	HotKeys   []hotKey               `json:"hot_keys"`
	Unshared  []unshared             `json:"unshared"`
}

// unshared is a header that keeps a route's requests from sharing a copy.
type unshared struct {
	Route string `json:"route"`
	gateway.Unshared
}

// mostUnshared looks at all routes, whichever of them the page has charts for.
func mostUnshared(routes []gateway.RouteStatus) (all []unshared) {
	for _, r := range routes {
		if r.Unshared != nil {
			all = append(all, unshared{r.Name, *r.Unshared})
		}
	}
	slices.SortStableFunc(all, func(a, b unshared) int { return cmp.Compare(b.Requests, a.Requests) })
	return firstOf(all, maxUnshared)
}

type routeDetails struct {
	gateway.RouteStatus
	Traffic []traffic `json:"traffic"`
}

type backendDetails struct {
	gateway.BackendStatus
	Condition condition       `json:"condition"`
	Load      []backendSample `json:"load"`
}

// routeQuery picks the first Count routes that mention Filter.
type routeQuery struct {
	Filter string
	Count  int
}

func (q routeQuery) matches(r gateway.RouteStatus) bool {
	return strings.Contains(strings.ToLower(r.Name+"\n"+r.Match+"\n"+r.Backend), strings.ToLower(q.Filter))
}

func (h *Handler) sharedDetails() details {
	samples := h.history.all()
	d := describe(h.statusAfter(samples), samples, routeQuery{Count: maxShared})
	d.Backends = firstOf(d.Backends, maxShared)
	return d
}

// describe puts first the routes and backends that are in trouble.
func describe(status statusView, samples []*sample, q routeQuery) details {
	d := details{
		At: time.Now(), Redis: status.Redis, Cache: status.Cache, Filters: status.Filters, HotKeys: status.HotKeys,
		Unshared:  mostUnshared(status.Routes),
		RedisLoad: project(samples, func(s *sample) redisSample { return s.redis }),
	}
	routes := slices.DeleteFunc(slices.Clone(status.Routes), func(r gateway.RouteStatus) bool { return !q.matches(r) })
	urgency := urgencyOf(routes, status.Controls, samples)
	slices.SortStableFunc(routes, func(a, b gateway.RouteStatus) int { return cmp.Compare(urgency[b.Name], urgency[a.Name]) })
	d.AllRoutes = len(routes)
	d.Routes = project(firstOf(routes, q.Count), func(r gateway.RouteStatus) routeDetails {
		return routeDetails{r, project(samples, func(s *sample) traffic { return s.routes[r.Name] })}
	})

	d.Backends = project(status.Backends, func(b gateway.BackendStatus) backendDetails {
		load := loadOf(b.Name, samples)
		return backendDetails{b, conditionOf(b, load, status.Controls), load}
	})
	slices.SortStableFunc(d.Backends, func(a, b backendDetails) int {
		return cmp.Or(cmp.Compare(oneIf(b.Condition.troubled()), oneIf(a.Condition.troubled())), cmp.Compare(b.Calls, a.Calls))
	})
	return d
}

// urgencyOf is 2 for a route that left requests unanswered lately, and 1 for one that is under a control.
func urgencyOf(routes []gateway.RouteStatus, controls []gateway.Control, samples []*sample) map[string]int {
	urgency, limits := map[string]int{}, map[string]bool{}
	for _, c := range controls {
		if c.Kind == gateway.ControlLimit || c.Kind == gateway.ControlLimitShut {
			limits[c.Target] = true
		}
	}
	for _, r := range routes {
		if r.Off {
			urgency[r.Name] = 1
		}
		for name := range r.Limits {
			if limits[name] {
				urgency[r.Name] = 1
			}
		}
	}
	for _, s := range lastOf(samples, hitSeconds) {
		for from, t := range s.degraded {
			if t.total() > t.of(gateway.OutcomeStale) {
				urgency[from.route] = 2
			}
		}
	}
	return urgency
}

// pick applies a query to the routes that another instance has shared.
func (d details) pick(q routeQuery) details {
	if q.Filter != "" {
		d.Routes = slices.DeleteFunc(d.Routes, func(r routeDetails) bool { return !q.matches(r.RouteStatus) })
		d.AllRoutes = len(d.Routes)
	}
	d.Routes = firstOf(d.Routes, q.Count)
	return d
}
