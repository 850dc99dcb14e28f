package bodies

import (
	"cmp"
	"container/list"
	"io"
	"sync/atomic"
	"weak"
)

// holder is one client's share of the bodies that are copied out.
type holder struct {
	readers list.List // of *Reader, most recently read first
	bytes   int64
}

func (h *holder) slowest() *Reader {
	r, _ := h.readers.Back().Value.(*Reader)
	return r
}

// A Reader reads one body for as long as that is in memory.
type Reader struct {
	budget *Budget
	client string
	size   int64
	lost   atomic.Bool

	// The budget's mutex guards these. Either strong or weak is set.
	strong   *[]byte
	weak     weak.Pointer[[]byte]
	place    *list.Element
	lastRead uint64 // in the budget's count of reads
}

// Open returns a Reader of *body, which the caller must Close.
func (b *Budget) Open(client string, body *[]byte) *Reader {
	r := &Reader{budget: b, client: client, size: int64(len(*body))}
	if len(*body) <= Uncounted {
		r.strong = body
		return r
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	r.hold(body)
	for b.heldBytes > max(b.quarter, int64(cap(*body))) {
		loser := b.greediest().slowest()
		loser.weak = weak.Make(loser.strong)
		loser.release()
	}
	return r
}

// greediest returns the client that holds most beyond its slowest body, so that
// clients with one each are judged by their speed alone.
func (b *Budget) greediest() (most *holder) {
	extra := func(h *holder) int64 { return h.bytes - int64(cap(*h.slowest().strong)) }
	for _, h := range b.holders {
		if most == nil || cmp.Or(cmp.Compare(extra(h), extra(most)), cmp.Compare(most.slowest().lastRead, h.slowest().lastRead)) > 0 {
			most = h
		}
	}
	return most
}

func (r *Reader) hold(body *[]byte) {
	b, size := r.budget, int64(cap(*body))
	h := b.holders[r.client]
	if h == nil {
		h = &holder{}
		b.holders[r.client] = h
	}
	r.strong, r.place = body, h.readers.PushFront(r)
	h.bytes += size
	b.heldBytes += size
	r.noteRead()
}

func (r *Reader) noteRead() {
	if b := r.budget; r.place != nil {
		b.reads++
		r.lastRead = b.reads
		b.holders[r.client].readers.MoveToFront(r.place)
	}
}

func (r *Reader) release() {
	if b := r.budget; r.place != nil {
		h, size := b.holders[r.client], int64(cap(*r.strong))
		h.readers.Remove(r.place)
		b.heldBytes -= size
		h.bytes -= size
		if h.bytes == 0 {
			delete(b.holders, r.client)
		}
	}
	r.strong, r.place = nil, nil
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
		r.noteRead()
	} else if body = r.weak.Value(); body != nil && r.budget.heldBytes+int64(cap(*body)) <= r.budget.quarter {
		r.hold(body)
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
	r.weak = weak.Pointer[[]byte]{} // so that a late read holds nothing
}
