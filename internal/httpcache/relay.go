package httpcache

import (
	"bufio"
	"net"
	"net/http"

	"github.com/snowshed/snowshed/internal/httpx"
)

// relay passes a response on as it comes, and calls before once, just ahead of its header.
type relay struct {
	http.ResponseWriter
	before func(status int)
}

func (w *relay) announce(status int) {
	if before := w.before; before != nil {
		w.before = nil
		before(status)
	}
}

func (w *relay) WriteHeader(status int) {
	if !httpx.IsInterim(status) {
		w.announce(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *relay) Write(p []byte) (int, error) {
	w.announce(http.StatusOK)
	return w.ResponseWriter.Write(p)
}

func (w *relay) Flush() {
	w.announce(http.StatusOK)
	_ = http.NewResponseController(w.ResponseWriter).Flush() // a failure shows in the next Write
}

func (w *relay) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.announce(http.StatusSwitchingProtocols)
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

func (w *relay) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// noClient is the client of a background refresh.
type noClient http.Header

func (n noClient) Header() http.Header       { return http.Header(n) }
func (noClient) WriteHeader(int)             {}
func (noClient) Write(p []byte) (int, error) { return len(p), nil }
