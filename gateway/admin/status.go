package admin

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/responsecache"
)

const (
	maxHotKeys     = 10
	maxHotRoutes   = 50 // the busiest cached routes are asked for their hot keys
	maxRouteCharts = 96
)

type statusView struct {
	gateway.Status
	HotKeys []hotKey `json:"hot_keys"`
}

type hotKey struct {
	Route string `json:"route"`
	responsecache.HotKey
}

func (h *Handler) status(*http.Request) (statusView, error) {
	return h.statusAfter(h.history.all()), nil
}

// statusAfter puts first the routes that were busiest in the samples.
func (h *Handler) statusAfter(samples []*sample) statusView {
	s := h.gateway.Status()
	s.Routes, s.Backends, s.Filters, s.Controls = orEmpty(s.Routes), orEmpty(s.Backends), orEmpty(s.Filters), orEmpty(s.Controls)
	requests := map[string]float32{}
	for _, one := range samples {
		for name, t := range one.routes {
			requests[name] += t.total()
		}
	}
	slices.SortStableFunc(s.Routes, func(a, b gateway.RouteStatus) int { return cmp.Compare(requests[b.Name], requests[a.Name]) })
	return statusView{Status: s, HotKeys: h.hotKeys(s.Routes)}
}

func (h *Handler) hotKeys(routes []gateway.RouteStatus) []hotKey {
	cached := slices.DeleteFunc(slices.Clone(routes), func(r gateway.RouteStatus) bool { return !r.Cached })
	keys := []hotKey{}
	for _, r := range firstOf(cached, maxHotRoutes) {
		for _, k := range h.gateway.HotKeys(r.Name, maxHotKeys) {
			keys = append(keys, hotKey{Route: r.Name, HotKey: k})
		}
	}
	slices.SortStableFunc(keys, func(a, b hotKey) int { return cmp.Compare(b.Requests, a.Requests) })
	return firstOf(keys, maxHotKeys)
}

// liveView is all that the dashboard draws. Its Routes are only those on show.
type liveView struct {
	statusView
	MatchingRoutes int                        `json:"matching_routes"`
	MaxRoutes      int                        `json:"max_routes"`
	CanChange      bool                       `json:"can_change"`
	Actions        []actionView               `json:"actions"`
	Seconds        int                        `json:"seconds"`
	Outcomes       []gateway.Outcome          `json:"outcomes"`
	Traffic        []traffic                  `json:"traffic"`
	RouteTraffic   [][]traffic                `json:"route_traffic"` // in the order of Routes
	BackendLoad    map[string][]backendSample `json:"backend_load"`
	RedisLoad      []redisSample              `json:"redis_load"`
}

type actionView struct {
	Group string `json:"group"`
	Label string `json:"label"`
}

func (h *Handler) live(r *http.Request) (liveView, error) {
	samples := h.history.all()
	v := liveView{
		statusView: h.statusAfter(samples), MaxRoutes: maxRouteCharts, CanChange: h.access.hasToken, Seconds: historyLength, Outcomes: outcomes[:],
		Traffic:     project(samples, func(s *sample) traffic { return s.all }),
		RedisLoad:   project(samples, func(s *sample) redisSample { return s.redis }),
		Actions:     project(h.actions, func(a Action) actionView { return actionView{a.Group, a.Label} }),
		BackendLoad: map[string][]backendSample{},
	}
	filter := strings.ToLower(r.URL.Query().Get("filter"))
	v.Routes = slices.DeleteFunc(v.Routes, func(r gateway.RouteStatus) bool {
		return !strings.Contains(strings.ToLower(r.Name+"\n"+r.Match+"\n"+r.Backend), filter)
	})
	v.MatchingRoutes = len(v.Routes)
	wanted, _ := strconv.Atoi(r.URL.Query().Get("routes"))
	v.Routes = firstOf(v.Routes, min(max(wanted, 0), maxRouteCharts))
	v.RouteTraffic = project(v.Routes, func(r gateway.RouteStatus) []traffic {
		return project(samples, func(s *sample) traffic { return s.routes[r.Name] })
	})
	for _, b := range v.Backends {
		v.BackendLoad[b.Name] = project(samples, func(s *sample) backendSample { return s.backends[b.Name] })
	}
	return v, nil
}

func project[From, To any](all []From, pick func(From) To) []To {
	picked := make([]To, len(all))
	for i, one := range all {
		picked[i] = pick(one)
	}
	return picked
}

func firstOf[T any](all []T, n int) []T { return all[:min(n, len(all))] }

// orEmpty makes JSON say [] and not null.
func orEmpty[T any](all []T) []T {
	if all == nil {
		return []T{}
	}
	return all
}
