package writebehind

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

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

// Backlog describes a journal. Waiting, Age and SetAside are the whole fleet's,
// as last heard from Redis. The other counts are this instance's, from its start.
type Backlog struct {
	Name    string `json:"name"`
	Waiting int    `json:"waiting"`
	// Age is that of the oldest write that waits.
	Age      time.Duration `json:"age_ns"`
	SetAside int           `json:"set_aside"`
	// Max bounds Waiting and SetAside together. It is 0 for a route that is gone.
	Max int `json:"max"`

	Stored uint64 `json:"stored"`
	// Refused counts the writes that found the journal full, or Redis away or unable to keep them.
	Refused uint64 `json:"refused"`
	Applied uint64 `json:"applied"`
	// Lost counts the accepted writes that this instance has seen Redis lose, whichever instance stored them.
	Lost uint64 `json:"lost"`
	// LostAt is when it last saw that.
	LostAt time.Time `json:"lost_at,omitzero"`
	// Warnings say why no write is accepted though Redis answers, and what to set.
	Warnings []string `json:"warnings,omitempty"`
	// HeldUp says why this instance applies nothing, if it knows.
	HeldUp string `json:"held_up,omitempty"`
	// Unknown says that Redis cannot be read, so Waiting, Age and SetAside are only what was last seen.
	Unknown bool `json:"unknown,omitempty"`
}

// Backlog makes no call to Redis.
func (w *Writer[T]) Backlog() Backlog {
	b := Backlog(w.journal.Backlog(w.cfg.Name))
	if refusal := w.refusal.Load(); refusal != nil && b.Waiting > 0 {
		b.HeldUp = fmt.Sprint(*refusal)
	}
	return b
}

// SetAside is a write that is no longer tried, until it is retried or dropped.
type SetAside struct {
	// ID is for Retry and Drop.
	ID string `json:"id"`
	// Target is the write's key, or the method and path of a deferred request.
	// It is empty if the write cannot be read.
	Target string `json:"target"`
	// Client names a request's sender as the top clients do, and Key is its Idempotency-Key.
	Client string `json:"client,omitempty"`
	Key    string `json:"key,omitempty"`
	// Body is a request's body, or the first of the submitted values as JSON.
	Body string `json:"-"`
	// Reason is keeps-failing, refused, uncertain, expired, unreadable or no-route.
	Reason string `json:"reason"`
	Detail string `json:"detail"`
	// Answer is the start of the body with which the backend answered a request.
	Answer string `json:"answer,omitempty"`
	// Count is how many submitted values it holds.
	Count int `json:"count"`
	// Retries is how often it has been retried, only to be set aside again.
	Retries    int       `json:"retries,omitempty"`
	StoredAt   time.Time `json:"stored_at"`
	SetAsideAt time.Time `json:"set_aside_at"`
}

// SetAside lists up to limit of the writes that were set aside, oldest first.
// after is empty, or the ID with which the page before ended.
func (w *Writer[T]) SetAside(ctx context.Context, after string, limit int) ([]SetAside, error) {
	records, err := w.journal.Records(ctx, w.cfg.Name, after, limit, func(r *journal.Record, data, _ []byte) {
		s, _ := decode[json.RawMessage](w, data) // its Reason says so, if it cannot be read
		r.Target, r.Body = string(s.Key), string(s.Value)
	})
	list := make([]SetAside, len(records))
	for i, r := range records {
		list[i] = SetAside(r)
	}
	return list, err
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
