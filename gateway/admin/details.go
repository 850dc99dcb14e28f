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
	// Another instance gets the charts of maxShared routes and backends, and the latest seconds of maxListed routes.
	maxShared, maxListed = 24, 1000
)

// details is what the page shows of one instance. Instances read one another's.
type details struct {
	At        time.Time      `json:"at"` // by that instance's clock
	Routes    []routeDetails `json:"routes"`
	AllRoutes int            `json:"all_routes"` // before the list was cut
	// Unsearched counts the routes that another instance has not shared, and the filter has therefore not seen.
	Unsearched int                    `json:"unsearched,omitempty"`
	Backends   []backendDetails       `json:"backends"`
	Redis      *redislink.Status      `json:"redis"`
	RedisLoad  []redisSample          `json:"redis_load"`
	Cache      responsecache.Stats    `json:"cache"`
	Filters    []gateway.FilterStatus `json:"filters"`
	HotKeys    []hotKey               `json:"hot_keys"`
	Unshared   []unshared             `json:"unshared"`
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
	// Brief says that Traffic holds the recent seconds alone.
	Brief bool `json:"brief,omitempty"`
	// Lately says which requests were turned away in the last hitSeconds.
	Lately []string `json:"lately,omitempty"`
}

type backendDetails struct {
	gateway.BackendStatus
	Condition condition       `json:"condition"`
	Load      []backendSample `json:"load"`
}

// routeQuery picks the first Count routes that mention Filter. The first Charts of them have their whole history.
type routeQuery struct {
	Filter        string
	Count, Charts int
}

func (q routeQuery) matches(r gateway.RouteStatus) bool {
	return strings.Contains(strings.ToLower(r.Name+"\n"+r.Match+"\n"+r.Backend), strings.ToLower(q.Filter))
}

func (h *Handler) sharedDetails() details {
	samples := h.history.all()
	d := describe(h.statusAfter(samples), samples, routeQuery{Count: maxListed, Charts: maxShared})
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
	hits := countHits(samples)
	urgency := urgencyOf(routes, status.Controls, hits, troublesOf(samples))
	slices.SortStableFunc(routes, func(a, b gateway.RouteStatus) int { return cmp.Compare(urgency[b.Name], urgency[a.Name]) })
	d.AllRoutes = len(routes)
	d.Routes = []routeDetails{}
	for i, r := range firstOf(routes, q.Count) {
		shown := samples
		if i >= q.Charts {
			shown = lastOf(samples, recentLength)
		}
		d.Routes = append(d.Routes, routeDetails{r, project(shown, func(s *sample) traffic { return s.routes[r.Name] }), i >= q.Charts, describeHits(hits[r.Name])})
	}

	d.Backends = project(status.Backends, func(b gateway.BackendStatus) backendDetails {
		load := loadOf(b.Name, samples)
		return backendDetails{b, conditionOf(b, load, status.Controls), load}
	})
	slices.SortStableFunc(d.Backends, func(a, b backendDetails) int {
		return cmp.Or(cmp.Compare(oneIf(b.Condition.troubled()), oneIf(a.Condition.troubled())), cmp.Compare(b.Calls, a.Calls))
	})
	return d
}

// urgencyOf is 3 for a route in trouble, 2 for one that left requests unanswered
// lately, and 1 for one that is under a control or would refuse some in shadow.
func urgencyOf(routes []gateway.RouteStatus, controls []gateway.Control, hits map[string]map[hit]float32, troubles []trouble) map[string]int {
	urgency := map[string]int{}
	for _, r := range routes {
		if slices.ContainsFunc(controls, func(c gateway.Control) bool { return concerns(c, r) }) {
			urgency[r.Name] = 1
		}
		for h := range hits[r.Name] {
			if h.Shadow {
				urgency[r.Name] = max(urgency[r.Name], 1)
			} else if slices.Contains(degraded, h.Cause) {
				urgency[r.Name] = 2
			}
		}
	}
	for _, t := range troubles {
		urgency[t.Route] = 3
	}
	return urgency
}

// pick applies a query to the routes that another instance has shared.
func (d details) pick(q routeQuery) details {
	if q.Filter != "" {
		d.Unsearched = d.AllRoutes - len(d.Routes)
		d.Routes = slices.DeleteFunc(d.Routes, func(r routeDetails) bool { return !q.matches(r.RouteStatus) })
		d.AllRoutes = len(d.Routes)
	}
	d.Routes = firstOf(d.Routes, q.Count)
	return d
}
