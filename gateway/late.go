package gateway

import (
	"net/http"
	"runtime/debug"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/responsecache"
)

// spareRequest is what the ladder may read of a request while its handler still
// runs. It shares no header map with the one that the handler holds.
type spareRequest struct {
	whole  *http.Request // for responders that read any header
	accept []string      // all that the others read
}

func (q *request) spare(attempt responsecache.Attempt) spareRequest {
	switch r := q.client.HTTP; {
	case attempt.Stores: // the cache gives the handler a copy
		return spareRequest{whole: r}
	case q.route.FallbackFunc != nil || q.route.pages.Render != nil || q.route.pages.CORS != nil:
		return spareRequest{whole: r.Clone(r.Context())}
	default:
		return spareRequest{accept: r.Header["Accept"]}
	}
}

// lateAnswer takes the ladder for a client whose handler ignores its deadline.
// It runs beside that handler, and so leaves the request's event to note.
type lateAnswer struct {
	at       time.Time
	copy     responsecache.Answer
	response respond.Answer
}

func (l *lateAnswer) answer(q *request, attempt responsecache.Attempt, spare spareRequest) {
	defer func() {
		if panicked := recover(); panicked != nil { // no server stands above to do it
			q.gateway.log.Error("answering at the deadline panicked", "route", q.route.Name, "panic", panicked, "stack", string(debug.Stack()))
		}
	}()
	respond.Bypass(q.w)
	if q.client.HTTP.ProtoMajor == 1 {
		q.w.Header().Set("Connection", "close") // it can serve no other request until the handler returns
	}
	if l.copy = attempt.GiveUp(errTimedOut); l.copy.Status != 0 {
		return
	}
	r := spare.whole
	if r == nil {
		r = &http.Request{Method: q.method, Header: http.Header{"Accept": spare.accept}}
	}
	respond.Early(q.w, func(w http.ResponseWriter) { l.response = q.route.ladder.Respond(w, r, q.failure(ReasonTimeout)) })
}

func (l *lateAnswer) note(q *request) {
	q.answered, q.event.Duration = true, l.at.Sub(q.began)
	if q.noteAnswer(l.copy); l.copy.Status == 0 {
		q.noteResponse(l.response, ReasonTimeout)
	}
}
