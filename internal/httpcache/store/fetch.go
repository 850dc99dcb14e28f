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
		if result, ok := r.consider(s.peekAny(ctx, q)); ok {
			return result, nil
		}
		if _, alone := s.uncoalesced.GetIfPresent(q.Key); alone || q.Alone {
			return r.load(ctx, q.Load, s.localSnapshot())
		}
		refusal := q.refusal()
		if refusal != nil && !r.worthAskingRedis() {
			return r.refuse(refusal)
		}
		if q.Reload || q.ReadOnly {
			return r.lead(ctx)
		}

		f, leads := s.joinFlight(q)
		if leads {
			r.flight = f
			return r.lead(ctx)
		}
		if refusal != nil && r.hasCopy() {
			return r.refuse(refusal)
		}
		if r.needNotWait() {
			return s.result(r.held, Stored), nil
		}

		end, err := r.await(ctx, f)
		switch {
		case err != nil:
			return r.standIn(r.hasCopy(), err)
		case end.entry != nil:
			if result, ok := r.join(ctx, end, arrived); ok {
				return result, nil
			}
		case errors.Is(end.err, errLeaderLeft):
		case end.err == nil: // for the leader alone; twice in a row is no accident
			q.Alone, retried = retried, true
		case q.Gate != nil && q.Gate.Outranks(end.err):
		case errors.Is(end.err, ErrInterrupted) && !retried:
			r.shortOfTime, retried = true, true
		default:
			return r.standIn(r.hasCopy(), end.err)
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
	case Outdated:
		if s.local.missed(e, r.query.tags) {
			s.drop(e)
			return Result{}, false
		}
		e.demote(s.clock.now())
	default:
	}
	r.held = e
	result := s.result(e, Stored)
	if r.query.Reload || result.FreshFor <= 0 || r.query.NoDegraded && e.Demoted() {
		return Result{}, false
	}
	if result.Fresh() || r.query.ReadOnly {
		return result, true
	}
	pace := s.reloads
	if e.Demoted() {
		pace = s.sweptReloads
	}
	r.mayReload = r.mayReload || pace.Allow()
	return result, !r.mayReload
}

// await waits for f to end. It also returns, with errLeaderLeft, when the
// leader has found a stale copy in Redis, so that the caller looks again.
func (r *rebuild) await(ctx context.Context, f *flight) (flightResult, error) {
	// A caller that came late outlives a hung leader, if it has time for a load of its own.
	wait, end := time.Until(r.giveUpAt), ErrOverdue
	if left := f.since.add(r.query.Patience).sub(r.store.clock.now()); wait-left > r.query.Patience/10 {
		wait, end = left, nil
	}
	overdue := time.NewTimer(wait)
	defer overdue.Stop()
	foundCopy := f.foundCopy
	if r.sawCopyOf == f {
		foundCopy = nil
	}
	select {
	case <-f.done:
		return f.flightResult, nil
	case <-foundCopy:
		r.sawCopyOf = f
		return flightResult{err: errLeaderLeft}, nil
	case <-overdue.C:
		r.shortOfTime = true
		return flightResult{err: errLeaderLeft}, end
	case <-ctx.Done():
		return flightResult{}, ctx.Err()
	}
}

// join takes the entry that a flight ended with, if it is right for a caller
// who came at arrived.
func (r *rebuild) join(ctx context.Context, end flightResult, arrived moment) (Result, bool) {
	s, e := r.store, end.entry
	switch r.query.fit(e) {
	case Elsewhere:
		return s.result(e, Redirected), true
	case Replace:
		r.query.Alone = true
		return Result{}, false
	case Outdated:
		return Result{}, false
	default:
	}
	if arrived < e.since {
		return s.result(e, end.source), true
	}
	// joinFlight ruled out an earlier invalidation of the tags known then, and a
	// later one is concurrent with this caller. Tags that the load added may
	// have been invalidated before it came, and any tag may have been expired.
	ok := (s.local.apply(e) || len(e.Tags) == 0) && e.freshFor(arrived)+e.Life.stale() > 0
	if ok && e.epoch.Load() != s.epoch() { // or an invalidation went unheard during the load
		ok = s.recheck(ctx, e)
	}
	return s.result(e, end.source), ok && !e.Demoted()
}
