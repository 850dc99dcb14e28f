package chain

import (
	"time"

	"github.com/snowshed/snowshed/gateway/internal/accesslog"
	"github.com/snowshed/snowshed/gateway/internal/client"
)

// Logging says which results go to the access log. The zero value is none.
//
// The log is not among the Observers: for them every request reads the clock twice, and a hit has no line to pay that for.
type Logging struct {
	// All adds the requests that were neither refused nor degraded.
	All bool
	// Interval is the time between lines at the log's rate.
	Interval time.Duration
}

func (l Logging) wants(res *Result) bool {
	switch outcome, reason := res.Shown(); outcome {
	case Served, Fresh, Repeated, Gone:
		return l.All
	case Stale, Deferred: // by the route's or the client's own wish, unless there is a reason
		return l.All || l.Interval > 0 && reason != "" && reason != Refreshing
	}
	return l.Interval > 0
}

// logAccess writes the line of a client's request, once.
func (q *run) logAccess() {
	res, logging := &q.result, q.route.Policy.Logging
	if !logging.wants(res) || q.origin != Client {
		return
	}
	if shown, _ := res.Shown(); shown == Waiting && q.reads() && !logging.All { // polls would crowd out real problems
		return
	}
	if res.Who.ID == "" { // a mount further in stands behind authentication, and may have known more
		res.Who.ID = client.IdentityOf(q.client.HTTP.Context()).ID
	}
	if res.Who.Key == "" {
		res.Who.Key = q.charged.Credential()
	}
	if q.outer != nil && (q.outer.part == wholeChain || q.outer.refusedInShadow() && res.Shadow) {
		return
	}
	outcome, reason := res.Shown()
	line := accesslog.Line{
		Who: res.Who, Method: q.method, Route: res.Route, Outcome: string(outcome), Reason: string(reason), Limit: res.Limit,
		Status: res.Status, Shadow: res.Shadow, Refused: outcome == Limited || outcome == Rejected || outcome == Waiting, Waited: res.Waited,
	}
	if logging.All {
		line.Duration = time.Since(q.began)
	}
	q.engine.AccessLog.Write(&line, &q.client, logging.Interval)
}
