package chain

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/deferred"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/queue"
)

// replay is a deferred write on its way through the server. It travels in the context.
type replay struct {
	who client.Identity
	// sentWith is the context with which it was sent, and holds who.
	sentWith context.Context
	// believed says that the application has asked for who.
	believed      atomic.Bool
	authenticated atomic.Bool
	// Middleware with a timeout may answer, and pass the request on later. So
	// whether it has reached the gates is settled once, by whichever comes first.
	progress atomic.Int32
}

const (
	onItsWay = iota
	arrived
	givenUp
)

type replayKey struct{}

// ReplayedIdentity is gateway.ReplayedIdentity.
func ReplayedIdentity(ctx context.Context) client.Identity {
	rp, _ := ctx.Value(replayKey{}).(*replay)
	if rp == nil {
		return client.Identity{}
	}
	rp.believed.Store(true)
	return rp.who
}

// routeOf follows a stored write's route, if that was renamed or no longer defers. It returns nil if it is gone.
func (e *Engine) routeOf(method string, stored deferred.Replay) *Route {
	if rt := e.Policy.Load().ForPath(method, stored.Path); rt != nil {
		return rt
	}
	if rt := e.RouteNamed(stored.Route); rt != nil && rt.Source == FromCode {
		return rt
	}
	if e.attachedDefers() { // the match of an attached route is known only after its first request
		return &Route{}
	}
	return nil
}

// replay sends a stored write through the server: past the limits, at low priority, and with no event.
func (e *Engine) replay(w http.ResponseWriter, r *http.Request, stored deferred.Replay) deferred.Report {
	rt := e.routeOf(r.Method, stored)
	if rt == nil {
		return deferred.Report{NoRoute: true}
	}
	e.replaying.Add(1)
	defer e.replaying.Add(-1)
	fields := message.Fields(stored.Identity)
	rp := &replay{who: client.Identity{ID: fields.Next(), Plan: fields.Next(), Priority: queue.Priority(fields.NextInt())}}
	rp.sentWith = context.WithValue(e.Server.Context(r.Context()), replayKey{}, rp)
	if rp.who.ID != "" {
		rp.sentWith = client.WithIdentity(rp.sentWith, rp.who)
	}
	trip := e.Send(Replay, e.Server.Handler(), w, r.WithContext(rp.sentWith), stored.Path)

	report := deferred.Report{Unsent: rp.progress.CompareAndSwap(onItsWay, givenUp), Authenticated: rp.authenticated.Load()}
	if b := e.backend(rt.Backend); b != nil {
		report.OthersSucceed = b.monitor.OthersSucceeded(stored.Route)
	}
	if res := trip.Result; res != nil {
		report.Unsent, report.Unsettled = res.Call.unsent(), rt.Unsettled(res.Call)
		report.Passed = res.Passed && !report.Unsent
		if redirected := res.Status == http.StatusFound || res.Status == http.StatusSeeOther; redirected && !report.Authenticated {
			// The write needs no login, or authentication behind the gateway has accepted the stored identity, or the session has outlasted the handler.
			fromGuest := rp.who.ID == "" && rt.Defer != nil && rt.Defer.Anonymous
			report.Authenticated = fromGuest || rp.who.ID != "" && rp.believed.Load() || e.stillKnows(r.Context(), r, rp.who.ID)
		}
		report.Unreachable = res.Call == TimedOut || errors.Is(res.Err, errUnreachable)
		if res.Reason == admit.Failed || res.Reason == admit.TimedOut {
			report.Failure = string(res.Reason)
		} else {
			report.Refusal = string(res.Reason)
		}
	} else if !report.Unsent { // it was answered from outside while its handler ran
		report.Failure, report.Unreachable, report.Unsettled = string(admit.TimedOut), true, rt.Unsettled(TimedOut)
	}
	if errors.Is(trip.Panic, http.ErrAbortHandler) {
		report.Failure = "a broken response"
	} else if trip.Panic != nil {
		report.Failure = "a panic"
	}
	return report
}

// unsent reports whether the handler surely did not get the request.
func (e Ending) unsent() bool { return e == NotCalled || e == NotSent }

// replayArrives reports whether a replay that has reached the gates is still waited for.
func (q *run) replayArrives() bool {
	rp, _ := q.ctx.Value(replayKey{}).(*replay)
	if rp == nil {
		return true
	}
	rp.authenticated.Store(q.authenticationPassed(rp))
	return rp.progress.CompareAndSwap(onItsWay, arrived) || rp.progress.Load() == arrived
}

// authenticationPassed reports whether a replay is known to be authenticated, so
// that its handler's redirect is not one to a login page. Middleware in front
// must have set an identity for this very request, or accepted the stored one.
func (q *run) authenticationPassed(rp *replay) bool {
	ctx := q.client.HTTP.Context()
	return client.IdentityOf(ctx).ID != "" && (rp.believed.Load() || !client.SameIdentity(ctx, rp.sentWith))
}

// hideAccepted keeps a client from posing as a replay.
func hideAccepted(r *http.Request) {
	if len(r.Header[deferred.AcceptedHeader])+len(r.Header[deferred.AcceptedAlias]) > 0 && r.Context().Value(replayKey{}) == nil {
		deferred.RemoveAccepted(r.Header)
	}
}

// ready reports whether a write of the route that has only one try is worth sending now.
func (e *Engine) ready(route string) bool {
	rt := e.RouteNamed(route)
	if rt == nil {
		return true
	}
	if rt.Mode == Enforce && rt.Gate.Refusal(admit.Request{Route: rt.Name, Write: true}) != nil {
		return false
	}
	b := e.backend(rt.Backend)
	return b == nil || b.monitor.Ready()
}

// maxReplays bounds one route's replays on one instance.
const maxReplays = 1024

// replayWorkers is the most writes of a route that this instance may replay at once. In a queue, clients
// go first anyway. Without one, they are left the slots that they use and an eighth more.
func (e *Engine) replayWorkers(route string) int {
	rt := e.RouteNamed(route)
	switch {
	case e.Server.Handler() == nil:
		return 0
	case rt == nil:
		return 2
	}
	clients, workers, slots, queued := 0, maxReplays, []int{rt.Concurrency}, false
	if b := e.backend(rt.Backend); b != nil {
		clients = max(b.Load.Status().InFlight-int(e.replaying.Load()), 0)
		slots, queued = append(slots, b.Concurrency), b.Enforced.Wait() > 0
	}
	for _, n := range slots {
		switch {
		case n > 0 && queued:
			workers = min(workers, n)
		case n > 0:
			workers = min(workers, max(n*7/8-clients, n/2, 1))
		}
	}
	return workers
}
