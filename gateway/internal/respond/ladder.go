// Package respond writes what a client gets in place of the handler's answer:
// a refusal, or the first step of the ladder that has an answer. The stale
// copy, which comes before all of those steps, is the cache's to send.
package respond

import (
	"cmp"
	"io"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/snowshed/snowshed/internal/httpx"
)

// DegradedHeader tells a client why the backend gave no answer.
const DegradedHeader = "Snowshed-Degraded"

// Failure is why the backend gave no answer.
type Failure struct {
	Reason string
	// RetryAfter is the least time until another try can succeed.
	RetryAfter time.Duration
}

// retryAfter is jittered, so that those turned away together do not come back together.
func (f Failure) retryAfter() time.Duration {
	const spread = 3 * time.Second
	return f.RetryAfter + 1 + rand.N(spread)
}

// Answer is what a client got.
type Answer struct {
	// Outcome is the value of a gateway.Outcome.
	Outcome string
	Status  int
}

// The outcomes of this package's responders.
const (
	OutcomeFallback = "fallback"
	OutcomeBusy     = "busy"
)

// A Responder answers a request and reports true, or else writes nothing.
type Responder func(http.ResponseWriter, *http.Request, Failure) (Answer, bool)

// Ladder is a route's responders, best first. The last one must always answer.
type Ladder []Responder

// Respond lets the first responder answer that can.
func (l Ladder) Respond(w http.ResponseWriter, r *http.Request, f Failure) Answer {
	w.Header().Set(DegradedHeader, f.Reason)
	for _, respond := range l {
		if answer, ok := respond(w, r, f); ok {
			return answer
		}
	}
	return Answer{}
}

// Busy answers 503 with the message.
func Busy(pages *Pages, message string) Responder {
	pages.Prepare(http.StatusServiceUnavailable, message)
	return func(w http.ResponseWriter, r *http.Request, f Failure) (Answer, bool) {
		pages.Send(w, r, Refusal{Status: http.StatusServiceUnavailable, Message: message, Reason: f.Reason, RetryAfter: f.retryAfter()})
		return Answer{Outcome: OutcomeBusy, Status: http.StatusServiceUnavailable}, true
	}
}

// Response has the fields of gateway.Fallback.
type Response struct {
	Status      int
	ContentType string
	Body        string
}

// WithDefaults fills in the status and the media type.
func (f Response) WithDefaults() Response {
	f.Status, f.ContentType = cmp.Or(f.Status, http.StatusOK), cmp.Or(f.ContentType, "text/plain; charset=utf-8")
	return f
}

// Suits reports whether f can answer a request of that method. It never reports a write as done.
func (f *Response) Suits(method string) bool {
	if f == nil {
		return false
	}
	status := f.WithDefaults().Status
	return status >= http.StatusOK && status <= 599 && (status >= http.StatusMultipleChoices || httpx.IsSafe(method))
}

// Fallback answers with what pick returns, unless that is nil or does not suit the request.
func Fallback(pick func(r *http.Request, reason string) *Response) Responder {
	return func(w http.ResponseWriter, r *http.Request, failure Failure) (Answer, bool) {
		picked := pick(r, failure.Reason)
		if !picked.Suits(r.Method) {
			return Answer{}, false
		}
		f, h := picked.WithDefaults(), w.Header()
		h["Cache-Control"] = noStore
		h.Set("Content-Type", f.ContentType)
		if f.Status == http.StatusServiceUnavailable || f.Status == http.StatusTooManyRequests {
			setRetryAfter(h, failure.retryAfter())
		}
		w.WriteHeader(f.Status)
		_, _ = io.WriteString(w, f.Body) // a client that has left needs nothing more
		return Answer{Outcome: OutcomeFallback, Status: f.Status}, true
	}
}
