package gateway

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"time"
)

const (
	maxEarlyBody = 16 << 10
	// earlyBodyTimeout applies on a route that has no timeout.
	earlyBodyTimeout = 10 * time.Second
)

// earlyBody is a request body that was read before its handler asked for it.
type earlyBody struct {
	io.Reader
	io.Closer
}

// watchForHangUp reads the small body of a request that may have to wait.
// Under HTTP/1, net/http notices a hang-up only once the body has been read.
func (x *exchange) watchForHangUp() {
	r := x.r
	if _, done := r.Body.(earlyBody); done || r.ProtoMajor != 1 || r.ContentLength <= 0 || r.ContentLength > maxEarlyBody || len(r.Header["Expect"]) > 0 {
		return
	}
	conn := http.NewResponseController(x.w)
	if conn.SetReadDeadline(time.Now().Add(cmp.Or(x.route.Timeout, earlyBodyTimeout))) != nil {
		return // nothing would bound the read
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxEarlyBody+1))
	rest := io.Reader(r.Body) // outer middleware may have made it longer
	if err != nil {
		rest = failingReader{err}
	}
	if err == nil && len(body) <= maxEarlyBody || errors.Is(err, http.ErrBodyReadAfterClose) {
		_ = conn.SetReadDeadline(time.Time{}) // it could be set a moment ago
	} else {
		x.w.Header().Set("Connection", "close") // or the rest could be taken for the next request
	}
	r.Body = earlyBody{io.MultiReader(bytes.NewReader(body), rest), r.Body}
}

type failingReader struct{ err error }

func (f failingReader) Read([]byte) (int, error) { return 0, f.err }
