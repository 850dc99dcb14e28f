// Package bodies bounds the memory that response bodies hold outside the
// cache: while they are buffered, and while they go to slow clients.
package bodies

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
)

const (
	// Uncounted is the size up to which a body is part of a connection's own cost.
	Uncounted = 32 << 10
	chunk     = Uncounted
	// minLimit leaves room for ordinary traffic beside a small cache.
	minLimit = 32 << 20
)

// ErrLost means that a body was freed before its client had read it.
var ErrLost = errors.New("the client read too slowly while memory was short")

// A Budget gives half of its bytes to buffers, and half to bodies being sent.
//
// A blocked Write keeps its argument in memory, so only a quarter is written
// directly. Other bodies are copied out in chunks, and held in the last quarter.
// When that is full, the client that holds most gives up its least recently read
// body, which then lasts only as long as the cache or another client holds it.
// So a new request is never refused, and a greedy client cuts only its own.
//
// It is safe for concurrent use.
type Budget struct {
	quarter  int64
	buffered atomic.Int64

	mu          sync.Mutex
	direct      map[*[]byte]int // how many are writing each body
	directBytes int64
	directBy    map[string]int64
	holders     map[string]*holder
	heldBytes   int64
	reads       uint64
}

// NewBudget returns a budget of limit bytes, or 32 MiB if that is more. One
// buffer and one body may always exceed it.
func NewBudget(limit int64) *Budget {
	return &Budget{quarter: max(limit, minLimit) / 4, direct: map[*[]byte]int{}, directBy: map[string]int64{}, holders: map[string]*holder{}}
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
func (b *Budget) Send(w io.Writer, client string, body *[]byte) error {
	if len(*body) <= chunk {
		_, _ = w.Write(*body)
		return nil
	}
	if b.beginDirect(client, body) {
		b.sendDirect(w, client, body)
		return nil
	}
	r := b.Open(client, body)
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

// beginDirect leaves half of the room to other clients.
func (b *Budget) beginDirect(client string, body *[]byte) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	size := int64(cap(*body))
	if b.direct[body] == 0 {
		if b.directBytes+size > b.quarter || b.directBy[client] >= b.quarter/2 {
			return false
		}
		b.directBytes += size
	}
	b.direct[body]++
	b.directBy[client] += size
	return true
}

// sendDirect is apart from Send, where a deferred call could keep every body alive.
func (b *Budget) sendDirect(w io.Writer, client string, body *[]byte) {
	defer b.endDirect(client, body)
	_, _ = w.Write(*body)
}

func (b *Budget) endDirect(client string, body *[]byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.directBy[client] -= int64(cap(*body))
	if b.directBy[client] == 0 {
		delete(b.directBy, client)
	}
	b.direct[body]--
	if b.direct[body] == 0 {
		delete(b.direct, body)
		b.directBytes -= int64(cap(*body))
	}
}
