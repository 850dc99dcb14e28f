package store

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

var (
	// ErrInterrupted marks a load's error as an accident of that one call,
	// so that a waiter tries once more.
	ErrInterrupted = errors.New("the rebuild was interrupted")
	// ErrOverdue means that another caller's rebuild outlasted Query.Patience.
	ErrOverdue = errors.New("the rebuild took too long")
)

// Query asks for one key.
type Query struct {
	Key string
	// Fallbacks are read, in order, when Key holds nothing. They are never written.
	Fallbacks []string
	// Resource is the same for all keys that Load.Withdraw ends together. Default: Key.
	Resource string
	// Partition keeps the entry beside its Tags in a Cluster, as far as they agree.
	Partition byte
	Tags      []Tag
	// Patience bounds the wait for another caller's rebuild.
	Patience time.Duration
	// Fits, if set, says whether an entry can answer this caller.
	Fits func(*Entry) Fit
	// Refusal, if not nil, is why the caller may not read the source now. It can still get a copy.
	Refusal error
	Rank    Rank

	// Reload loads whatever is stored.
	Reload bool
	// Alone keeps out of flights and Redis.
	Alone bool
	// ReadOnly stores nothing, and loads only if no fresh copy exists.
	ReadOnly bool
	// NoDegraded says that the caller cannot mark an answer as degraded. It waits
	// for another's load instead of taking a demoted copy.
	NoDegraded bool

	resource Tag
	slots    []Tag // the names in Redis of Key and then the Fallbacks
	tags     []Tag // Tags, everything and resource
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

// entryFormat keeps apart the entries of builds that must not read one another's.
// Tags do not depend on it, so invalidations reach them all.
const entryFormat = "4"

func (q *Query) prepare() {
	q.resource = NewTag(resource, cmp.Or(q.Resource, q.Key)).In(q.Partition)
	q.tags, q.slots = append(slices.Clip(q.Tags), everything.In(q.Partition), q.resource), nil
	for _, key := range append([]string{q.Key}, q.Fallbacks...) {
		q.slots = append(q.slots, NewTag(Item, entryFormat+key).In(q.Partition))
	}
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

// Source is where an answer came from.
type Source int

const (
	// Stored is a copy from memory or Redis, fresh or stale.
	Stored Source = iota
	// Joined is the result of another caller's load.
	Joined
	// Redirected is an entry that Query.Fits judged Elsewhere.
	Redirected
)

// Result is an answer.
type Result struct {
	Copy
	Source Source
	// Load is set, and nothing else, if the caller must read the source.
	Load *Load
}
