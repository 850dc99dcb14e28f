package admin

import (
	"cmp"
	"maps"
	"net/http"
	"slices"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/responsecache"
)

const (
	maxHotKeys   = 10
	maxHotRoutes = 50 // the busiest cached routes are asked for their hot keys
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

func project[From, To any](all []From, pick func(From) To) []To {
	picked := make([]To, len(all))
	for i, one := range all {
		picked[i] = pick(one)
	}
	return picked
}

func firstOf[T any](all []T, n int) []T { return all[:min(n, len(all))] }

func lastOf[T any](all []T, n int) []T { return all[max(0, len(all)-n):] }

// heaviest returns the n names with the largest weights, largest first.
func heaviest(weights map[string]float32, n int) []string {
	return firstOf(slices.SortedFunc(maps.Keys(weights), func(a, b string) int {
		return cmp.Or(cmp.Compare(weights[b], weights[a]), cmp.Compare(a, b))
	}), n)
}

func hasControl(controls []gateway.Control, kind gateway.ControlKind, target string) bool {
	return slices.ContainsFunc(controls, func(c gateway.Control) bool { return c.Kind == kind && c.Target == target })
}

// orEmpty makes JSON say [] and not null.
func orEmpty[T any](all []T) []T {
	if all == nil {
		return []T{}
	}
	return all
}

func sortedUnion(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

func addRates(to, more map[string]float32) {
	for name, rate := range more {
		to[name] += rate
	}
}
