package invoke

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"time"
)

// watchedBody is a request body whose slowness or failure is the client's doing.
type watchedBody struct {
	io.ReadCloser
	call *Call
}

// enter reports false after the timeout.
func (b *watchedBody) enter() bool {
	c := b.call
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timedOut {
		return false
	}
	c.enterClient(&c.reads)
	return true
}

// leave returns once the call has its slot again.
func (b *watchedBody) leave(failed bool) error {
	c := b.call
	c.mu.Lock()
	c.leaveClient(&c.reads)
	c.clientFailed = c.clientFailed || failed
	c.mu.Unlock()
	return c.resume()
}

func (b *watchedBody) Read(p []byte) (int, error) {
	if !b.enter() {
		return 0, context.DeadlineExceeded
	}
	n, err := b.ReadCloser.Read(p)
	if refused := b.leave(err != nil && err != io.EOF && !errors.Is(err, http.ErrBodyReadAfterClose)); refused != nil {
		return 0, refused
	}
	return n, err
}

// Close waits for the rest of the body. After the timeout that is left to the server.
func (b *watchedBody) Close() error {
	if !b.enter() {
		return nil
	}
	err := b.ReadCloser.Close()
	return errors.Join(err, b.leave(false))
}

// maxEarlyBody is the largest body that is read before its handler asks for it.
const maxEarlyBody = 64 << 10

// earlyBody is a small request body that was read before admission, so that no
// slot waits for it. Under HTTP/1, net/http also notices a hang-up only once
// the body has been read.
type earlyBody struct {
	original io.ReadCloser
	limited  io.LimitedReader
	buffer   *bytes.Buffer // nil once it has all been read
	err      error         // what ended the early read, or nil if there may be more
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// ReadEarly reads r's body if it is small, and puts an earlyBody in its place. It reports false
// if that took longer than timeout. The handler gets any other error when it reads that far.
func ReadEarly(w http.ResponseWriter, r *http.Request, timeout time.Duration) (inTime bool) {
	if r.ContentLength <= 0 || r.ContentLength > maxEarlyBody || len(r.Header["Expect"]) > 0 || r.Body == nil {
		return true
	}
	switch body := r.Body.(type) {
	case *earlyBody:
		return !errors.Is(body.err, os.ErrDeadlineExceeded)
	case *watchedBody: // an enclosing call bounds the read
		return true
	}
	if http.NewResponseController(w).SetReadDeadline(time.Now().Add(timeout)) != nil {
		return true // nothing would bound the read
	}
	return !errors.Is(readEarly(w, r).err, os.ErrDeadlineExceeded)
}

// PeekBody returns r's body if it is small, and leaves it for the handler to read. It is valid until then.
func PeekBody(w http.ResponseWriter, r *http.Request, timeout time.Duration) (body []byte, whole bool) {
	if r.Body == nil || r.Body == http.NoBody || r.ContentLength > maxEarlyBody {
		return nil, r.ContentLength == 0
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(timeout)) // without one, the server's own applies
	body = readEarly(w, r).buffer.Bytes()
	// With any other length, outer middleware has read some of it.
	return body, inMemory(r) && (r.ContentLength == int64(len(body)) || r.ContentLength < 0 && len(body) > 0)
}

func inMemory(r *http.Request) bool {
	b, ok := r.Body.(*earlyBody)
	return ok && b.err == io.EOF //nolint:errorlint // readEarly sets it so
}

// readEarly clears the connection's read deadline, unless that has passed.
func readEarly(w http.ResponseWriter, r *http.Request) *earlyBody {
	b := &earlyBody{original: r.Body, buffer: buffers.Get().(*bytes.Buffer)}
	b.limited = io.LimitedReader{R: r.Body, N: maxEarlyBody + 1} // outer middleware may have made it longer
	_, b.err = b.buffer.ReadFrom(&b.limited)
	if b.err == nil && b.limited.N > 0 {
		b.err = io.EOF
	}
	r.Body = b
	if errors.Is(b.err, os.ErrDeadlineExceeded) {
		w.Header().Set("Connection", "close") // or the rest could be taken for the next request
	} else {
		_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	}
	return b
}

func (b *earlyBody) Read(p []byte) (n int, err error) {
	if b.buffer == nil {
		if b.err == nil {
			return b.original.Read(p)
		}
		return 0, b.err
	}
	if n, _ = b.buffer.Read(p); b.buffer.Len() > 0 {
		return n, nil
	}
	b.buffer.Reset()
	buffers.Put(b.buffer)
	b.buffer = nil
	return n, b.err
}

// Close closes the original body.
func (b *earlyBody) Close() error { return b.original.Close() }
