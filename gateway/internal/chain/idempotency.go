package chain

import (
	"net/http"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/idempotency"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/pages"
)

// Idempotency is gateway.Idempotency with its defaults filled in.
type Idempotency struct {
	TTL          time.Duration
	Required     bool
	MaxBody      int
	MaxPerCaller int64
}

const repeatHeader = "Idempotent-Replayed"

// claimKey returns the answer of an earlier request with the same key. If there
// was none, the key is this request's until remember.
func (q *run) claimKey() (earlier *message.Answer, _ *refusal) {
	w, cfg := q.write, q.route.Idempotency
	if w == nil || w.key == "" || cfg == nil {
		return nil, nil
	}
	found := q.engine.Answers.Begin(&q.ctx, w.id, idempotency.Terms{TTL: cfg.TTL, MaxPerCaller: cfg.MaxPerCaller})
	switch found.Verdict {
	case idempotency.Repeat:
		return new(found.Answer), nil
	case idempotency.Running:
		return nil, conflict("A request with this Idempotency-Key is still being processed.", time.Second)
	case idempotency.Withheld:
		return nil, conflict("The write with this Idempotency-Key was done. Its answer goes only to the caller who first sent it.", 0)
	case idempotency.Elsewhere:
		return nil, conflict("The write with this Idempotency-Key was done. Its answer cannot be looked up now.", time.Second)
	case idempotency.Mismatch:
		return nil, rejection(http.StatusUnprocessableEntity, "This Idempotency-Key has been used for another request.")
	case idempotency.OverQuota:
		const detail = "Too many answers are being kept for your Idempotency-Keys."
		return nil, &refusal{outcome: Limited, page: pages.Page{Kind: pages.Limited, Detail: detail, RetryAfter: found.RetryAfter}}
	case idempotency.Run:
	}
	w.claim, w.recorder = found.Claim, message.NewRecorder(q.w, cfg.MaxBody)
	q.w = w.recorder
	return nil, nil
}

func conflict(text string, retryAfter time.Duration) *refusal {
	return &refusal{outcome: Rejected, page: pages.Page{Kind: pages.Refused, Status: http.StatusConflict, Detail: text, RetryAfter: retryAfter, MaybeApplied: true}}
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
	w.claim.Finish(&q.ctx, w.recorder.Answer(res.Call == Answered || res.Outcome == Deferred))
}
