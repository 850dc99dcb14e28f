package gateway

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/snowshed/snowshed/responsecache"
)

// This file is the path of one request. run takes it as far as the cache, and
// Fetch from a miss to the handler.

func (x *exchange) run() {
	rt := x.route
	defer x.report()

	if !x.checkParams() || !x.spendLimits(rt.limits) {
		return
	}

	var err error
	switch {
	case rt.cache == nil || x.outer.caches:
		if len(rt.tags) > 0 {
			responsecache.AddTags(x, x.Tags()...) // for the earlier mount's copy
		}
		if err = x.Screen(x); err == nil {
			err = x.Fetch(x, x.w, x.r, responsecache.Attempt{})
		}
	case rt.Mode == Enforce:
		var answer responsecache.Answer
		answer, err = rt.cache.Serve(x, x.w, x.r, x)
		x.noteAnswer(answer) // a stale copy is the ladder's first rung
	default:
		err = rt.cache.Shadow(x, x.w, x.r, x)
	}
	if err != nil {
		x.descend(err)
	}
}

// Screen turns away, after a miss in memory, an id that is known not to exist.
func (x *exchange) Screen(ctx context.Context) error {
	rt := x.route
	if rt.exists == nil || rt.Mode != Enforce || !x.looksUp() || !rt.exists.Absent(ctx, x.param(rt.Exists.Param)) {
		return nil
	}
	return errAbsent
}

// Fetch calls the handler, if the switches and the backend's gates let it.
func (x *exchange) Fetch(ctx context.Context, w http.ResponseWriter, r *http.Request, attempt responsecache.Attempt) error {
	c := &call{exchange: x, attempt: attempt}
	defer c.permit.release()

	switch x.route.Mode {
	case Enforce:
		err := x.admit(ctx, &c.permit, !attempt.HasCopy || x.detached)
		if reason, ok := errors.AsType[refused](err); ok && x.outer.warming {
			return interruption{reason} // clients that wait for this copy have a priority of their own
		} else if err != nil {
			return err
		}
	case Shadow:
		x.rehearse(ctx, &c.permit, attempt)
	case Off:
	}
	return c.run(w, r)
}

func (x *exchange) admit(ctx context.Context, p *permit, mayWait bool) error {
	rt, switches := x.route, x.gateway.switches.Load()
	if err := switches.refusal(rt.Name, rt.Priority); err != nil {
		return err
	}
	want := demand{priority: x.priority(), mayWait: mayWait, routeSlots: rt.slots, switches: switches, client: x}
	gates := &noGates
	if b := x.backend(); b != nil {
		gates = &b.gates
	}
	waited, err := gates.admit(ctx, p, want)
	if x.event.Waited += waited; err == nil && waited > 0 {
		switches = x.gateway.switches.Load() // one may have been thrown meanwhile
		if switches.has(ControlBreakerOpen, gates.name) {
			return refused(ReasonBreaker)
		}
		return switches.refusal(rt.Name, rt.Priority)
	}
	return err
}

// report sends the request's one event.
func (x *exchange) report() {
	if x.event.Outcome == "" { // a panic is on its way up
		x.event.Outcome = OutcomeFailed
	}
	// A route mounted inside this one knows more of an answer that was only passed on.
	if inner := x.inner.Load(); inner != nil && (x.event.Outcome == OutcomeServed || x.event.Outcome == OutcomeFailed) {
		own := x.event
		x.event = *inner
		x.event.Status, x.event.Waited = own.Status, own.Waited+inner.Waited
	}
	if outer := x.outer.exchange; outer != nil {
		outer.inner.Store(new(x.event))
		return
	}
	if x.observers == nil || x.outer.warming {
		return
	}
	x.event.Duration = time.Since(x.began)
	for _, observe := range *x.observers {
		(*observe)(x.r, x.event)
	}
}
