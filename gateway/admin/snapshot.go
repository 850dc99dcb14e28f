package admin

import (
	"cmp"
	"slices"

	"github.com/snowshed/snowshed/gateway"
)

// A snapshot is this instance's status with its last two minutes. All that the dashboard shows of it is made from one.
type snapshot struct {
	gateway.Status // with the busiest routes first
	samples        []*sample
	backends       []backendDetails // those in trouble first
	// recent is the mean rate of each series in the last recentLength seconds, and now is their sum.
	recent map[*series]float32
	now    traffic
	hits   map[string][]routeHit // by route, the most frequent first
}

func (h *Handler) snapshot() snapshot {
	s := snapshot{Status: h.gateway.Status(), samples: *h.history.Load(), recent: map[*series]float32{}}
	s.Routes, s.Backends, s.Filters, s.Controls = orEmpty(s.Routes), orEmpty(s.Backends), orEmpty(s.Filters), orEmpty(s.Controls)
	s.hits = hitsIn(s.samples)

	requests := map[string]float32{}
	for _, one := range s.samples {
		for name, t := range one.routes {
			requests[name] += t.total()
		}
	}
	slices.SortStableFunc(s.Routes, func(a, b gateway.RouteStatus) int { return cmp.Compare(requests[b.Name], requests[a.Name]) })

	recent := lastOf(s.samples, recentLength)
	for _, one := range recent {
		addTo(s.recent, one.requests)
	}
	for one := range s.recent {
		s.recent[one] /= float32(len(recent))
		s.now = s.now.plus(only(one.got(), s.recent[one]))
	}

	s.backends = project(s.Backends, func(b gateway.BackendStatus) backendDetails {
		load := project(s.samples, func(one *sample) backendSample { return one.backends[b.Name] })
		return backendDetails{b, conditionOf(b, load, s.Controls), load}
	})
	slices.SortStableFunc(s.backends, func(a, b backendDetails) int {
		return cmp.Or(cmp.Compare(oneIf(b.Condition.troubled()), oneIf(a.Condition.troubled())), cmp.Compare(b.Calls, a.Calls))
	})
	return s
}
