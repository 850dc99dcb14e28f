package message

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"
)

// The errors of Buffers.Read.
var (
	ErrTooLarge = errors.New("the body is too large")
	ErrTooSlow  = errors.New("the body did not arrive in time")
	ErrBroken   = errors.New("the body could not be read")
	ErrNoRoom   = errors.New("too many large bodies are in memory")
)

const (
	// smallBody is not counted: it costs no more than the connection that brings it.
	smallBody = 16 << 10
	// MaxBuffered bounds the bodies in memory. One caller can have half of it.
	MaxBuffered = 256 << 20
)

// Body is a request's body, in memory.
type Body struct {
	Bytes []byte
	// Partial says that outer middleware has read or changed it, so it cannot be sent again.
	Partial bool
	// Decoded says that outer middleware has undone its Content-Encoding.
	Decoded bool

	caller  string
	charged int
}

// Buffers bounds the memory of bodies. The zero value is ready to use.
type Buffers struct {
	mu       sync.Mutex
	total    int
	byCaller map[string]int
}

func (bs *Buffers) charge(b *Body, n int) bool {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	if n > 0 && bs.byCaller[b.caller]+n > MaxBuffered-bs.total {
		return false
	}
	if bs.byCaller == nil {
		bs.byCaller = map[string]int{}
	}
	bs.total, b.charged = bs.total+n, b.charged+n
	bs.byCaller[b.caller] += n
	if bs.byCaller[b.caller] == 0 {
		delete(bs.byCaller, b.caller)
	}
	return true
}

// Release ends the use of a body.
func (bs *Buffers) Release(b *Body) {
	if b.charged > 0 {
		bs.charge(b, -b.charged)
	}
}

// Read reads all of r's body, and puts a copy in its place. Release must follow a success.
func (bs *Buffers) Read(w http.ResponseWriter, r *http.Request, caller string, limit int, timeout time.Duration) (Body, error) {
	b := Body{caller: caller}
	if r.Body == nil || r.Body == http.NoBody {
		return b, nil
	}
	if r.ContentLength > int64(limit) {
		return b, ErrTooLarge
	}
	conn := http.NewResponseController(w)
	_ = conn.SetReadDeadline(time.Now().Add(timeout)) // without one, the server's own applies
	if err := bs.fill(&b, r, limit); err != nil {
		bs.Release(&b)
		if r.ProtoMajor == 1 {
			w.Header().Set("Connection", "close") // or the rest could be taken for the next request
		}
		return Body{}, err
	}
	_ = conn.SetReadDeadline(time.Time{})
	r.Body = io.NopCloser(bytes.NewReader(b.Bytes))

	switch {
	case len(b.Bytes) == 0 && r.MultipartForm == nil && len(r.PostForm) > 0:
		b.Bytes = []byte(r.PostForm.Encode())
	case len(b.Bytes) > 0 && r.Header.Get("Content-Encoding") == "gzip" && !bytes.HasPrefix(b.Bytes, []byte("\x1f\x8b")):
		b.Decoded = true
	default:
		b.Partial = r.MultipartForm != nil || r.ContentLength > 0 && r.ContentLength != int64(len(b.Bytes))
	}
	return b, nil
}

// fill grows the buffer only as bytes arrive, so a client pays for what it pins.
func (bs *Buffers) fill(b *Body, r *http.Request, limit int) error {
	size := 512
	if r.ContentLength > 0 {
		size = int(min(r.ContentLength+1, smallBody))
	}
	for b.Bytes = make([]byte, 0, size); ; {
		n, err := r.Body.Read(b.Bytes[len(b.Bytes):cap(b.Bytes)])
		b.Bytes = b.Bytes[:len(b.Bytes)+n]
		_, overLimit := errors.AsType[*http.MaxBytesError](err)
		switch {
		case len(b.Bytes) > limit, overLimit:
			return ErrTooLarge
		case errors.Is(err, io.EOF), errors.Is(err, http.ErrBodyReadAfterClose):
			return nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			return ErrTooSlow
		case err != nil:
			return ErrBroken
		case len(b.Bytes) == cap(b.Bytes):
			more := min(len(b.Bytes), limit+1-len(b.Bytes))
			if len(b.Bytes) >= smallBody && !bs.charge(b, more) {
				return ErrNoRoom
			}
			b.Bytes = slices.Grow(b.Bytes, more)
		}
	}
}
