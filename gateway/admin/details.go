package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/redislink"
	"github.com/snowshed/snowshed/responsecache"
)

const (
	maxRouteCharts = 96
	// Another instance gets the charts of maxShared routes and backends, and the latest seconds of maxListed routes.
	maxShared, maxListed = 24, 1000
	// The maxHotRoutes busiest cached routes are asked for their hot keys.
	maxHotKeys, maxHotRoutes = 10, 50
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

type hotKey struct {
	Route string `json:"route"`
	responsecache.HotKey
}

// unshared is a header that keeps a route's requests from sharing a copy.
type unshared struct {
	Route string `json:"route"`
	gateway.Unshared
}

type statusView struct {
	gateway.Status
	HotKeys []hotKey `json:"hot_keys"`
}

func (h *Handler) status(*http.Request) (statusView, error) {
	s := h.snapshot()
	return statusView{s.Status, h.hotKeys(s.Routes)}, nil
}

func (h *Handler) hotKeys(routes []gateway.RouteStatus) []hotKey {
	cached := slices.DeleteFunc(slices.Clone(routes), func(r gateway.RouteStatus) bool { return !r.Cached })
	keys := []hotKey{}
	for _, r := range firstOf(cached, maxHotRoutes) {
		for _, k := range h.gateway.HotKeys(r.Name, maxHotKeys) {
			keys = append(keys, hotKey{r.Name, k})
		}
	}
	slices.SortStableFunc(keys, func(a, b hotKey) int { return cmp.Compare(b.Requests, a.Requests) })
	return firstOf(keys, maxHotKeys)
}

func (h *Handler) sharedDetails(s snapshot) details {
	d := h.describe(s, "", maxListed, maxShared)
	d.Backends = firstOf(d.Backends, maxShared)
	return d
}

// describe lists the count most urgent routes that mention filter. The first charts of them have their whole history.
func (h *Handler) describe(s snapshot, filter string, count, charts int) details {
	d := details{
		At: time.Now(), Routes: []routeDetails{}, Backends: s.backends, Cache: s.Cache, Filters: s.Filters, HotKeys: h.hotKeys(s.Routes),
		Redis: s.Redis, RedisLoad: project(s.samples, func(one *sample) redisSample { return one.redis }),
	}
	var routes []gateway.RouteStatus
	urgency := map[string]int{}
	for _, r := range s.Routes {
		if r.Unshared != nil {
			d.Unshared = append(d.Unshared, unshared{r.Name, *r.Unshared})
		}
		if mentions(r, filter) {
			routes, urgency[r.Name] = append(routes, r), s.urgency(r)
		}
	}
	slices.SortStableFunc(d.Unshared, func(a, b unshared) int { return cmp.Compare(b.Requests, a.Requests) })
	slices.SortStableFunc(routes, func(a, b gateway.RouteStatus) int { return cmp.Compare(urgency[b.Name], urgency[a.Name]) })
	d.Unshared, d.AllRoutes = firstOf(d.Unshared, maxNames), len(routes)
	for i, r := range firstOf(routes, count) {
		shown := s.samples
		if i >= charts {
			shown = lastOf(shown, recentLength)
		}
		d.Routes = append(d.Routes, routeDetails{
			RouteStatus: r, Traffic: project(shown, func(one *sample) traffic { return one.routes[r.Name] }), Brief: i >= charts,
			Lately: project(firstOf(s.hits[r.Name], maxNames), func(h routeHit) string { return fmt.Sprintf("%.0f %s", max(h.count, 1), h.text) }),
		})
	}
	return d
}

func mentions(r gateway.RouteStatus, filter string) bool {
	return strings.Contains(strings.ToLower(r.Name+"\n"+r.Match+"\n"+r.Backend), strings.ToLower(filter))
}

// urgency is 3 for a route in trouble, 2 for one that left requests unanswered
// lately, and 1 for one that is under a control or would refuse some in shadow.
func (s snapshot) urgency(r gateway.RouteStatus) int {
	has := func(test func(routeHit) bool) bool { return slices.ContainsFunc(s.hits[r.Name], test) }
	switch {
	case has(routeHit.isTrouble), has(routeHit.isManyDenied):
		return 3
	case has(func(h routeHit) bool { return h.tone == bad || h.hit == hitsBy[gateway.OutcomeFallback] }):
		return 2
	case has(func(h routeHit) bool { return h.tone == "" }), slices.ContainsFunc(s.Controls, func(c gateway.Control) bool { return concerns(c, r) }):
		return 1
	}
	return 0
}

// pick is describe's choice among the routes that another instance has shared.
func (d details) pick(filter string, count int) details {
	if filter != "" {
		d.Unsearched = d.AllRoutes - len(d.Routes)
		d.Routes = slices.DeleteFunc(d.Routes, func(r routeDetails) bool { return !mentions(r.RouteStatus, filter) })
		d.AllRoutes = len(d.Routes)
	}
	d.Routes = firstOf(d.Routes, count)
	return d
}
