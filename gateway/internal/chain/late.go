package chain

import (
	"net/http"
	"net/url"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/respond"
)

// This file takes the ladder for a client whose handler ignores its deadline, while that handler is still running.

// spareRequest is what the ladder may read of the request then. It shares no header map with the one that the handler holds.
type spareRequest struct {
	whole *http.Request // for rungs that read any header
	// These are all that the others read.
	accept, language, referer []string
	target, query             string
}

func (q *run) spareRequest() spareRequest {
	switch r, rt := q.client.HTTP, q.route; {
	case q.fill != nil && q.fill.Stores: // the cache gives the handler a copy
		return spareRequest{whole: r}
	case rt.FallbackFunc != nil || rt.Pages.Render != nil || rt.Pages.CORS != nil:
		return spareRequest{whole: r.Clone(r.Context())}
	default:
		return spareRequest{accept: r.Header["Accept"], language: r.Header["Accept-Language"], referer: r.Header["Referer"], target: r.RequestURI, query: r.URL.RawQuery}
	}
}

type lateAnswer struct {
	at   time.Time
	sent sent
}

// Overdue implements invoke.Hooks.
func (c *call) Overdue(written bool) (answer func()) {
	if q := c.run; q.fill != nil && q.fill.Sent() || q.fill == nil && written || !q.reads() && !c.backendIsDown() {
		return nil
	}
	c.late = &lateAnswer{at: time.Now(), sent: sent{outcome: Failed}}
	return c.answerLate
}

// backendIsDown does not wait. A write that is only slow may yet succeed, so its client is kept
// until the breaker or the health path says that no answer is coming.
func (c *call) backendIsDown() bool {
	q := c.run
	b := q.engine.backend(q.route.Backend)
	if b != nil && b.Enforced.OnTrial() || c.checkup != nil && c.checkup.HasEnded() && c.checkup.IsDown() {
		return true
	}
	if b.hasPath() {
		c.checkup = q.engine.checkUp(b, q.serverAt(b.URL))
	}
	return false
}

func (c *call) answerLate() {
	q, r := c.run, c.run.spare.whole
	defer func() { _ = q.engine.logPanic(recover(), q.client.HTTP) }()
	if r == nil {
		r = &http.Request{
			Method: q.method, RequestURI: q.spare.target, URL: &url.URL{RawQuery: q.spare.query},
			Header: http.Header{"Accept": q.spare.accept, "Accept-Language": q.spare.language, "Referer": q.spare.referer},
		}
	}
	respond.Bypass(q.w)
	if q.client.HTTP.ProtoMajor == 1 {
		q.w.Header().Set("Connection", "close") // it can serve no other request until the handler returns
	}
	if q.fill != nil {
		q.fill.Abandon(errTimedOut)
	}
	respond.Early(q.w, func(w http.ResponseWriter) {
		c.late.sent = q.takeLadder(descent{w: w, r: r, failure: errTimedOut, reason: admit.TimedOut})
	})
}
