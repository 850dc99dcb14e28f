package chain

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/client"
)

// Many applications take a query that fails for a row that is missing, and so turn their users
// away when the database is down. Believing that would end those users' copies just when they are
// needed. The answer itself cannot show which it is, so the backend's health path is asked.

// doubtWait is how long a health path may take before its backend counts as down.
const doubtWait = time.Second

var errDenied = errors.New("it turned a known user away while its health path failed")

// doubts reports whether the handler's status is a failure that looks like the end of a login, or of a user's page.
func (q *run) doubts(status int) bool {
	if status < http.StatusFound {
		return false
	}
	v, r := q.engine.backend(q.route.Backend), q.client.HTTP
	if !v.hasPath() || q.route.Mode != Enforce {
		return false
	}
	hasPage := q.route.PerCaller && q.hasCopy()
	var ends bool
	switch status {
	case http.StatusUnauthorized:
		ends = hasPage || client.VouchedIn(r.Context()) != nil ||
			// A write has no copy to show that its credentials were good, so it takes a sign of an outage.
			!q.reads() && v.hasJustFailed() && new(q.route.Policy.Reader.Read(r)).Personal()
	case http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect, http.StatusForbidden, http.StatusNotFound:
		ends = hasPage
	}
	return ends && q.engine.checkUp(v, q.serverAt(v.URL)).await()
}

// hasPath works on nil.
func (v *Backend) hasPath() bool { return v != nil && v.Health != "" }

// hasJustFailed covers the time for which an open breaker has let no call through.
func (v *Backend) hasJustFailed() bool {
	return time.Since(v.Load.Status().LastErrorAt) < quietFor+2*v.OpenFor
}

// A checkup is one request to a health path, which all who doubt at the time wait for.
type checkup struct {
	overdue time.Time
	done    chan struct{}
	down    bool // set before done is closed
}

// checkUp joins the checkup that is under way, or starts one. An earlier answer may be from before the outage, or from before its end.
func (e *Engine) checkUp(v *Backend, server http.Handler) *checkup {
	h := &v.health
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.checkup != nil && !h.checkup.hasEnded() {
		return h.checkup
	}
	c := &checkup{overdue: time.Now().Add(doubtWait), done: make(chan struct{})}
	h.checkup = c
	ask := func(life context.Context) {
		res := e.getHealth(life, server, v)
		c.down = res.Status >= http.StatusInternalServerError || res.Broke || res.TimedOut
		close(c.done)
	}
	if server == nil || !e.Background(ask) { // the path's handler may ignore its context
		close(c.done)
	}
	return c
}

func (c *checkup) hasEnded() bool {
	select {
	case <-c.done:
		return true
	default:
		return !time.Now().Before(c.overdue)
	}
}

// await reports whether the backend is down.
func (c *checkup) await() bool {
	select {
	case <-c.done:
	case <-time.After(time.Until(c.overdue)):
	}
	select {
	case <-c.done:
		return c.down
	default:
		return true
	}
}
