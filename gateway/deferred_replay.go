package gateway

import (
	"cmp"
	"context"
	"net/http"

	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/gateway/internal/deferred"
	"github.com/snowshed/snowshed/internal/journal"
)

// Replay starts to send deferred writes through server, which is the whole of
// the application: the gateway, its handlers, and all middleware in front of
// them. Backends' health paths are asked through it too. Call it once server has all of its routes.
func (g *Gateway) Replay(server http.Handler) {
	if server != nil {
		g.engine.Server.SetHandler(server)
	}
}

// ReplayedIdentity returns the identity that a deferred write had when it was
// accepted. Authentication should trust it in place of a token, which may have
// expired since. ok is false for any other request, and for a write that had no identity.
func ReplayedIdentity(ctx context.Context) (who Identity, ok bool) {
	who = Identity(chain.ReplayedIdentity(ctx))
	return who, who.ID != ""
}

func (g *Gateway) replay(w http.ResponseWriter, r *http.Request, stored deferred.Replay) deferred.Report {
	rt, found := g.routeForReplay(r.Method, stored)
	if !found {
		return deferred.Report{NoRoute: true}
	}
	return g.engine.Replay(rt, w, r, stored)
}

// routeForReplay follows a route that was renamed, or that no longer defers.
func (g *Gateway) routeForReplay(method string, stored deferred.Replay) (rt *chain.Route, found bool) {
	if rt := g.policy.Load().run.ForPath(method, stored.Path); rt != nil {
		return rt, true
	}
	if rt := g.routeNamed(stored.Route); rt != nil && rt.run.Source == chain.FromCode {
		return rt.run, true
	}
	// The match of an attached route is known only after its first request.
	return &chain.Route{}, g.attachedDefers()
}

func (g *Gateway) replayWorkers(routeName string) int {
	if g.engine.Server.Handler() == nil {
		return 0
	}
	rt := g.routeNamed(routeName)
	if rt == nil {
		return 2
	}
	backend := rt.policy.cfg.Backends[rt.Backend]
	return g.engine.ReplayWorkers(rt.Backend, backend.Queue != nil, rt.Concurrency, backend.Concurrency)
}

func (g *Gateway) readyForReplay(routeName string) bool {
	rt := g.routeNamed(routeName)
	return rt == nil || g.engine.Ready(rt.run)
}

func (g *Gateway) durabilityOf(routeName string) (d journal.Durability, defers bool) {
	if rt := g.routeNamed(routeName); rt != nil && rt.Defer != nil {
		return rt.run.Defer.Terms.Durability, true
	}
	return d, false
}

func (p *policy) vitals() map[string]*chain.Vitals {
	byName := map[string]*chain.Vitals{}
	for name, b := range p.backends {
		byName[name] = &chain.Vitals{
			Name: name, Load: b.load, Gates: b.enforced.Backend, Probes: b.enforced.guards,
			OpenFor: cmp.Or(b.Breaker, &Breaker{}).OpenFor, Timeout: b.Timeout, Health: b.Health, URL: b.url,
		}
	}
	return byName
}
