// Package respond writes the answers that are the gateway's own: refusals, fallbacks and "system busy".
package respond

import (
	"cmp"
	"io"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/internal/pages"
)

// DegradedHeader tells a client why the backend gave no answer.
const DegradedHeader = "Snowshed-Degraded"

// Failure is why the backend gave no answer.
type Failure struct {
	Reason string
	// RetryAfter is the least time until another try can succeed.
	RetryAfter time.Duration
	// MaybeApplied says that a write has reached its handler.
	MaybeApplied bool
}

// retryAfter is jittered, so that those turned away together do not come back together.
func (f Failure) retryAfter() time.Duration {
	const spread = 3 * time.Second
	return f.RetryAfter + 1 + rand.N(spread)
}

// Busy answers 503.
func (p *Pages) Busy(w http.ResponseWriter, r *http.Request, f Failure) {
	p.Send(w, r, pages.Page{Kind: pages.Busy, Reason: f.Reason, RetryAfter: f.retryAfter(), MaybeApplied: f.MaybeApplied})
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

// Send answers with f, and returns the status.
func (f Response) Send(w http.ResponseWriter, failure Failure) int {
	f = f.WithDefaults()
	var retryAfter time.Duration
	if f.Status == http.StatusServiceUnavailable || f.Status == http.StatusTooManyRequests {
		retryAfter = failure.retryAfter()
	}
	pages.SetHeaders(w.Header(), retryAfter)
	w.Header().Set("Content-Type", f.ContentType)
	w.WriteHeader(f.Status)
	_, _ = io.WriteString(w, f.Body) // a client that has left needs nothing more
	return f.Status
}
