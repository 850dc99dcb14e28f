package store

import (
	"context"
	"slices"
	"time"
)

// A Load is one caller's turn at a key's source, while others may wait for
// it. Commit, Unshareable, Fail or Refused ends it. After the first of them the
// last three do nothing, so a caller can defer Fail in case of a panic.
type Load struct {
	// Previous is the entry being replaced, if there is one.
	Previous *Entry
	// HasCopy says that the caller gets a stale copy if the load fails, so the
	// load should fail instead of waiting.
	HasCopy bool
	// Alone says that nobody waits for this load.
	Alone bool
	// Deadline is set when part of the caller's patience is spent already.
	Deadline time.Time

	store  *Store
	query  *Query
	flight *flight
	lock   *rebuildLock
	seen   snapshot
	// own is the time of its own invalidation, if its value outlasts that.
	own moment
}

// BeginWrite returns the Load of a caller that is about to change the source. Nobody waits for it.
func (s *Store) BeginWrite(ctx context.Context, q *Query) *Load {
	q.prepare()
	l := &Load{Alone: true, store: s, query: q, seen: s.localSnapshot()}
	if s.link != nil {
		current := versions{}
		if _, err := s.readVersions(ctx, current, q.tags, q.Patience); err == nil {
			l.seen.versions, l.lock = current, &rebuildLock{store: s, slot: q.slots[0]}
		}
	}
	return l
}

// Invalidate is Store.Invalidate, except that inv's Hard tags do not count against
// the value that this load commits. They do if another writer has invalidated one of
// them since the load began, or may have, as nobody knows which of the two came last.
func (l *Load) Invalidate(ctx context.Context, inv Invalidation) { l.invalidate(ctx, inv) }

func (l *Load) invalidate(ctx context.Context, inv Invalidation) receipt {
	s, known := l.store, l.seen.versions
	r := s.invalidate(ctx, s.schedule(inv))
	mine := slices.DeleteFunc(slices.Clone(inv.Hard), func(t Tag) bool { return !slices.Contains(l.query.tags, t) })
	raced := func(t Tag) bool { return known == nil || !r.shared || r.bumps[t].from != known[t].latest() }
	if r.previous > l.seen.since || s.link != nil && slices.ContainsFunc(mine, raced) {
		return r
	}
	l.own = r.at
	for t, b := range r.bumps {
		if slices.Contains(mine, t) {
			known[t] = version{hard: b.to}
		}
	}
	return r
}

// Withdraw ends the copies of the query's Resource on every instance, when the
// source says that it is gone or forbidden. others are the resources of Fallbacks.
func (l *Load) Withdraw(ctx context.Context, others ...string) {
	tags := []Tag{l.query.resource}
	for _, name := range others {
		tags = append(tags, NewTag(resource, name).In(l.query.Partition))
	}
	// A withdrawal changes no data, so memory can keep the value without Redis's word that it came last.
	if r := l.invalidate(ctx, Invalidation{Hard: tags}); l.own == 0 && r.previous <= l.seen.since {
		l.own, l.seen.versions = r.at, nil
	}
}

// Commit stores the value, and gives it to the waiters.
func (l *Load) Commit(ctx context.Context, value *Value) Copy {
	s, e := l.store, l.newEntry(ctx, value)
	valid := s.keep(e)
	if value.Life.shareable() {
		s.uncoalesced.Invalidate(e.key)
		s.endFlight(l.flight, flightResult{entry: e, source: Joined})
	} else {
		s.uncoalesced.Set(e.key, struct{}{})
		s.endFlight(l.flight, flightResult{})
	}
	if l.lock.end() && (!valid || !s.share(ctx, l.query, e, l.lock.owner)) {
		l.lock.replace(ctx, "", 0)
	}
	return e.at(s.clock.now())
}

// newEntry makes an entry of what was loaded. If Redis is away, the entry has no versions and is good for memory alone.
func (l *Load) newEntry(ctx context.Context, v *Value) *Entry {
	s, q, known := l.store, l.query, l.seen.versions
	e := &Entry{Value: *v, slot: q.slots[0], id: newID(), filled: s.clock.now(), own: l.own, tags: slices.Concat(q.tags, v.Tags)}
	e.place(q, l.seen, e.filled.add(v.Life.Fresh))
	if known == nil {
		return e
	}
	if late := known.missing(v.Tags); len(late) > 0 {
		if _, err := s.readVersions(ctx, known, late, v.Life.longest()); err != nil {
			return e
		}
		if valid, _ := known.checkByAge(e, late, e.since, s.clock.now()); !valid {
			e.appliedUntil.Store(invalid)
			return e
		}
	}
	e.asOf = known.stamps(e.tags)
	return e
}

// Unshareable lets the waiters go, when the answer turns out not to be for
// them. lasting says that later answers will be no different: the stored entry
// goes, and for a while callers do not wait for one another.
func (l *Load) Unshareable(ctx context.Context, lasting bool) {
	s := l.store
	if lasting {
		s.uncoalesced.Set(l.query.Key, struct{}{})
		if l.Previous != nil {
			s.drop(l.Previous)
		}
	}
	switch {
	case !l.lock.end():
	case lasting:
		s.link.Do(ctx, writeEntry.Command(s.entryAndLock(l.query), l.lock.owner, "", 0))
	default:
		l.lock.replace(ctx, "", 0)
	}
	s.endFlight(l.flight, flightResult{})
}

// Fail sends the waiters away with err.
func (l *Load) Fail(ctx context.Context, err error) { l.abort(ctx, flightResult{err: err}) }

// Refused is Fail for a caller that was not let through to the source. A waiter of a better Rank tries for itself.
func (l *Load) Refused(ctx context.Context, err error) {
	l.abort(ctx, flightResult{err: err, refused: new(l.query.Rank)})
}

func (l *Load) abort(ctx context.Context, end flightResult) {
	if ctx.Err() != nil {
		end = lookAgain
	}
	if l.lock.end() { // first, or the waiter that takes over would find it held
		l.lock.replace(ctx, failedHolder, maxLockTerm)
	}
	l.store.endFlight(l.flight, end)
}

// StandIn returns the stale copy that takes the place of a load that fails. It is empty if
// there is none. HasCopy is from when the load began: only a write withdraws the copy after that.
func (l *Load) StandIn() Copy {
	if !l.HasCopy || !l.store.local.apply(l.Previous) {
		return Copy{}
	}
	return l.Previous.at(l.store.clock.now())
}
