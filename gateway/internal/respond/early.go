package respond

import (
	"math"
	"net/http"
	"strconv"

	"github.com/snowshed/snowshed/gateway/internal/message"
)

// Early sends what write writes as a response of a stated length, and flushes
// it. The client then has all of it while the request's handler is still running.
func Early(w http.ResponseWriter, write func(http.ResponseWriter)) {
	whole := message.NewRecorder(w, math.MaxInt)
	write(whole)
	if whole.Status() != 0 {
		w.Header().Set("Content-Length", strconv.Itoa(len(whole.Answer(true).Body)))
		whole.Release()
	}
	_ = http.NewResponseController(w).Flush()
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
