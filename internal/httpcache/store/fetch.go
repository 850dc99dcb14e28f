package store

import (
	"context"
	"errors"
	"time"
)

// When a popular key expires, hundreds of callers miss it at once, and only one
// of them should read the source. They are thinned out twice:
//
//  1. In this process, the callers of one key join a flight. The first one leads
//     it, and the others wait for it to end. That is this file.
//  2. In the fleet, each flight's leader looks in Redis, and then tries to take
//     the key's rebuild lock. The one that gets it is given a Load. That is rebuild.go.
//
// So with 3 instances and 100 callers on each, 3 ask Redis and 1 reads the source.
// A caller that has a stale copy takes it instead of waiting.

// fetch is one call of Fetch. Its Load is given to the caller if no copy answers.
// Until then, Previous is the best copy so far.
type fetch struct {
	Load
	giveUpAt time.Time

	mayReload  bool // it was granted the reload of an unverified or swept copy
	retried    bool // it has started over after a flight that gave it nothing
	sawRefusal bool // it has waited for a leader of its own priority that was refused
	sawCopyOf  *flight
}

// Fetch answers q from a copy or from another caller's load. Otherwise its
// Result holds a Load, which the caller must end. With an error, it holds the
// stale copy that stands in, if there is one.
func (s *Store) Fetch(ctx context.Context, q *Query) (Result, error) {
	q.prepare()
	r := &fetch{Load: Load{store: s, query: q}, giveUpAt: time.Now().Add(q.Patience)}
	arrived := s.clock.tick()
	for {
		if result, ok := r.consider(s.peekAny(ctx, q)); ok {
			return result, nil
		}
		if _, uncoalesced := s.uncoalesced.GetIfPresent(q.Key); uncoalesced || q.Alone {
			return r.startLoad(s.localSnapshot())
		}
		if q.Refusal != nil && !r.worthAskingRedis() {
			return r.giveUp(q.Refusal)
		}
		if q.Reload || q.ReadOnly { // its load would be of no use to others
			return r.lead(ctx, nil)
		}

		f, leads := s.joinFlight(q)
		if leads {
			return r.lead(ctx, f)
		}
		if q.Refusal != nil && r.hasCopy() {
			return r.giveUp(q.Refusal)
		}
		if r.needNotWait() {
			return s.result(r.Previous, Stored), nil
		}

		end, err := r.await(ctx, f)
		switch {
		case err != nil:
			return r.giveUp(err)
		case end.entry != nil:
			if result, ok := r.join(ctx, end, arrived); ok {
				return result, nil
			}
		case !r.triesAgain(end):
			return r.giveUp(end.err)
		}
	}
}

// triesAgain reports whether a caller starts over after the flight that it waited
// for ended with no entry. Otherwise it takes the flight's error as its own.
func (r *fetch) triesAgain(end flightResult) bool {
	q := r.query
	switch {
	case errors.Is(end.err, lookAgain.err):
		return true
	case end.err == nil:
		// The leader's answer cannot be shared. If that happens twice, stop waiting for a leader.
		q.Alone, r.retried = r.retried, true
		return true
	case end.refused != nil:
		return r.outranks(*end.refused)
	case errors.Is(end.err, ErrInterrupted) && !r.retried:
		r.Deadline, r.retried = r.giveUpAt, true
		return true
	}
	return false
}

func (s *Store) result(e *Entry, source Source) Result {
	return Result{Copy: e.at(s.clock.now()), Source: source}
}

func (r *fetch) startLoad(seen snapshot) (Result, error) {
	r.seen, r.HasCopy, r.Alone = seen, r.hasCopy(), r.flight == nil
	return Result{Load: &r.Load}, nil
}

// giveUp returns err, with the copy that stands in.
func (r *fetch) giveUp(err error) (Result, error) {
	r.HasCopy = r.hasCopy()
	return Result{Copy: r.StandIn()}, err
}

// hasCopy reports whether the caller gets Previous if the load fails.
func (r *fetch) hasCopy() bool { return !r.query.Reload && r.Previous.servable(r.store.clock.now()) }

// needNotWait reports whether the caller takes Previous while another loads.
func (r *fetch) needNotWait() bool {
	return r.hasCopy() && (!r.query.NoDegraded || !r.Previous.Demoted())
}

// consider holds e as the caller's copy if it fits, and reports whether it answers the Fetch.
func (r *fetch) consider(e *Entry) (Result, bool) {
	s := r.store
	r.Previous = nil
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
	r.Previous = e
	result := s.result(e, Stored)
	if r.query.Reload || result.FreshFor <= 0 || r.query.NoDegraded && e.Demoted() {
		return Result{}, false
	}
	if result.Fresh() || r.query.ReadOnly {
		return result, true
	}
	// The copy is within its lifetime, but may have missed an invalidation. After
	// an outage of Redis all copies are like that, so only a few are reloaded each
	// second, and the others are served meanwhile.
	pace := s.reloads
	if e.Demoted() {
		pace = s.sweptReloads
	}
	r.mayReload = r.mayReload || pace.Allow()
	return result, !r.mayReload
}

// await waits for f to end. It also returns, with lookAgain, when the
// leader has found a stale copy in Redis, so that the caller looks again.
func (r *fetch) await(ctx context.Context, f *flight) (flightResult, error) {
	// A leader may hang. With a patience of 10 s, a caller who came 4 s after it
	// stops waiting at the leader's tenth second, and has 4 s for a load of its own.
	// One who came with the leader would have no time left, and fails instead.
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
		return lookAgain, nil
	case <-overdue.C:
		r.Deadline = r.giveUpAt
		return lookAgain, end
	case <-ctx.Done():
		return flightResult{}, ctx.Err()
	}
}

// join takes the entry that a flight ended with, if it is right for a caller
// who came at arrived. A caller must never get a value from before a write that
// ended before the caller came.
func (r *fetch) join(ctx context.Context, end flightResult, arrived moment) (Result, bool) {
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
	if arrived < e.since { // the source was read after the caller came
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
