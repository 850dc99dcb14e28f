package chain

import (
	"net/http"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/idempotency"
	"github.com/snowshed/snowshed/gateway/internal/message"
)

// Idempotency is gateway.Idempotency with its defaults filled in.
type Idempotency struct {
	TTL          time.Duration
	Required     bool
	MaxBody      int
	MaxPerCaller int64
}

const repeatHeader = "Idempotent-Replayed"

// identifyWrite prefers the identity to the credentials, since a token may be renewed between two tries.
func (q *run) identifyWrite() {
	w, r := q.write, q.client.HTTP
	kind, owner := "identity", client.IdentityOf(r.Context()).ID
	if owner == "" {
		kind, owner = "credentials", q.route.Policy.Credentials.Of(r)
	}
	w.anonymous = owner == ""
	if w.anonymous {
		kind, owner = "address", q.client.Address()
	}
	w.scope, w.fingerprint = string(message.Fields{}.Add(q.route.Match.Shape(), kind, owner)), message.Fingerprint(r, w.content)
}

// claimKey returns the answer of an earlier request with the same key. If there
// was none, the key is this request's until remember.
func (q *run) claimKey() (earlier *message.Answer, _ refusal) {
	w, cfg := q.write, q.route.Idempotency
	if w == nil || w.key == "" || cfg == nil {
		return nil, refusal{}
	}
	found := q.engine.Answers.Begin(&q.ctx, idempotency.Request{
		Scope: w.scope, Key: w.key, Fingerprint: w.fingerprint, Caller: q.client.Caller(), MaxBytes: cfg.MaxPerCaller, TTL: cfg.TTL,
	})
	switch found.Verdict {
	case idempotency.Repeat:
		return new(found.Answer), refusal{}
	case idempotency.Running:
		return nil, refusal{outcome: Rejected, status: http.StatusConflict, message: "A request with this Idempotency-Key is still being processed.", retryAfter: time.Second}
	case idempotency.Mismatch:
		return nil, rejection(http.StatusUnprocessableEntity, "This Idempotency-Key has been used for another request.")
	case idempotency.OverQuota:
		return nil, refusal{outcome: Limited, status: http.StatusTooManyRequests, message: "Too many answers are being kept for your Idempotency-Keys.", retryAfter: found.RetryAfter}
	default:
	}
	w.claim, w.recorder = found.Claim, message.NewRecorder(q.w, cfg.MaxBody)
	q.w = w.recorder
	return nil, refusal{}
}

func (q *run) repeat(earlier *message.Answer) {
	q.w.Header().Set(repeatHeader, "true")
	earlier.Send(q.w)
	q.result.Outcome, q.result.Status = Repeated, earlier.Status
}

// remember stores the handler's answer or the 202, and only then lets the client
// have it. After any other answer of the gateway's own, a retry must run.
func (q *run) remember() {
	w, res := q.write, &q.result
	defer w.recorder.Release()
	if !res.Passed && res.Outcome != Deferred {
		w.claim.Abandon(&q.ctx)
		return
	}
	answer := w.recorder.Answer(res.Call == Answered || res.Outcome == Deferred)
	if w.anonymous { // others may share its address
		delete(answer.Header, "Set-Cookie")
	}
	w.claim.Finish(&q.ctx, answer)
}
