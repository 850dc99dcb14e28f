package respond

import (
	"bytes"
	"net/http"
	"strconv"
)

// Early sends what write writes as a response of a stated length, and flushes
// it. The client then has all of it while the request's handler is still running.
func Early(w http.ResponseWriter, write func(http.ResponseWriter)) {
	whole := &buffered{header: w.Header()}
	write(whole)
	if whole.status != 0 {
		w.Header().Set("Content-Length", strconv.Itoa(whole.body.Len()))
		w.WriteHeader(whole.status)
		_, _ = w.Write(whole.body.Bytes()) // a client that has left needs nothing more
	}
	_ = http.NewResponseController(w).Flush()
}

type buffered struct {
	header http.Header
	status int
	body   bytes.Buffer
}

func (b *buffered) Header() http.Header { return b.header }

func (b *buffered) WriteHeader(status int) {
	if b.status == 0 {
		b.status = status
	}
}

func (b *buffered) Write(p []byte) (int, error) {
	b.WriteHeader(http.StatusOK)
	return b.body.Write(p)
}

// A Bypasser is a writer with wrappers beneath it that must not run beside a handler.
type Bypasser interface {
	// Bypass makes it write past them from now on.
	Bypass()
}

// Bypass prepares w, and each writer that it wraps, for an answer from another goroutine.
func Bypass(w http.ResponseWriter) {
	for {
		if b, ok := w.(Bypasser); ok {
			b.Bypass()
		}
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return
		}
		w = wrapper.Unwrap()
	}
}
