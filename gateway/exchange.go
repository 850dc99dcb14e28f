package gateway

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/pattern"
	"github.com/snowshed/snowshed/queue"
	"github.com/snowshed/snowshed/redislink"
	"github.com/snowshed/snowshed/responsecache"
)

// exchange is one request on its way through the chain. It is also the context
// of that request's Redis calls, and the cache's Origin.
type exchange struct {
	redislink.Scope
	gateway *Gateway
	route   *route
	handler handler
	// params are the framework's. If nil, they are read from path.
	params Adapter
	path   string

	w     http.ResponseWriter
	r     *http.Request
	outer *progress

	spent     []spentToken
	spentRoom [1]spentToken
	fieldRoom [1]string
	sent      bool // a response has begun, so no other can take its place
	detached  bool // no client waits for it, so it may stand in line

	observers *[]*observer
	began     time.Time
	event     Event
	// inner is the event of another route that was mounted inside this one.
	inner atomic.Pointer[Event]
}

// handler is what the chain protects.
type handler interface {
	Next(w http.ResponseWriter, r *http.Request) (cutOff bool, err error)
}

func (g *Gateway) newExchange(rt *route, w http.ResponseWriter, r *http.Request, h handler) *exchange {
	x := &exchange{gateway: g, route: rt, handler: h, w: w, r: r, outer: g.progressOf(r)}
	x.Context = r.Context()
	x.spent = x.spentRoom[:0]
	for _, token := range x.outer.spent {
		if token.limit.rehearsed == (rt.Mode != Enforce) { // the two kinds have buckets of their own
			x.spent = append(x.spent, token)
		}
	}
	x.event = Event{Route: rt.Name, Backend: rt.Backend, Shadow: rt.Mode == Shadow}
	if x.outer.limited && rt.Mode == Shadow {
		x.event.Outcome = OutcomeLimited
	} else if x.observers = g.observers.Load(); x.observers != nil {
		x.began = time.Now()
	}
	return x
}

// param returns a path parameter, decoded exactly once.
func (x *exchange) param(name string) string {
	if x.params != nil {
		return x.params.Param(name)
	}
	return x.route.match.Param(x.path, name)
}

func (x *exchange) expand(tags []pattern.Tag) []string {
	names := make([]string, len(tags))
	for i, tag := range tags {
		names[i] = tag.Expand(x.param)
	}
	return names
}

func (x *exchange) priority() queue.Priority {
	if x.outer.warming {
		return queue.Low
	}
	return x.route.Priority
}

// looksUp reports whether the request's id must exist already. On a route for
// any method, a write may be what creates it.
func (x *exchange) looksUp() bool {
	return !isWrite(x.r.Method) || x.route.match.Method != "" && x.route.creates == nil
}

func (x *exchange) checkParams() bool {
	if x.route.Mode == Off {
		return true
	}
	for _, rule := range x.route.params {
		if !rule.whole.MatchString(x.param(rule.name)) {
			return !x.turnAway(OutcomeRejected, Refusal{Status: http.StatusBadRequest, Message: rule.complaint})
		}
	}
	return true
}

// conclude records the outcome. In shadow, the first one stands: it is where
// Enforce would have ended the request.
func (x *exchange) conclude(outcome Outcome, reason Reason) {
	if x.event.Outcome == "" || x.route.Mode == Enforce {
		x.event.Outcome, x.event.Reason = outcome, reason
	}
}

func (x *exchange) noteAnswer(a responsecache.Answer) {
	x.sent = false // the cache knows what has been sent, and aborts by itself
	if a.Status != 0 {
		x.event.Status = a.Status
	}
	switch {
	case a.Source == responsecache.FreshCopy:
		x.conclude(OutcomeFresh, "")
	case a.Source == responsecache.StaleCopy && a.Despite != nil:
		x.conclude(OutcomeStale, reasonOf(a.Despite))
	case a.Source == responsecache.StaleCopy:
		x.conclude(OutcomeStale, "")
	case a.Status != 0 && x.event.Outcome == "":
		x.conclude(OutcomeRejected, "") // only-if-cached, and it was not
	}
}

// rehearse asks in shadow what admit would, of gates of its own, and refuses nothing.
func (x *exchange) rehearse(ctx context.Context, p *permit, attempt responsecache.Attempt) {
	rt, switches := x.route, x.gateway.switches.Load()
	switch {
	case attempt.Needless:
		x.conclude(OutcomeFresh, "")
	case x.event.Outcome != "":
	case rt.exists != nil && x.looksUp() && rt.exists.Absent(ctx, x.param(rt.Exists.Param)):
		x.conclude(OutcomeRejected, "")
	default:
		err := switches.refusal(rt.Name, rt.Priority)
		if err == nil && rt.backend != nil {
			_, err = rt.backend.shadow.admit(ctx, p, demand{switches: switches})
		}
		if err != nil && !errors.Is(err, context.Canceled) {
			x.conclude(x.rung(attempt), reasonOf(err))
		}
	}
}

// Tags implements responsecache.Origin.
func (x *exchange) Tags() []string { return x.expand(x.route.tags) }

// Detach implements responsecache.Origin. Only the proxy's handler can run
// after its request: frameworks reuse what they hand to theirs.
func (x *exchange) Detach() responsecache.Origin {
	if _, ok := x.handler.(*proxied); !ok {
		return nil
	}
	return background{x}
}

// background refreshes a copy for an exchange that may have ended, and so
// reads only those of its fields that never change.
type background struct{ *exchange }

func (b background) Fetch(ctx context.Context, w http.ResponseWriter, r *http.Request, attempt responsecache.Attempt) error {
	x := b.gateway.newExchange(b.route, w, r, b.handler)
	x.path, x.detached = b.path, true
	return x.Fetch(ctx, w, r, attempt)
}
