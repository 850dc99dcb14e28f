package echoroute

import (
	"context"
	"errors"
	"net/http"

	"github.com/snowshed/snowshed/gateway/internal/invoke"
)

// Answered stands in for the writer of a request that has had its response.
// It drops what an error handler writes when the error comes by a second time.
type Answered struct {
	// Headers are those that were sent.
	Headers http.Header
	// CutOff says that the error came after the handler's response had begun.
	CutOff bool
}

// Header implements http.ResponseWriter.
func (a *Answered) Header() http.Header { return a.Headers }

// WriteHeader implements http.ResponseWriter.
func (*Answered) WriteHeader(int) {}

// Write implements http.ResponseWriter.
func (*Answered) Write(p []byte) (int, error) { return len(p), nil }

// Flush implements http.Flusher.
func (*Answered) Flush() {}

// Expired returns an invoke.Expired if middleware replaced the request given
// to it by one with a timeout of its own, and that has passed. A handler may
// then have stopped half way and returned nil.
func Expired(given *http.Request, inner ...*http.Request) error {
	for _, r := range inner {
		if r == given || r == nil || !errors.Is(r.Context().Err(), context.DeadlineExceeded) {
			continue
		}
		at, own := r.Context().Deadline()
		if outer, limited := given.Context().Deadline(); own && (!limited || outer.After(at)) {
			return invoke.Expired{At: at}
		}
	}
	return nil
}
