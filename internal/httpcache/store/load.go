package store

import (
	"context"
	"time"
)

// A Load is one caller's turn to read a key's source, while others may wait for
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
	// Background says that Copy can answer the caller now, and the load run later.
	Background bool
	// Deadline is set when part of the caller's patience is spent already.
	Deadline time.Time

	rebuild *rebuild
	seen    snapshot
}

func (r *rebuild) startLoad(seen snapshot) Result {
	l := &Load{Previous: r.held, HasCopy: r.hasCopy(), Alone: r.flight == nil, rebuild: r, seen: seen}
	if r.shortOfTime {
		l.Deadline = r.giveUpAt
	}
	return Result{Load: l}
}

// Copy is Previous as it is now.
func (l *Load) Copy() Copy { return l.Previous.at(l.rebuild.store.clock.now()) }

// Commit stores the value, and gives it to the waiters.
func (l *Load) Commit(ctx context.Context, value *Value) Result {
	r := l.rebuild
	s, key := r.store, r.query.Key
	e := r.newEntry(ctx, l.seen, value)
	s.keep(e)
	if value.Life.shareable() {
		s.uncoalesced.Invalidate(key)
		s.endFlight(r.flight, flightResult{entry: e, source: Joined})
	} else {
		s.uncoalesced.Set(key, struct{}{})
		s.endFlight(r.flight, flightResult{})
	}
	r.lock.fill(ctx, e)
	return s.result(e, Loaded)
}

// Unshareable lets the waiters go, when the answer turns out not to be for
// them. lasting says that later answers will be no different: the stored entry
// goes, and for a while callers do not wait for one another.
func (l *Load) Unshareable(ctx context.Context, lasting bool) {
	r := l.rebuild
	if lasting {
		r.store.uncoalesced.Set(r.query.Key, struct{}{})
		if r.held != nil {
			r.store.drop(r.held)
		}
		r.lock.clear(ctx)
	}
	r.lock.release(ctx)
	r.store.endFlight(r.flight, flightResult{})
}

// Fail sends the waiters away with err.
func (l *Load) Fail(ctx context.Context, err error) { l.abort(ctx, flightResult{err: err}) }

// Refused is Fail for a caller that was not let through to the source. A waiter of a better Rank tries for itself.
func (l *Load) Refused(ctx context.Context, err error) {
	l.abort(ctx, flightResult{err: err, refused: new(l.rebuild.query.Rank)})
}

func (l *Load) abort(ctx context.Context, end flightResult) {
	if ctx.Err() != nil {
		end = flightResult{err: errLeaderLeft}
	}
	l.rebuild.lock.fail(ctx) // first, or the waiter that takes over would find it held
	l.rebuild.store.endFlight(l.rebuild.flight, end)
}

// StandIn returns the stale copy that takes the place of a load that failed. It is empty if there is none.
func (l *Load) StandIn() Copy {
	result, _ := l.rebuild.standIn(l.HasCopy, nil)
	return result.Copy
}

// Withdraw ends the copies of the query's Resource on every instance, when the
// source says that it is gone or forbidden. This load's own Value is still
// stored. others are the resources of Fallbacks.
func (l *Load) Withdraw(ctx context.Context, others ...string) { l.rebuild.withdraw(ctx, others) }
