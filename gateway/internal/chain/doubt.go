package chain

import (
	"errors"
	"net/http"

	"github.com/snowshed/snowshed/gateway/internal/client"
)

// Many applications take a query that fails for a row that is missing, and so turn their users
// away when the database is down. Believing that would end those users' copies just when they are
// needed. The answer itself cannot show which it is, so the backend's health path is asked.

var errDenied = errors.New("it turned a known user away while its health path failed")

// doubts reports whether the handler's status is a failure that looks like the end of a login, or of a user's page.
func (q *run) doubts(status int) bool {
	if status < http.StatusFound {
		return false
	}
	b, r := q.engine.backend(q.route.Backend), q.client.HTTP
	if !b.hasPath() || q.route.Mode != Enforce {
		return false
	}
	hasPage := q.route.PerCaller && q.hasCopy()
	var ends bool
	switch status {
	case http.StatusUnauthorized:
		ends = hasPage || client.VouchedIn(r.Context()) != nil ||
			// A write has no copy to show that its credentials were good, so it takes a sign of an outage.
			!q.reads() && b.monitor.HasJustFailed() && new(q.route.Policy.Reader.Read(r)).Personal()
	case http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect, http.StatusForbidden, http.StatusNotFound:
		ends = hasPage
	}
	return ends && q.engine.checkUp(b, q.serverAt(b.URL)).IsDown()
}
