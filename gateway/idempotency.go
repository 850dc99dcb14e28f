package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/idempotency"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/internal/httpx"
)

// This file is the path of a write on a route with idempotency or defer:
//
//	read the body → idempotency → backlog? → the rest of the chain
//	 400, 408, 413   409, 422        │ yes      │ refused or failed
//	                                 └──────────┴──► the journal (202) → respond

const repeatHeader = "Idempotent-Replayed"

// write is a request whose body is in memory.
type write struct {
	*request
	content message.Body
	// key is the client's, or "". With it, scope says whose it is and fingerprint what it stands for.
	key, scope, fingerprint string
	anonymous               bool
}

// protectsWrite is false for a replay, which has been through these stages once.
func (q *request) protectsWrite() bool {
	return (q.route.Idempotency != nil || q.route.Defer != nil) && q.route.Mode != Off && !httpx.IsSafe(q.method) && !q.warming
}

func (q *request) runWrite() {
	rt, r := q.route, q.client.HTTP
	key, err := message.Key(r)
	switch {
	case err != nil && q.reject(http.StatusBadRequest, "The Idempotency-Key header must be one value of 1 to 255 printable ASCII characters."):
		return
	case key == "" && rt.Idempotency != nil && rt.Idempotency.Required && q.reject(http.StatusBadRequest, "This request needs an Idempotency-Key header."):
		return
	case rt.Mode != Enforce, key == "" && rt.Defer == nil:
		q.deferrable = rt.Defer != nil // for shadow's prediction
		q.answer(nil)
		return
	}

	w := &write{request: q, key: key}
	if !w.readContent() {
		return
	}
	defer q.gateway.writes.buffers.Release(&w.content)
	if key != "" {
		w.identify()
	}
	if key == "" || rt.Idempotency == nil {
		w.sendOrDefer()
	} else {
		w.once()
	}
}

func (q *request) reject(status int, text string) bool {
	return q.route.mode.refuse(q, OutcomeRejected, respond.Refusal{Status: status, Message: text})
}

// readContent reports whether the request goes on.
func (w *write) readContent() bool {
	rt := w.route
	limit := cmp.Or(rt.Defer, &Defer{}).MaxBody
	if rt.Idempotency != nil && w.key != "" {
		limit = min(cmp.Or(limit, rt.Idempotency.MaxBody), rt.Idempotency.MaxBody)
	}
	var err error
	w.content, err = w.gateway.writes.buffers.Read(w.w, w.client.HTTP, w.client.Caller(), int(limit), max(rt.Timeout, rt.IdleTimeout, earlyBodyTimeout))
	switch {
	case errors.Is(err, message.ErrTooLarge):
		w.reject(http.StatusRequestEntityTooLarge, fmt.Sprintf("The body is too large. This route takes %d bytes at most.", limit))
	case errors.Is(err, message.ErrTooSlow):
		w.reject(http.StatusRequestTimeout, "The body did not arrive in time.")
	case errors.Is(err, message.ErrNoRoom):
		w.respond(admit.QueueFull, false)
	case err != nil:
		w.reject(http.StatusBadRequest, "The body could not be read.")
	}
	return err == nil
}

// identify prefers the identity to the credentials, since a token may be renewed between two tries.
func (w *write) identify() {
	r := w.client.HTTP
	kind, owner := "identity", client.IdentityOf(r.Context()).ID
	if owner == "" {
		kind, owner = "credentials", message.Credentials(w.route.policy.cfg.Credentials).Of(r)
	}
	if w.anonymous = owner == ""; w.anonymous {
		kind, owner = "address", w.client.Address()
	}
	w.scope, w.fingerprint = string(message.Fields{}.Add(w.route.match.Shape(), kind, owner)), message.Fingerprint(r, w.content)
}

// once runs the write, unless its key has been seen.
func (w *write) once() {
	cfg := w.route.Idempotency
	found := w.gateway.writes.answers.Begin(w.request, idempotency.Request{
		Scope: w.scope, Key: w.key, Fingerprint: w.fingerprint, Caller: w.client.Caller(), MaxBytes: int64(cfg.MaxPerCaller), TTL: cfg.TTL,
	})
	switch found.Verdict {
	case idempotency.Run:
		w.runAndRemember(found.Claim)
	case idempotency.Repeat:
		w.w.Header().Set(repeatHeader, "true")
		found.Answer.Send(w.w)
		w.noteResponse(respond.Answer{Outcome: string(OutcomeRepeated), Status: found.Answer.Status}, "")
	case idempotency.Running:
		w.route.mode.refuse(w.request, OutcomeRejected, respond.Refusal{
			Status: http.StatusConflict, Message: "A request with this Idempotency-Key is still being processed.", RetryAfter: time.Second,
		})
	case idempotency.Mismatch:
		w.reject(http.StatusUnprocessableEntity, "This Idempotency-Key has been used for another request.")
	case idempotency.OverQuota:
		w.route.mode.refuse(w.request, OutcomeLimited, respond.Refusal{
			Status: http.StatusTooManyRequests, Message: "Too many answers are being kept for your Idempotency-Keys.", RetryAfter: found.RetryAfter,
		})
	}
}

func (w *write) runAndRemember(claim *idempotency.Claim) {
	recorder := message.NewRecorder(w.w, int(w.route.Idempotency.MaxBody))
	// The client that has left is the one that will ask again, so the write runs to its end.
	w.w, w.detached = recorder, true
	returned, refused := false, false
	defer func() {
		defer recorder.Release()
		if inner := w.inner.Load(); inner != nil && !inner.Shadow && inner.Outcome != OutcomeServed && inner.Outcome != OutcomeDeferred && inner.Outcome != OutcomeFailed {
			refused = true
		}
		if refused || !returned && recorder.Status() == 0 {
			claim.Abandon(w.request)
			return
		}
		answer := recorder.Answer(returned && w.event.Outcome != OutcomeFailed)
		if w.anonymous { // others may share its address
			delete(answer.Header, "Set-Cookie")
		}
		claim.Finish(w.request, answer)
	}()
	refused = !w.sendOrDefer()
	returned = true
}
