package gateway

import (
	"context"
	"errors"
	"net/http"

	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/responsecache"
)

// This file is the path of one request:
//
//	params → charge → cache ── fresh ──► response
//	                    │ miss
//	          filter → admit → invoke
//	                    │ refused or failed
//	          respond: stale copy → deferred → fallback → "system busy"
//
// The cache calls Screen and Fetch on a miss, and sends the stale copy itself.
// A write with an idempotency key, or that can be deferred, passes idempotency.go first.

func (q *request) run() {
	defer q.settle()
	defer q.report()
	if !q.checkParams() || !q.charge(q.route.charged) {
		return
	}
	if q.retained = true; q.protectsWrite() {
		q.runWrite()
	} else {
		q.answer(nil)
	}
}

// answer reports whether the request got a copy or its handler's response, or
// was deferred. tryDefer, if not nil, comes before the ladder.
func (q *request) answer(tryDefer func(error) bool) bool {
	answer, err := q.lookUp()
	if q.noteAnswer(answer); err == nil || tryDefer != nil && !answer.Sent && tryDefer(err) {
		return true
	}
	q.respond(err, answer.Sent)
	return false
}

// checkParams reports whether the request goes on.
func (q *request) checkParams() bool {
	for _, rule := range q.route.params {
		if !rule.whole.MatchString(q.client.Param(rule.name)) {
			return !q.route.mode.refuse(q, OutcomeRejected, respond.Refusal{Status: http.StatusBadRequest, Message: rule.complaint})
		}
	}
	return true
}

// lookUp goes through the cache, if this mount has one, and else straight on.
func (q *request) lookUp() (responsecache.Answer, error) {
	if q.usesCache() {
		q.event.CacheAsked = httpx.IsSafe(q.method) && q.route.stores
		return q.route.mode.cache(q)
	}
	if len(q.route.tags) > 0 {
		responsecache.AddTags(q, q.Tags()...) // for an outer mount's copy
	}
	return q.fetchUncached()
}

func (q *request) fetchUncached() (responsecache.Answer, error) {
	if err := q.Screen(q); err != nil {
		return responsecache.Answer{}, err
	}
	sent, err := q.fetch(q, q.w, q.client.HTTP, responsecache.Attempt{})
	return responsecache.Answer{Sent: sent}, err
}

// Screen turns away an id that the route's filter knows to be missing.
func (q *request) Screen(ctx context.Context) error { return q.route.mode.screen(ctx, q) }

// Fetch calls the handler, if the backend admits it.
func (q *request) Fetch(ctx context.Context, w http.ResponseWriter, r *http.Request, attempt responsecache.Attempt) error {
	_, err := q.fetch(ctx, w, r, attempt) // the cache knows what it has sent
	return err
}

// fetch reports, with an error, whether some of the response has been written to w.
func (q *request) fetch(ctx context.Context, w http.ResponseWriter, r *http.Request, attempt responsecache.Attempt) (written bool, err error) {
	c := &call{request: q, attempt: attempt}
	if err := q.route.mode.admit(ctx, c); err != nil {
		return false, err
	}
	attempt.Forward()
	return c.invoke(w, r)
}

// respond answers a request that neither the backend nor a stale copy has answered.
func (q *request) respond(err error, sent bool) {
	switch {
	case q.answered, errors.Is(err, errUnrendered):
	case sent:
		panic(http.ErrAbortHandler) // so that half a response is not taken for a whole one
	case errors.Is(err, errAbsent):
		q.route.mode.refuse(q, OutcomeRejected, respond.Refusal{Status: http.StatusNotFound, Message: notFoundMessage})
	default:
		reason := reasonOf(err)
		q.noteResponse(q.route.ladder.Respond(q.w, q.client.HTTP, q.failure(reason)), reason)
		// It was answered all the same, since a client that has only closed its
		// own side of the connection would take silence for a 200.
		if errors.Is(err, context.Canceled) {
			q.conclude(OutcomeGone, "")
		}
	}
}
