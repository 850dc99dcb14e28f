package gateway

import (
	"cmp"
	"context"
	"net/http"
	"runtime/debug"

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
		g.writes.server.Store(&server)
	}
}

// findServer reports whether there is a server to replay through. If Replay
// has not been called, it takes the one that r came in by.
func (g *Gateway) findServer(r *http.Request) bool {
	if g.writes.server.Load() != nil {
		return true
	}
	s, ok := r.Context().Value(http.ServerContextKey).(*http.Server)
	if ok {
		g.writes.server.CompareAndSwap(nil, new(cmp.Or[http.Handler](s.Handler, http.DefaultServeMux)))
	} else if !g.writes.warned.Swap(true) {
		g.log.Error("no write is deferred, since nothing could replay it; call Replay")
	}
	return ok
}

type replayedKey struct{}

// ReplayedIdentity returns the identity that a deferred write had when it was
// accepted. Authentication should trust it in place of a token, which may have
// expired since. ok is false for any other request, and for a write that had no identity.
func ReplayedIdentity(ctx context.Context) (who Identity, ok bool) {
	who, _ = ctx.Value(replayedKey{}).(Identity)
	return who, who.ID != ""
}

// replay sends a stored write as a warm-up does: past the limits, at low priority, and with no event.
func (g *Gateway) replay(w http.ResponseWriter, r *http.Request, stored deferred.Replay) (report deferred.Report) {
	rt, found := g.routeForReplay(r.Method, stored)
	if !found {
		return deferred.Report{NoRoute: true}
	}
	outer := &record{warming: true, whole: true, route: &route{}}
	ctx, cancel := context.WithCancel(context.WithValue(r.Context(), recordKey{g}, outer))
	defer cancel()
	fields := message.Fields(stored.Identity)
	if who := (Identity{ID: fields.Next(), Plan: fields.Next(), Priority: queue.Priority(fields.NextInt())}); who.ID != "" {
		ctx = context.WithValue(WithIdentity(ctx, who), replayedKey{}, who)
	}

	defer func() {
		event := outer.inner.Load()
		if report.Reached = event != nil; report.Reached {
			switch event.Reason {
			case "":
			case ReasonError, ReasonTimeout:
				report.Failure, report.Unsettled = string(event.Reason), rt.unsettled(event.Reason)
			default:
				report.Refused = true
			}
		}
		if panicked := recover(); panicked != nil { // no server stands above to do it
			if report.Failure = "a broken response"; panicked != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so too
				report.Failure = "a panic"
				g.log.Error("handler panicked in a replay", "route", stored.Route, "panic", panicked, "stack", string(debug.Stack()))
			}
		}
		report.OthersSucceed = g.othersSucceeded(stored.Route, rt.backend)
	}()
	(*g.writes.server.Load()).ServeHTTP(w, r.WithContext(ctx))
	return report
}

// routeForReplay follows a route that was renamed, or that no longer defers.
func (g *Gateway) routeForReplay(method string, stored deferred.Replay) (rt *route, found bool) {
	if rt, found = g.policy.Load().byPath.Find(method, stored.Path); found {
		return rt, true
	}
	if rt = g.routeNamed(stored.Route); rt != nil && rt.attached {
		return rt, true
	}
	// The match of an attached route is known only after its first request.
	return &route{}, g.attachedDefers()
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
	if g.writes.server.Load() == nil {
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
