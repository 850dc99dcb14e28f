package gateway

import (
	"net/http"
	"runtime/debug"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/responsecache"
)

// lateAnswer takes the ladder for a client whose handler ignores its deadline.
// It runs beside that handler, so it reads no header map that the handler holds,
// and leaves the request's event to note.
type lateAnswer struct {
	spare  *http.Request // a copy for responders that read any header
	accept []string      // all that the others read

	answered bool
	at       time.Time
	copy     responsecache.Answer
	response respond.Answer
}

func (l *lateAnswer) prepare(q *request, attempt responsecache.Attempt) {
	switch r := q.client.HTTP; {
	case attempt.Stores: // the cache gives the handler a copy
		l.spare = r
	case q.route.FallbackFunc != nil || q.route.pages.Render != nil || q.route.pages.CORS != nil:
		l.spare = r.Clone(r.Context())
	default:
		l.accept = r.Header["Accept"]
	}
}

func (l *lateAnswer) answer(q *request, attempt responsecache.Attempt) {
	defer func() {
		if panicked := recover(); panicked != nil { // no server stands above to do it
			q.gateway.log.Error("answering at the deadline panicked", "route", q.route.Name, "panic", panicked, "stack", string(debug.Stack()))
		}
	}()
	l.answered, l.at = true, time.Now()
	if q.client.HTTP.ProtoMajor == 1 {
		q.w.Header().Set("Connection", "close") // it can serve no other request until the handler returns
	}
	if l.copy = attempt.GiveUp(errTimedOut); l.copy.Status != 0 {
		return
	}
	r := l.spare
	if r == nil {
		r = &http.Request{Method: q.method, Header: http.Header{"Accept": l.accept}}
	}
	respond.Early(q.w, func(w http.ResponseWriter) { l.response = q.route.ladder.Respond(w, r, q.failure(ReasonTimeout)) })
}

func (l *lateAnswer) note(q *request) {
	q.answered, q.event.Duration = true, l.at.Sub(q.began)
	if q.noteAnswer(l.copy); l.copy.Status == 0 {
		q.noteResponse(l.response, ReasonTimeout)
	}
}
