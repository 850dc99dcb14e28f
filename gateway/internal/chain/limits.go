package chain

import (
	"context"
	"net/http"
	"net/netip"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/invoke"
	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/internal/pages"
)

// metered reports whether blocks and limits apply to the run from here on.
func (q *run) metered() bool { return q.route.Mode != Off && q.origin == Client && !q.predicted() }

// charge refuses a blocked client, and takes tokens from each limit or from none.
func (q *run) charge(limits []*charge.Limit) *refusal {
	rt, r := q.route, q.client.HTTP
	if !q.metered() {
		return nil
	}
	switch {
	case httpx.IsPreflight(r):
		limits = rt.Limits.Preflights
	case r.ContentLength > 0 && len(limits) > 0 && rt.Limits.waitForTokens():
		q.readBody() // admit deals with one that came too slowly
	}
	for _, l := range limits {
		if l.Key.Conflicts(r) { // the backend may believe either value
			return rejection(http.StatusBadRequest, "The request has two different values for "+l.Key.Name+".")
		}
	}

	d := q.charged.Take(&q.ctx, limits, &q.client, &rt.Policy.Clients, q.engine.LimitSwitches())
	q.result.Waited, q.result.Limit, q.result.Blocked = q.result.Waited+d.Waited, d.RefusedBy, d.Blocked
	if rt.Mode == Enforce && (!rt.Policy.MinimalHeaders || d.RefusedBy != "") {
		q.charged.SetFields(q.w.Header())
	}
	if !d.Refused() {
		return nil
	}
	return q.limitRefusal(d)
}

func (q *run) limitRefusal(d charge.Decision) *refusal {
	r := &q.limited
	*r = refusal{outcome: Limited, page: pages.Page{Kind: pages.Limited, RetryAfter: d.RetryAfter}}
	switch {
	case d.Blocked:
		r.outcome, r.page.Kind = Rejected, pages.Blocked
	case d.QuotaZone != nil: // whose periods start on a whole minute
		r.page.Kind, r.page.Restarts = pages.Quota, time.Now().Add(d.RetryAfter).Round(time.Minute).In(d.QuotaZone)
	case d.Waited > 0 && q.clientLeft():
		r.outcome = Gone
	}
	return r
}

// chargeCaller applies what depends on who the caller is: the other limits, a block, and an exemption.
func (q *run) chargeCaller() *refusal {
	after := q.route.Limits.After
	if len(after) == 0 && client.VouchedIn(q.client.HTTP.Context()) == nil || httpx.IsPreflight(q.client.HTTP) {
		return nil
	}
	return q.charge(after)
}

// meterCall tells the limits and the top clients of a run of the handler.
func (q *run) meterCall(res invoke.Result, h http.Header) {
	if !q.metered() {
		return
	}
	q.charged.Answered(res.Status, h)
	// A route mounted inside this one has counted the time for its own backend.
	if inner := q.inner.Load(); q.route.Backend != "" && (inner == nil || inner.Backend != q.route.Backend) {
		q.engine.Top.NoteCall(&q.charged, &q.client, q.route.Backend, res.Took-res.Away)
	}
}

// settle charges what the request really cost. In shadow that is what it would have cost.
func (q *run) settle() {
	outcome, reason := q.result.Shown()
	outermost := q.outer == nil || q.outer.part != wholeChain
	if (reason == admit.QueueFull || reason == admit.OverRate) && outermost && q.origin == Client {
		q.engine.Top.NoteRefusal(&q.charged, &q.client, "")
	}
	q.charged.Settle(&q.ctx, charge.Ending{Status: q.result.Status, Busy: outcome == Busy || outcome == Gone})
}

// SetCost is gateway.Gateway.SetCost.
func (e *Engine) SetCost(ctx context.Context, cost int, limitNames []string) bool {
	q := e.runIn(ctx)
	return q != nil && q.charged.SetCost(cost, limitNames)
}

// AddressFrom is gateway.Gateway.AddressFrom.
func (e *Engine) AddressFrom(ctx context.Context) netip.Addr {
	if q := e.runIn(ctx); q != nil {
		return q.client.Proxies.Address(q.client.HTTP)
	}
	return netip.Addr{}
}
