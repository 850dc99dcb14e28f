package store

import (
	"context"
	"slices"
	"time"

	"github.com/snowshed/snowshed/internal/wait"
)

// An instance that waits for another's rebuild asks again at growing intervals.
const firstPoll, slowestPoll = 2 * time.Millisecond, 40 * time.Millisecond

// After this many rebuilds elsewhere that left nothing to use, as when writes
// overtake each one, an instance loads for itself.
const maxUselessRebuilds = 2

// lead finds the entry in Redis, waits for the instance that is loading it, or
// starts a Load. Unless it does the last, it ends the flight, which may be nil.
func (r *fetch) lead(ctx context.Context, f *flight) (Result, error) {
	r.flight = f
	result, err := r.rebuild(ctx)
	switch {
	case result.Load != nil:
	case err == nil && f != nil && result.Source == Stored && result.Fresh() && result.since >= f.since:
		r.store.endFlight(f, flightResult{entry: result.Entry, source: Stored})
	default: // what it found is in memory, where each waiter judges it for itself
		r.store.endFlight(f, lookAgain)
	}
	return result, err
}

func (r *fetch) rebuild(ctx context.Context) (Result, error) {
	s, q := r.store, r.query
	// The flight before this one may have ended since memory was read.
	if result, ok := r.consider(s.peekAny(ctx, q)); ok {
		return result, nil
	}
	var holders []string
	for pause := firstPoll; ; pause = min(2*pause, slowestPoll) {
		seen := s.takeSnapshot(ctx, q, r.Previous)
		r.review(seen)
		if result, ok := r.adopt(seen.entry); ok {
			return result, nil
		}
		if q.Refusal != nil {
			r.askedRedis().Set(q.Key, struct{}{})
			return r.giveUp(q.Refusal)
		}
		if q.ReadOnly {
			return r.startLoad(seen)
		}

		lock, answer, holder := s.tryLock(ctx, q, seen)
		if answer == lockHeld && !slices.Contains(holders, holder) {
			holders = append(holders, holder)
		}
		if holder == failedHolder && len(holders) > 0 { // the source that failed the one we waited for may well hang for us too
			r.Deadline = r.giveUpAt
		}
		switch {
		case answer != lockHeld && answer != lockFilled, len(holders) > maxUselessRebuilds:
			r.lock = lock
			return r.startLoad(seen)
		case answer == lockHeld && r.needNotWait():
			return s.result(r.Previous, Stored), nil
		case time.Until(r.giveUpAt) < pause:
			return r.giveUp(ErrOverdue)
		case !wait.Sleep(ctx, pause):
			return r.giveUp(ctx.Err())
		}
	}
}

// review gives up a copy that has been invalidated since it was found, so
// that it is neither served nor revalidated.
func (r *fetch) review(seen snapshot) {
	s, e := r.store, r.Previous
	if e == nil {
		return
	}
	valid := s.local.apply(e)
	if valid && len(seen.versions.missing(e.tags)) == 0 {
		valid, _ = seen.versions.check(e, s.clock.now())
	}
	if !valid {
		s.drop(e)
		r.Previous = nil
	}
}

// adopt takes an entry from Redis if it is better than the caller's copy, and reports whether it answers the Fetch.
func (r *fetch) adopt(e *Entry) (Result, bool) {
	better := e != nil && (r.Previous == nil || e.filled > r.Previous.filled || e.at(r.store.clock.now()).Fresh())
	if !better || !r.store.keep(e) {
		return Result{}, false
	}
	result, ok := r.consider(e)
	if f := r.flight; !ok && f != nil && !f.announced {
		f.announced = true
		close(f.foundCopy)
	}
	return result, ok
}
