package breaker

import (
	"slices"
	"strings"
	"time"
)

const (
	// Further routes are not rested alone. A route takes about 5 kB.
	maxRoutes  = 1024
	sweepEvery = time.Second
)

// route is one route's own circuit.
type route struct {
	*circuit
	name     string
	usual    usualTime
	lastUsed time.Duration
}

// worked reports whether the route, which may be nil, has ever succeeded.
func (r *route) worked() bool { return r != nil && r.usual.known }

func (r *route) applicant(from source, write bool) applicant {
	return applicant{source: from, routeWorked: true, rank: r.rank(from, write, true)}
}

type routes struct {
	byID    map[id]*route
	resting int
	swept   time.Duration
}

// forgetFailures keeps the backend's outage from being held against its routes.
func (rs *routes) forgetFailures() {
	for _, r := range rs.byID {
		if r.phase.state == Closed && r.history.failed > 0 {
			r.reset()
		}
	}
}

// Resting returns the routes that are refused alone, sorted.
func (b *Breaker) Resting() []string {
	if b.calm.Load() {
		return nil
	}
	b.mu.Lock()
	defer b.unlock()
	b.sweepRoutes(b.now())
	var names []string
	for _, r := range b.routes.byID {
		if r.phase.state != Closed {
			names = append(names, r.name)
		}
	}
	slices.Sort(names)
	return names
}

// The methods below need b.mu.

// routeFor returns nil for a call with no route, or if there are too many.
func (b *Breaker) routeFor(name string, key id, now time.Duration) *route {
	if key == 0 {
		return nil
	}
	r := b.routes.byID[key]
	if r == nil {
		b.sweepRoutes(now)
		if len(b.routes.byID) >= maxRoutes {
			return nil
		}
		r = b.newRoute(strings.Clone(name), key)
		b.routes.byID[key] = r
	}
	r.lastUsed = now
	return r
}

func (b *Breaker) newRoute(name string, key id) *route {
	r := &route{name: name}
	r.circuit = newCircuit(b, func(from, to State) {
		switch {
		case from == Closed:
			b.routes.resting++
		case to == Closed:
			b.routes.resting--
		default:
			return
		}
		if b.cfg.OnRest != nil {
			b.unheard = append(b.unheard, func() { b.cfg.OnRest(name, to != Closed) })
		}
	})
	r.mayOpen = func(now time.Duration) bool {
		since := now - b.cfg.Window
		_, othersSucceed := b.backend.history.proofAgainst(group{routes: []id{key}}, r.history.failuresSince(since), since)
		return b.backend.phase.state == Closed && (othersSucceed || b.backend.culprits.has(source{route: key}))
	}
	return r
}

// sweepRoutes ends the rest of routes that nobody asks for any more, and drops
// idle routes when there is no room for new ones.
func (b *Breaker) sweepRoutes(now time.Duration) {
	full := len(b.routes.byID) >= maxRoutes
	if now-b.routes.swept < sweepEvery || !full && b.routes.resting == 0 {
		return
	}
	b.routes.swept = now
	for key, r := range b.routes.byID {
		if now-r.lastUsed-b.cfg.OpenFor <= b.cfg.Window {
			continue
		}
		if r.phase.state != Closed {
			r.reset()
		}
		if full {
			r.mayOpen = func(time.Duration) bool { return false } // a call may still be out
			delete(b.routes.byID, key)
		}
	}
}

func (b *Breaker) usualOf(r *route) *usualTime {
	if r == nil {
		return &b.usual
	}
	return &r.usual
}

// usualTime is a moving average of how long successful calls take.
type usualTime struct {
	mean  time.Duration
	known bool
}

func (u *usualTime) add(took time.Duration) {
	if !u.known {
		u.mean, u.known = took, true
	}
	u.mean += (took - u.mean) / 32
}
