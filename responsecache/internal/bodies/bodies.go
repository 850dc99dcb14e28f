// Package bodies bounds the memory that response bodies hold outside the
// cache: while they are buffered, and while they go to slow clients.
package bodies

import (
	"container/list"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"weak"
)

const (
	// A body up to this size is part of a connection's own cost, and is not counted.
	chunk = 32 << 10
	// minLimit leaves room for ordinary traffic beside a small cache.
	minLimit = 32 << 20
)

// ErrLost means that a body was freed before its client had read it.
var ErrLost = errors.New("the client read too slowly while memory was short")

// A Budget gives half of its bytes to buffers, and half to bodies being sent.
//
// A blocked Write keeps its argument in memory, so only a quarter is written
// directly. Other bodies are copied out in chunks, and the last quarter holds
// those that were read most recently. The rest are referred to weakly: they
// last as long as the cache or another client holds them. So a new request is
// never refused, and the clients that lose are the slowest.
//
// It is safe for concurrent use.
type Budget struct {
	quarter  int64
	buffered atomic.Int64

	mu          sync.Mutex
	direct      map[*[]byte]int // how many are writing each body
	directBytes int64
	held        list.List // of *Reader, most recently read first
	heldBytes   int64
}

// NewBudget returns a budget of limit bytes, or 32 MiB if that is more. One
// buffer and one body may always exceed it.
func NewBudget(limit int64) *Budget {
	return &Budget{quarter: max(limit, minLimit) / 4, direct: map[*[]byte]int{}}
}

// Grow reports whether a buffer of from bytes may grow to the given size. If
// so, the caller must Free that size.
func (b *Budget) Grow(from, to int) bool {
	more := counted(to) - counted(from)
	if more == 0 {
		return true
	}
	if total := b.buffered.Add(more); total > 2*b.quarter && total > counted(to) {
		b.buffered.Add(-more)
		return false
	}
	return true
}

// Free returns a buffer's bytes.
func (b *Budget) Free(size int) { b.buffered.Add(-counted(size)) }

func counted(size int) int64 { return int64(max(size-chunk, 0)) }

// Send writes *body, which must not change, to w. The caller should keep no
// other reference to it. The only error is ErrLost: a client that has left
// needs nothing more.
func (b *Budget) Send(w io.Writer, body *[]byte) error {
	if len(*body) <= chunk {
		_, _ = w.Write(*body)
		return nil
	}
	if b.beginDirect(body) {
		b.sendDirect(w, body)
		return nil
	}
	r := b.Open(body)
	defer r.Close()
	buffer := make([]byte, chunk)
	for at := int64(0); at < r.size; {
		n, _ := r.ReadAt(buffer, at)
		if n == 0 {
			return ErrLost
		}
		if _, err := w.Write(buffer[:n]); err != nil {
			break
		}
		at += int64(n)
	}
	return nil
}

func (b *Budget) beginDirect(body *[]byte) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if size := int64(cap(*body)); b.direct[body] == 0 {
		if b.directBytes+size > b.quarter {
			return false
		}
		b.directBytes += size
	}
	b.direct[body]++
	return true
}

// sendDirect is apart from Send, where a deferred call could keep every body alive.
func (b *Budget) sendDirect(w io.Writer, body *[]byte) {
	defer b.endDirect(body)
	_, _ = w.Write(*body)
}

func (b *Budget) endDirect(body *[]byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.direct[body]--; b.direct[body] == 0 {
		delete(b.direct, body)
		b.directBytes -= int64(cap(*body))
	}
}

// A Reader reads one body for as long as that is in memory.
type Reader struct {
	budget *Budget
	size   int64
	lost   atomic.Bool

	// The budget's mutex guards these. Either strong or weak is set.
	strong *[]byte
	weak   weak.Pointer[[]byte]
	place  *list.Element
}

// Open returns a Reader of *body, which the caller must Close.
func (b *Budget) Open(body *[]byte) *Reader {
	r := &Reader{budget: b, size: int64(len(*body)), strong: body}
	b.mu.Lock()
	defer b.mu.Unlock()
	r.place = b.held.PushFront(r)
	b.heldBytes += counted(cap(*body))
	for b.heldBytes > b.quarter && b.held.Len() > 1 {
		slowest, _ := b.held.Back().Value.(*Reader)
		slowest.weak = weak.Make(slowest.strong)
		slowest.release()
	}
	return r
}

func (r *Reader) release() {
	if r.strong != nil {
		r.budget.held.Remove(r.place)
		r.budget.heldBytes -= counted(cap(*r.strong))
		r.strong = nil
	}
}

// Size is the body's length.
func (r *Reader) Size() int64 { return r.size }

// Err is ErrLost once a read has found the body gone.
func (r *Reader) Err() error {
	if r.lost.Load() {
		return ErrLost
	}
	return nil
}

// ReadAt implements io.ReaderAt.
func (r *Reader) ReadAt(p []byte, at int64) (int, error) {
	r.budget.mu.Lock()
	body := r.strong
	if body != nil {
		r.budget.held.MoveToFront(r.place)
	} else {
		body = r.weak.Value()
	}
	r.budget.mu.Unlock()
	if body == nil {
		r.lost.Store(true)
		return 0, ErrLost
	}
	if n := copy(p, (*body)[min(at, r.size):]); n < len(p) {
		return n, io.EOF
	}
	return len(p), nil
}

// Close returns the body's bytes to the budget.
func (r *Reader) Close() {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	r.release()
}
