package store

import (
	"cmp"
	"context"
	"errors"
	"time"
)

var (
	// ErrInterrupted marks a loader's error as an accident of that one call,
	// so that a waiter tries once more.
	ErrInterrupted = errors.New("the rebuild was interrupted")
	// ErrOverdue means that another caller's rebuild outlasted Query.Patience.
	ErrOverdue = errors.New("the rebuild took too long")

	errLeaderLeft = errors.New("the rebuild's caller left")
)

// Query asks for one key.
type Query struct {
	Key string
	// Fallbacks are read, in order, when Key holds nothing. They are never written.
	Fallbacks []string
	// Resource is the same for all keys that Attempt.Withdraw ends together. Default: Key.
	Resource string
	// Partition keeps the entry beside its Tags in a Cluster, as far as they agree.
	Partition byte
	Tags      []Tag
	// Patience bounds the wait for another caller's rebuild.
	Patience time.Duration
	Load     Loader
	// Background, if set, makes a loader that may run after Fetch has
	// returned, to refresh a copy inside its WhileRefreshing window.
	Background func() Loader
	// Fits, if set, says whether an entry can answer this caller.
	Fits func(*Entry) Fit
	// Gate, if set, knows of refusals before Load is called.
	Gate Gate

	// Reload goes to the loader whatever is stored.
	Reload bool
	// Alone keeps out of flights and Redis.
	Alone bool
	// MemoryOnly neither reads nor writes the key in Redis.
	MemoryOnly bool
	// ReadOnly stores nothing, and calls the loader only if no fresh copy exists.
	ReadOnly bool
	// NoDegraded says that the caller cannot mark an answer as degraded. It waits
	// for another's load instead of taking a demoted copy.
	NoDegraded bool

	slot, resource Tag
	tags           []Tag // Tags, everything, and last resource
}

// Fit is what a caller makes of an entry under its key.
type Fit int

const (
	// Fits lets the entry answer.
	Fits Fit = iota
	// Outdated demotes it: it was stored under other tags.
	Outdated
	// Replace treats it as missing.
	Replace
	// Elsewhere ends the Fetch: the entry tells the caller which key to ask for.
	Elsewhere
)

func (q *Query) prepare() {
	q.slot, q.resource = q.slotOf(q.Key), NewTag(resource, cmp.Or(q.Resource, q.Key)).In(q.Partition)
	q.tags = append(q.Tags[:len(q.Tags):len(q.Tags)], everything.In(q.Partition), q.resource)
}

func (q *Query) slotOf(key string) Tag { return NewTag(Item, key).In(q.Partition) }

// slots names Key and then the Fallbacks in Redis.
func (q *Query) slots() []Tag {
	slots := []Tag{q.slot}
	for _, key := range q.Fallbacks {
		slots = append(slots, q.slotOf(key))
	}
	return slots
}

func (q *Query) fit(e *Entry) Fit {
	switch {
	case e == nil:
		return Replace
	case q.Fits == nil:
		return Fits
	}
	return q.Fits(e)
}

// Loader reads the source. A nil Value and error mean an answer that the
// caller has dealt with, and that is not for others.
type Loader func(context.Context, *Attempt) (*Value, error)

// Attempt is one call of a Loader.
type Attempt struct {
	// Previous is the entry being replaced, if there is one.
	Previous *Entry
	// HasCopy says that the caller gets a stale copy if the load fails, so the
	// load should fail instead of waiting.
	HasCopy bool
	// Alone says that nobody waits for this load.
	Alone bool
	// Deadline is set when part of the caller's patience is spent already.
	Deadline time.Time

	rebuild *rebuild
}

// Unshareable lets the waiters go at once, when the answer turns out not to be
// for them. lasting says that later answers will be no different: the stored
// entry goes, and for a while callers do not wait for one another.
func (a *Attempt) Unshareable(ctx context.Context, lasting bool) { a.rebuild.unshare(ctx, lasting) }

// Withdraw ends the copies of the query's Resource on every instance, when the
// source says that it is gone or forbidden. This load's own Value is still
// stored. others are the resources of Fallbacks.
func (a *Attempt) Withdraw(ctx context.Context, others ...string) { a.rebuild.withdraw(ctx, others) }

// Fail sends the waiters away with err at once, while the loader goes on.
func (a *Attempt) Fail(ctx context.Context, err error) { a.rebuild.abort(ctx, err) }

// StandIn returns what Fetch would if the load failed with err now.
func (a *Attempt) StandIn(err error) (Result, error) { return a.rebuild.standIn(a.HasCopy, err) }

// Source is where an answer came from.
type Source int

const (
	// Loaded means that this caller's loader ran. The Copy is empty if it made no Value.
	Loaded Source = iota
	// Stored is a copy from memory or Redis, fresh or stale.
	Stored
	// Joined is the result of another caller's load.
	Joined
	// Redirected is an entry that Query.Fits judged Elsewhere.
	Redirected
)

// Result is an answer.
type Result struct {
	Copy
	Source Source
	// Despite is the loader's error, when a stale copy stands in for its answer.
	Despite error
}
