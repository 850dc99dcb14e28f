package chain

import (
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/invoke"
)

// admit takes the request through the backend's gates. A route that is not enforced passes them whatever they say.
func (q *run) admit() (failure error) {
	if failure := q.heldBack(); failure != nil {
		return failure
	}
	gate := q.route.Gate
	switch {
	case q.route.Mode == Off, q.predicted(): // enforcing would not have come as far as the gates
		gate.Count(q.admission(), &q.permit)
	case q.route.Mode == Shadow:
		if err := gate.Observe(&q.ctx, q.admission(), &q.permit); err != nil {
			q.predict(q.bestRung(), reasonOf(err))
		}
	case q.route.Gated && !q.readBody():
		return admit.TimedOut
	default:
		req := q.admission()
		req.MayWait = !q.hasCopy() || q.origin == Refresh
		failure = gate.Admit(&q.ctx, req, &q.permit)
		q.result.Waited += q.permit.Waited
	}
	return failure
}

// admission describes the request to the backend's gates.
func (q *run) admission() admit.Request {
	ctx := q.client.HTTP.Context()
	req := admit.Request{Route: q.route.Name, Priority: q.priority(ctx), Write: !q.reads(), Within: q.engine.permitIn(&q.ctx)}
	if q.route.Gated && q.errand == nil {
		req.Caller, req.FairKey = q.client.Caller(), q.client.Key(q.route.FairBy)
	}
	return req
}

// earlyBodyTimeout applies on a route that has no timeout.
const earlyBodyTimeout = 10 * time.Second

// readBody reads a small body before the request waits or takes a slot, and reports whether it came in time.
func (q *run) readBody() bool {
	return invoke.ReadEarly(q.w, q.client.HTTP, q.bodyTimeout())
}
