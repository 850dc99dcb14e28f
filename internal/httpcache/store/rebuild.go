package store

import (
	"context"
	"slices"
	"time"
)

// An instance that waits for another's rebuild asks again at growing intervals.
const firstPoll, slowestPoll = 2 * time.Millisecond, 40 * time.Millisecond

// After this many rebuilds elsewhere that left nothing to use, as when writes
// overtake each one, an instance loads for itself.
const maxUselessRebuilds = 2

// rebuild is one Fetch that found no fresh copy in memory.
type rebuild struct {
	store    *Store
	query    *Query
	giveUpAt time.Time

	held       *Entry // the best copy so far
	flight     *flight
	lock       *rebuildLock
	withdrawal *receipt

	mayReload   bool // it was granted the reload of an unverified or swept copy
	shortOfTime bool // a load that failed has used some of its time
	retried     bool // it has started over after a flight that gave it nothing
	sawRefusal  bool // it has waited for a leader of its own priority that was refused
	sawCopyOf   *flight
}

// lead finds the entry in Redis, waits for the instance that is loading it, or starts a Load.
func (r *rebuild) lead(ctx context.Context) (Result, error) {
	s, q := r.store, r.query
	// The flight before this one may have ended since memory was read.
	if result, ok := r.consider(s.peekAny(ctx, q)); ok {
		return r.settle(result), nil
	}
	var holders []string
	for pause := firstPoll; ; pause = min(2*pause, slowestPoll) {
		seen := s.takeSnapshot(ctx, q, r.held)
		r.review(seen)
		if result, ok := r.adopt(seen.entry); ok {
			return r.settle(result), nil
		}
		if q.Refusal != nil {
			s.askedRedis.Set(q.Key, struct{}{})
			s.endFlight(r.flight, flightResult{err: errLeaderLeft}) // each waiter may be refused or not
			return r.refuse()
		}
		if q.ReadOnly {
			return r.startLoad(seen), nil
		}

		lock, answer, holder := s.tryLock(ctx, q, seen)
		if answer == lockHeld && !slices.Contains(holders, holder) {
			holders = append(holders, holder)
		}
		// The source that failed the one we waited for may well hang for us too.
		r.shortOfTime = r.shortOfTime || holder == failedHolder && len(holders) > 0
		r.lock = lock
		if answer != lockHeld && answer != lockFilled || len(holders) > maxUselessRebuilds {
			result := r.startLoad(seen)
			result.Load.Background = r.refreshesInBackground()
			return result, nil
		}
		if answer == lockHeld && r.needNotWait() {
			s.endFlight(r.flight, flightResult{err: errLeaderLeft})
			return s.result(r.held, Stored), nil
		}
		if err := r.sleep(ctx, pause); err != nil {
			s.endFlight(r.flight, flightResult{err: errLeaderLeft})
			return r.standIn(r.hasCopy(), err)
		}
	}
}

// review gives up a held copy that has been invalidated since it was found, so
// that it is neither served nor revalidated.
func (r *rebuild) review(seen snapshot) {
	s, e := r.store, r.held
	if e == nil {
		return
	}
	valid := s.local.apply(e)
	if valid && len(seen.versions.missing(e.tags)) == 0 {
		valid, _ = seen.versions.check(e, s.clock.now())
	}
	if !valid {
		s.drop(e)
		r.held = nil
	}
}

func (r *rebuild) settle(result Result) Result {
	end := flightResult{entry: result.Entry, source: Stored}
	if result.Source == Redirected || result.since < r.flightStart() {
		end = flightResult{err: errLeaderLeft} // it is in memory, where each waiter judges it for itself
	}
	r.store.endFlight(r.flight, end)
	return result
}

func (r *rebuild) flightStart() moment {
	if r.flight == nil {
		return 0
	}
	return r.flight.since
}

// adopt takes an entry from Redis if it is better than the copy held.
func (r *rebuild) adopt(e *Entry) (Result, bool) {
	if e == nil {
		return Result{}, false
	}
	better := r.held == nil || e.filled > r.held.filled || e.at(r.store.clock.now()).Fresh()
	if !better || !r.store.keep(e) {
		return Result{}, false
	}
	result, ok := r.consider(e)
	if !ok {
		r.flight.announceCopy()
	}
	return result, ok
}

func (r *rebuild) sleep(ctx context.Context, pause time.Duration) error {
	if time.Until(r.giveUpAt) < pause {
		return ErrOverdue
	}
	if !sleep(ctx, pause) {
		return ctx.Err()
	}
	return nil
}

func (r *rebuild) refreshesInBackground() bool {
	q := r.query
	return q.Background && !q.Reload && r.held != nil && r.held.at(r.store.clock.now()).ServableWhileRefreshing()
}

// hasCopy reports whether the caller gets the held copy if the load fails.
func (r *rebuild) hasCopy() bool { return !r.query.Reload && r.held.servable(r.store.clock.now()) }

// needNotWait reports whether the caller takes the held copy while another loads.
func (r *rebuild) needNotWait() bool {
	return r.hasCopy() && (!r.query.NoDegraded || !r.held.Demoted())
}

// standIn returns the held copy in place of err. hadCopy is from when the load
// began: only a write withdraws the copy after that.
func (r *rebuild) standIn(hadCopy bool, err error) (Result, error) {
	if !hadCopy || !r.store.local.apply(r.held) {
		return Result{}, err
	}
	result := r.store.result(r.held, Stored)
	result.Despite = err
	return result, nil
}
