package chain

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/deferred"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/internal/journal"
	"github.com/snowshed/snowshed/internal/pattern"
)

// Deferral is gateway.Defer with its defaults filled in.
type Deferral struct {
	OrderBy               string
	MaxBody               int
	Terms                 journal.Terms
	Repeatable, Anonymous bool
}

// firstReplayAfter keeps a write that has just failed from being tried again at once.
const firstReplayAfter = 250 * time.Millisecond

// prepareDeferral notes a write as it is before its handler can change it, and whether it must join a backlog.
func (q *run) prepareDeferral() {
	w, cfg, stage := q.write, q.route.Defer, q.engine.Journal.Load()
	if w == nil || cfg == nil || stage == nil {
		return
	}
	r := q.client.HTTP
	who := client.IdentityOf(r.Context())
	entry := &deferred.Write{
		Route: q.route.Name, Order: q.orderKey(), Caller: q.client.Caller(), MaxAnswer: cfg.MaxBody, Terms: cfg.Terms, Repeatable: cfg.Repeatable,
		Identity: message.Fields{}.Add(who.ID, who.Plan, strconv.Itoa(int(who.Priority))),
	}
	if w.key != "" {
		entry.Same = w.id.Same()
	}
	if (cfg.Anonymous || !q.isStranger()) && entry.Capture(r, w.content) && q.engine.Server.Adopt(r, q.engine.Log) {
		w.entry = entry
	}
	if w.key == "" {
		w.formPage = deferred.FormPage(r)
	}
	w.behindBacklog = entry.Order != "" && stage.HasBacklog(entry.Order)
}

// deferOnRequest reports whether it has answered 202 to a client that asked for that.
func (q *run) deferOnRequest() bool {
	w := q.write
	if w == nil || w.entry == nil || w.behindBacklog || !deferred.PrefersAsync(q.client.HTTP) {
		return false
	}
	// Half of the journal is kept for an outage. Writes that only prefer to wait
	// could fill it at any time, and for good if their replay is refused.
	b := q.engine.Journal.Load().Backlog(q.route.Name)
	if 2*(b.Waiting+b.SetAside) >= q.route.Defer.Terms.Max || q.accept("", 0) == 0 {
		return false
	}
	q.result.Outcome, q.result.Status = Deferred, http.StatusAccepted
	return true
}

// heldBack returns why a write must not go on to the backend's gates, or nil.
func (q *run) heldBack() error {
	switch w := q.write; {
	case q.origin == Replay && !q.replayArrives():
		return context.Canceled
	case w == nil:
		return nil
	case w.behindBacklog:
		return Backlog
	case w.entry != nil && !w.entry.Repeatable && q.engine.backend(q.route.Backend).awaitsProbe():
		return admit.BreakerOpen // as the breaker's probe it could fail, and then could not be deferred
	}
	return nil
}

// mayDefer is false once the handler has a write that cannot be repeated, so its client gets the handler's own error.
func (q *run) mayDefer() bool {
	switch cfg := q.route.Defer; {
	case cfg == nil, !cfg.Repeatable && q.call != nil && q.call.began:
		return false
	case q.route.Mode == Shadow:
		return q.protectsWrite()
	}
	return q.write != nil && q.write.entry != nil
}

func (q *run) sendDeferred(d descent) sent {
	if q.write == nil || q.write.entry == nil || errors.Is(d.failure, context.Canceled) {
		return sent{}
	}
	entry := q.write.entry
	entry.Tried = !q.result.Call.unsent()
	if entry.Tried && !entry.Repeatable {
		return sent{}
	}
	delay := max(q.route.Unsettled(q.result.Call), firstReplayAfter)
	if d.reason == Backlog {
		delay = 0
	}
	return sent{status: q.accept(d.reason, delay)}
}

// accept stores the write and answers, or else writes nothing and returns 0. The reason is empty if the client asked for it.
func (q *run) accept(reason Reason, delay time.Duration) (status int) {
	if q.clientLeft() && !q.write.hasClaim() { // with a key it will ask again, and get this answer
		return 0
	}
	token, err := q.engine.Journal.Load().Store(q.write.entry, delay)
	if err != nil {
		return 0
	}
	h := q.w.Header()
	if reason != "" {
		h.Set(respond.DegradedHeader, string(reason))
	}
	if deferred.PrefersAsync(q.client.HTTP) {
		h.Add("Preference-Applied", "respond-async")
	}
	q.route.Pages.CORS.Allow(h, q.client.HTTP)
	return deferred.Accept(q.w, q.route.Policy.ReceiptPath+token, q.write.formPage)
}

// tellJournal passes on what a client's own write has shown of the backend.
func (q *run) tellJournal() {
	stage, res := q.engine.Journal.Load(), &q.result
	switch {
	case stage == nil || q.route.Defer == nil:
	case res.Call == Answered && res.Status < http.StatusBadRequest:
		stage.Observe(q.route.Name, true)
	case res.Call != NotCalled && res.Call != Answered && res.Call != Cancelled:
		stage.Observe(q.route.Name, false)
	}
}

// Unsettled is how long a call that ended so may yet commit.
func (rt *Route) Unsettled(ending Ending) time.Duration {
	if ending != TimedOut {
		return 0
	}
	return min(max(rt.Timeout, time.Second), minLateCommit)
}

// orderKey does not name the route. So all routes under /carts/:id share the
// order of one cart, and a route that is renamed keeps its order.
func (q *run) orderKey() string {
	by, m := client.ParseSelector(q.route.Defer.OrderBy), &q.route.Match
	switch by.Kind {
	case "none":
		return ""
	case "param":
		return string(message.Fields{}.Add(shapeUpTo(m, slices.Index(m.Params, by.Name)+1), q.client.Param(by.Name)))
	case "path":
		key := message.Fields{}.Add(shapeUpTo(m, len(m.Params)))
		for _, name := range m.Params {
			key = key.Add(q.client.Param(name))
		}
		return string(key)
	}
	value := q.client.Key(by)
	if by.Kind != "ip" && by.Kind != "global" && by.Value(q.client.HTTP) == "" {
		// An address may stand for thousands of users, whose writes one queue could not keep up with.
		sender := q.route.Policy.Credentials.SenderByHeaders(&q.client)
		if sender.Guest {
			return ""
		}
		value = sender.Caller
	}
	return string(message.Fields{}.Add(q.route.Backend, q.route.Defer.OrderBy, value))
}

// shapeUpTo is a template as far as its nth parameter, without their names. For 0 it is the whole.
func shapeUpTo(m *pattern.Match, n int) string {
	segments := strings.Split(m.Path, "/")
	for i, segment := range segments {
		if at := strings.IndexAny(segment, ":*"); at >= 0 {
			segments[i], n = segment[:at+1], n-1
			if n == 0 {
				return strings.Join(segments[:i+1], "/")
			}
		}
	}
	return strings.Join(segments, "/")
}
