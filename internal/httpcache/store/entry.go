package store

import (
	"sync/atomic"
	"time"
)

// Life says how long a value may be used.
type Life struct {
	// Fresh is counted from the fill. It is negative for a value that came stale.
	Fresh time.Duration
	// WhileRefreshing and IfError are the stale windows, counted from the end of Fresh.
	WhileRefreshing, IfError time.Duration
	// Retain keeps a value that can no longer be served, for its next load to revalidate.
	Retain time.Duration
	// SlideUpTo lets hits renew Fresh until the value is this old.
	SlideUpTo time.Duration
}

func (l Life) stale() time.Duration { return max(l.WhileRefreshing, l.IfError) }
func (l Life) kept() time.Duration  { return max(l.stale(), l.Retain) }

func (l Life) longest() time.Duration {
	if l.SlideUpTo > 0 {
		return max(l.Fresh, l.SlideUpTo) + l.kept()
	}
	return l.Fresh + l.kept()
}

// shareable says whether the value may answer anybody but its loader's caller.
func (l Life) shareable() bool { return l.Fresh+l.WhileRefreshing > 0 }

// Value is what a loader made. Nothing in it changes afterwards.
type Value struct {
	Head, Body []byte
	Life       Life
	// Tags are those that only the load itself revealed.
	Tags []Tag
}

// Entry is a stored Value, and what is known about its validity.
type Entry struct {
	Value
	// Parsed is the caller's reading of Head, kept so that hits need not repeat it.
	Parsed atomic.Value

	key    string
	slot   Tag    // key's name in Redis
	id     string // tells this fill from the key's other ones
	filled moment
	// since is when its source was about to be read; later invalidations count against it.
	since moment
	// own is the time of one that does not: see Load.Invalidate.
	own moment
	// tags are all of its tags, Value.Tags last. asOf holds their versions'
	// stamps, or is nil if it was filled without Redis.
	tags []Tag
	asOf []stamp

	freshUntil  atomic.Int64
	sharedUntil atomic.Int64 // freshUntil as Redis knows it
	// appliedUntil is the time up to which local invalidations were applied, or invalid.
	appliedUntil atomic.Int64
	epoch        atomic.Uint64
	// unverified says that an invalidation may have been missed.
	unverified atomic.Bool
	// demoted says that it is served only as a degraded answer.
	demoted atomic.Bool
	// readAt is when memory last counted a read of it, and removed says that it has left memory.
	readAt  atomic.Int64
	removed atomic.Bool
}

const invalid = -1

// cloneFor returns e under another key.
func (e *Entry) cloneFor(key string) *Entry {
	c := &Entry{Value: e.Value, key: key, slot: e.slot, id: e.id, filled: e.filled, since: e.since, tags: e.tags, asOf: e.asOf}
	// These two first: whatever changes the others meanwhile is then applied again.
	c.appliedUntil.Store(e.appliedUntil.Load())
	c.epoch.Store(e.epoch.Load())
	c.freshUntil.Store(e.freshUntil.Load())
	c.sharedUntil.Store(e.sharedUntil.Load())
	c.unverified.Store(e.unverified.Load())
	c.demoted.Store(e.demoted.Load())
	return c
}

func (e *Entry) weight() int64 {
	const overhead, perTag, parsedHead = 768, 40, 4
	return int64(overhead + len(e.key) + perTag*len(e.tags) + parsedHead*len(e.Head) + cap(e.Body))
}

func (e *Entry) freshFor(now moment) time.Duration { return moment(e.freshUntil.Load()).sub(now) }

// servable says whether e is fresh or inside a stale window.
func (e *Entry) servable(now moment) bool {
	return e != nil && (e.freshFor(now)+e.Life.IfError > 0 || e.at(now).ServableWhileRefreshing())
}

// Demoted reports whether e may only stand in, as after a write that may or may not have committed.
func (e *Entry) Demoted() bool { return e.demoted.Load() }

func (e *Entry) demote(at moment) {
	e.demoted.Store(true)
	e.expireAt(at)
}

// sweep demotes e along with the whole cache. It keeps its freshness, during
// which it stands in until its turn comes to be reloaded.
func (e *Entry) sweep() { e.demoted.Store(true) }

// weaken applies those of t's last failed write and last soft invalidation that e has not seen.
func (e *Entry) weaken(t Tag, failedAt, softAt moment, unseenFailed, unseenSoft bool) {
	switch {
	case !unseenFailed:
	case t.In(0) != everything.In(0):
		e.demote(failedAt)
	default:
		e.sweep()
		unseenSoft = softAt != failedAt // a failed write moves both
	}
	if unseenSoft {
		e.expireAt(softAt)
	}
}

func (e *Entry) keptUntil() moment { return moment(e.freshUntil.Load()).add(e.Life.kept()) }

func (e *Entry) expireAt(at moment) {
	for {
		until := e.freshUntil.Load()
		if until <= int64(at) || e.freshUntil.CompareAndSwap(until, int64(at)) {
			return
		}
	}
}

// Shorten ends e's freshness once it is maxAge old.
func (e *Entry) Shorten(maxAge time.Duration) { e.expireAt(e.filled.add(maxAge)) }

// Copy is an entry as seen at one moment.
type Copy struct {
	*Entry
	Age time.Duration
	// FreshFor is not positive once it is stale.
	FreshFor time.Duration
}

func (e *Entry) at(now moment) Copy {
	return Copy{Entry: e, Age: max(now.sub(e.filled), 0), FreshFor: e.freshFor(now)}
}

// Fresh says whether the copy may be used without a check or a load.
func (c Copy) Fresh() bool {
	return c.Entry != nil && c.FreshFor > 0 && !c.unverified.Load() && !c.Demoted()
}

// ServableWhileRefreshing says whether the copy is an ordinary answer until a refresh replaces it.
func (c Copy) ServableWhileRefreshing() bool {
	return c.FreshFor+c.Life.WhileRefreshing > 0 && !c.Demoted()
}
