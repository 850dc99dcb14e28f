package writebehind

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/snowshed/snowshed/internal/journal"
)

// A Receipt names a submitted value. It is plain text, and works on any instance.
type Receipt string

// State is how far a submitted value has come.
type State string

// The states of a value.
const (
	StateWaiting  = State(journal.Waiting)
	StateApplied  = State(journal.Done)
	StateSetAside = State(journal.SetAside)
	StateDropped  = State(journal.Dropped)
	// StateUnknown is that of a receipt that is wrong or too old. A receipt
	// lasts for KeepFor after its value was applied, or until 200,000 more were.
	StateUnknown = State(journal.Unknown)
)

// State asks Redis what has become of a value.
func (w *Writer[T]) State(ctx context.Context, receipt Receipt) (State, error) {
	if err := ctx.Err(); err != nil {
		return StateUnknown, err
	}
	state, _, err := w.journal.Lookup(string(receipt))
	return State(state), err
}

// Backlog describes a journal: how many writes of the whole fleet are Waiting or SetAside,
// the Age of the oldest, and how many this instance has Stored, Refused, Applied and seen Lost.
type Backlog = journal.Backlog

// Backlog makes no call to Redis.
func (w *Writer[T]) Backlog() Backlog {
	b := w.journal.Backlog(w.cfg.Name)
	if refusal := w.refusal.Load(); refusal != nil && b.Waiting > 0 {
		b.HeldUp = fmt.Sprint(*refusal)
	}
	return b
}

// SetAside is a write that is no longer tried, until it is retried or dropped by its ID.
// Target is its key and Body its first value. Reason and Detail say why it was set aside.
type SetAside = journal.Record

// SetAside lists up to limit of the writes that were set aside, oldest first.
// after is empty, or the ID with which the page before ended.
func (w *Writer[T]) SetAside(ctx context.Context, after string, limit int) ([]SetAside, error) {
	return w.journal.Records(ctx, w.cfg.Name, after, limit, func(r *journal.Record, data, _ []byte) {
		s, _ := decode[json.RawMessage](w, data) // its Reason says so, if it cannot be read
		r.Target, r.Body = string(s.Key), string(s.Value)
	})
}

// Retry puts writes that were set aside behind those that their keys have
// waiting. With no ids it takes all, in order. It returns the sum of their Counts.
func (w *Writer[T]) Retry(ctx context.Context, ids ...string) (int, error) {
	return w.journal.Retry(ctx, w.cfg.Name, ids...)
}

// Drop is Retry that deletes the writes for good.
func (w *Writer[T]) Drop(ctx context.Context, ids ...string) (int, error) {
	return w.journal.Drop(ctx, w.cfg.Name, ids...)
}
