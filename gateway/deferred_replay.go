package gateway

import (
	"context"
	"errors"
	"net/http"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/gateway/internal/deferred"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/queue"
)

// maxReplays bounds one route's replays on one instance.
const maxReplays = 16

// Replay starts to send deferred writes through server, which is the whole of
// the application: the gateway, its handlers, and all middleware in front of
// them. Call it once server has all of its routes.
func (g *Gateway) Replay(server http.Handler) {
	if server != nil {
		g.engine.Server.SetHandler(server)
	}
}

type replayedKey struct{}

// ReplayedIdentity returns the identity that a deferred write had when it was
// accepted. Authentication should trust it in place of a token, which may have
// expired since. ok is false for any other request, and for a write that had no identity.
func ReplayedIdentity(ctx context.Context) (who Identity, ok bool) {
	who, _ = ctx.Value(replayedKey{}).(Identity)
	return who, who.ID != ""
}

// replay sends a stored write through the server: past the limits, at low priority, and with no event.
func (g *Gateway) replay(w http.ResponseWriter, r *http.Request, stored deferred.Replay) deferred.Report {
	rt, found := g.routeForReplay(r.Method, stored)
	if !found {
		return deferred.Report{NoRoute: true}
	}
	ctx, fields := g.engine.Server.Context(r.Context()), message.Fields(stored.Identity)
	if who := (Identity{ID: fields.Next(), Plan: fields.Next(), Priority: queue.Priority(fields.NextInt())}); who.ID != "" {
		ctx = context.WithValue(WithIdentity(ctx, who), replayedKey{}, who)
	}
	trip := g.engine.Send(chain.Replay, g.engine.Server.Handler(), w, r.WithContext(ctx), stored.Path)

	report := deferred.Report{OthersSucceed: g.othersSucceeded(stored.Route, rt.backend())}
	if res := trip.Result; res != nil {
		report.Reached, report.Unsettled = res.Call != chain.NotCalled, rt.run.Unsettled(res.Call)
		if res.Reason == admit.Failed || res.Reason == admit.TimedOut {
			report.Failure = string(res.Reason)
		} else {
			report.Refused = res.Reason != "" // by its own gates, or by those of a guard in its handler
		}
	}
	if errors.Is(trip.Panic, http.ErrAbortHandler) {
		report.Failure = "a broken response"
	} else if trip.Panic != nil {
		report.Failure = "a panic"
	}
	return report
}

// routeForReplay follows a route that was renamed, or that no longer defers.
func (g *Gateway) routeForReplay(method string, stored deferred.Replay) (rt *route, found bool) {
	p := g.policy.Load()
	if run := p.run.ForPath(method, stored.Path); run != nil {
		return p.byName[run.Name], true
	}
	if rt = g.routeNamed(stored.Route); rt != nil && rt.run.Source == chain.FromCode {
		return rt, true
	}
	// The match of an attached route is known only after its first request.
	return &route{policy: p, run: &chain.Route{}}, g.attachedDefers()
}

// othersSucceeded reports whether a call to b has succeeded since the route's last replay.
func (g *Gateway) othersSucceeded(routeName string, b *backend) bool {
	if b == nil {
		return false
	}
	load := b.load.Status()
	before, known := g.writes.successes.Swap(routeName, int64(load.Calls-load.Failures))
	return known && int64(load.Calls-load.Failures) > before.(int64)
}

// replayWorkers leaves half of the slots to clients, who may have no queue to wait in.
func (g *Gateway) replayWorkers(routeName string) int {
	if g.engine.Server.Handler() == nil {
		return 0
	}
	workers := maxReplays
	rt := g.routeNamed(routeName)
	if rt == nil {
		return 2
	}
	for _, slots := range []int{rt.Concurrency, rt.policy.cfg.Backends[rt.Backend].Concurrency} {
		if slots > 0 {
			workers = min(workers, max(slots/2, 1))
		}
	}
	return workers
}
