package store

import (
	"context"
	"errors"
	"time"
)

// Fetch answers q from a copy, from another caller's load, or from q's loader.
// A caller that has a copy inside a stale window never waits for another.
func (s *Store) Fetch(ctx context.Context, q *Query) (Result, error) {
	q.prepare()
	r := &rebuild{store: s, query: q, giveUpAt: time.Now().Add(q.Patience)}
	arrived := s.clock.tick()
	for retried := false; ; {
		if result, ok := r.consider(s.Peek(ctx, q.Key).Entry); ok {
			return result, nil
		}
		if _, passing := s.passes.GetIfPresent(q.Key); passing || q.Alone {
			return r.load(ctx, q.Load, s.sightLocally())
		}
		refusal := q.refusal()
		if refusal != nil && !r.worthAskingRedis() {
			return r.refuse(refusal)
		}
		if q.Reload || q.ReadOnly {
			return r.lead(ctx)
		}

		f, leads := s.board(q)
		if leads {
			r.flight = f
			return r.lead(ctx)
		}
		if r.hasCopy() {
			if refusal != nil {
				return r.refuse(refusal)
			}
			return s.result(r.held, Stored), nil
		}

		end, err := r.await(ctx, f)
		switch {
		case err != nil:
			return Result{}, err
		case end.entry != nil:
			if result, ok := r.join(ctx, end.entry, arrived); ok {
				return result, nil
			}
		case errors.Is(end.err, errLeaderLeft):
		case end.err == nil: // for the leader alone; twice in a row is no accident
			q.Alone, retried = retried, true
		case q.Gate != nil && q.Gate.Outranks(end.err):
		case errors.Is(end.err, ErrInterrupted) && !retried:
			r.hurried, retried = true, true
		default:
			return Result{}, end.err
		}
	}
}

func (s *Store) result(e *Entry, source Source) Result {
	return Result{Copy: e.at(s.clock.now()), Source: source}
}

// consider holds e as the caller's copy if it fits, and reports whether it
// settles the Fetch.
func (r *rebuild) consider(e *Entry) (Result, bool) {
	s := r.store
	r.held = nil
	switch r.query.fit(e) {
	case Elsewhere:
		return s.result(e, Redirected), true
	case Replace:
		return Result{}, false
	default:
		r.held = e
	}
	result := s.result(e, Stored)
	if r.query.Reload || result.FreshFor <= 0 {
		return Result{}, false
	}
	if !result.Fresh() && !r.query.ReadOnly && !r.checksDoubt {
		r.checksDoubt = s.doubts.Allow()
	}
	return result, result.Fresh() || !r.checksDoubt
}

// await waits for f to land. A copy that the leader finds in Redis ends the
// wait as the leader's leaving would: the caller looks again.
func (r *rebuild) await(ctx context.Context, f *flight) (landing, error) {
	// A caller that came late outlives a hung leader, if it has time for a load of its own.
	wait, end := time.Until(r.giveUpAt), ErrOverdue
	if left := f.since.add(r.query.Patience).sub(r.store.clock.now()); wait-left > r.query.Patience/10 {
		wait, end = left, nil
	}
	overdue := time.NewTimer(wait)
	defer overdue.Stop()
	sighted := f.sighted
	if r.sawCopyOf == f {
		sighted = nil
	}
	select {
	case <-f.landed:
		return f.landing, nil
	case <-sighted:
		r.sawCopyOf = f
		return landing{err: errLeaderLeft}, nil
	case <-overdue.C:
		r.hurried = true
		return landing{err: errLeaderLeft}, end
	case <-ctx.Done():
		return landing{}, ctx.Err()
	}
}

// join takes the entry that a flight landed with, if it is right for a caller
// who came at arrived.
func (r *rebuild) join(ctx context.Context, e *Entry, arrived moment) (Result, bool) {
	s := r.store
	switch r.query.fit(e) {
	case Elsewhere:
		return s.result(e, Redirected), true
	case Replace:
		r.query.Alone = true
		return Result{}, false
	default:
	}
	if arrived < e.since {
		return s.result(e, Joined), true
	}
	// Boarding ruled out an earlier invalidation of the tags known then, and a
	// later one is concurrent with this caller. Tags that the load added may
	// have been invalidated before it came, and any tag may have been expired.
	ok := (s.marks.admit(e) || len(e.Tags) == 0) && e.freshFor(arrived)+e.Life.stale() > 0
	if ok && e.epoch.Load() != s.epoch() { // or an invalidation went unheard during the load
		ok = s.recheck(ctx, e)
	}
	return s.result(e, Joined), ok && !e.AfterFailedWrite()
}
