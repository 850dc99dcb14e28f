package limiter

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
)

const (
	// callPause spaces the calls for a key that is running on its share.
	callPause = 100 * time.Millisecond
	// rationFor is how long limits keep to their shares after the link refused
	// a call for its budget. Switching call by call would admit both amounts.
	rationFor = 2 * time.Second
	// A key that Redis refuses is asked about again after firstRecheck, and then
	// after twice as long each time, up to maxDoublings times.
	firstRecheck = 8 * time.Millisecond
	maxDoublings = 7
)

// entry is what an instance knows of one key under one limit. It is the common
// part of a bucket, a counter and slots. A key has one call to Redis at a time,
// and all of its requests share the result.
//
// Its methods, and those of its kind, expect mu to be held unless they say that
// they take it. They release it while they wait for Redis.
type entry struct {
	mu       sync.Mutex
	kind     kind
	rule     *Rule // the one that was last applied
	redisKey string
	spread   *spread // nil without Redis, and for a global limit
	demand   demand

	timer  *time.Timer
	wakeAt time.Duration // 0 unless the timer is set

	answered chan struct{} // for those who wait for the call in flight, if any do
	wanted   int           // the cost of the requests that wait for Redis
	lastCall time.Duration
	// settledAt is when the rest of the fleet should have found Redis again too.
	settledAt time.Duration
	calls     uint32 // how many have ended
	callEpoch uint32 // the epoch at the last call
	inFlight  bool
	failed    bool   // the outcome of the last call
	denials   uint8  // calls in a row that were granted nothing
	keyless   bool   // Redis has no key for the client, and no room for one; see space.go
	notices   uint16 // the client's index in Limiter.notices
}

// kind is what differs between a rate's bucket, a quota's counter and the slots of a limit on concurrency.
type kind interface {
	// take decides a request.
	take(context.Context, request) Decision
	// settle replaces what a request took by its real cost. It reports whether the key has now earned a ban.
	settle(ctx context.Context, took hold, cost int) bool
	// usage fills in Used, Reset and Shared.
	usage(context.Context) Usage
	// unsent reports whether Redis has yet to hear of something.
	unsent() bool
	// sync tells Redis of that, and learns what Redis has. No call may be in flight.
	sync(context.Context) (answered bool)
	// wake is called at the time given to wakeBy, or earlier.
	wake()
	// worth ranks what forgetting the key's spending would lose, from 0 for nothing to 1 for all of its limit.
	worth(now time.Duration) float64
}

// request is one caller's claim on an entry.
type request struct {
	// limit is that of the caller's rule. Rules that share an entry can differ in OnOutage and Ban.
	limit    *Limit
	now      time.Duration
	patience time.Duration
	cost     int
	reserves bool // it will be settled
}

func (r *Rule) newEntry(key string, now time.Duration) *entry {
	var e *entry
	switch {
	case r.limit.Concurrency > 0:
		s := new(slots)
		e, s.kind = &s.entry, s
	case r.limit.Quota.Count > 0:
		c := new(counter)
		e, c.kind = &c.entry, c
	default:
		b := &bucket{level: r.burst, at: now, answeredAt: now, mustCarry: r.plan != nil}
		e, b.kind = &b.entry, b
	}
	e.rule, e.demand.since = r, now
	if l := r.limiter; l.link != nil {
		suffix := r.suffix(key)
		e.redisKey, e.spread, e.notices = r.redisKey(suffix), r.newSpread(suffix), l.noticesOf(suffix)
	}
	return e
}

// source is what a decision rests on when nothing is leased. Under fromOutage the limit's
// OnOutage decides, and under fromRation always this instance's share.
type source int

const (
	fromRedis  source = iota
	fromMemory        // there is no Redis
	fromOutage        // Redis is away
	fromRation        // the link's budget of calls is spent, Redis is only just back, or it has no room for the key
)

// sourceAt picks the source for a request. callFailed says that Redis has just failed to answer it,
// and keepsShare that the kind has a reason of its own to decide by its share although Redis is there.
func (e *entry) sourceAt(now time.Duration, callFailed, keepsShare bool) source {
	switch l := e.rule.limiter; {
	case l.link == nil:
		return fromMemory
	case !l.link.Healthy(e.redisKey):
		e.settledAt = now + settleFor
		return fromOutage
	case int64(now) < l.rationedUntil.Load(), keepsShare:
		return fromRation
	case callFailed:
		return fromOutage
	}
	return fromRedis
}

// epoch changes whenever Redis may hold something for the client that this instance does not expect.
func (e *entry) epoch() uint32 {
	l := e.rule.limiter
	return uint32(l.link.Epoch()) + l.notices[e.notices].Load() //nolint:gosec // only compared for equality
}

// ask has a request wait for the call in flight, or else run fetch. It reports whether Redis answered.
func (e *entry) ask(cost int, fetch func() bool) bool {
	e.wanted += cost
	defer func() { e.wanted -= cost }()
	if e.inFlight {
		return e.awaitCall()
	}
	return fetch()
}

// call runs do without the lock, and reports whether Redis answered.
func (e *entry) call(do func() error) bool {
	l := e.rule.limiter
	e.inFlight, e.callEpoch = true, e.epoch()
	e.mu.Unlock()
	err := do()
	e.mu.Lock()

	e.inFlight, e.failed, e.lastCall = false, err != nil, l.now()
	if errors.Is(err, redisio.ErrOverBudget) {
		l.rationedUntil.Store(int64(e.lastCall + rationFor))
	}
	e.calls++
	if e.answered != nil {
		close(e.answered)
		e.answered = nil
	}
	return err == nil
}

func (e *entry) awaitCall() (ok bool) {
	if e.answered == nil {
		e.answered = make(chan struct{})
	}
	answered := e.answered
	e.mu.Unlock()
	<-answered
	e.mu.Lock()
	return !e.failed
}

// free waits for a call in flight, and reports whether another may follow it.
// It gives up on a key so busy that its calls follow each other without a gap.
func (e *entry) free() bool {
	for range 3 {
		if !e.inFlight || !e.awaitCall() {
			break
		}
	}
	return !e.inFlight
}

// catchUp brings Redis and the entry into agreement, and reports whether it could.
func (e *entry) catchUp(ctx context.Context) bool {
	return e.rule.limiter.link != nil && e.free() && e.kind.sync(ctx)
}

// report tells Redis of what is unsent, or leaves it to upkeep.
func (e *entry) report(ctx context.Context, from source) {
	if from == fromRedis && e.kind.unsent() && e.free() && e.kind.unsent() {
		e.kind.sync(ctx)
	}
	if from != fromMemory && e.kind.unsent() {
		e.rule.limiter.behind.Store(true)
	}
}

func (e *entry) noteAnswer(granted bool) {
	if granted {
		e.denials = 0
	} else if e.denials < maxDoublings {
		e.denials++
	}
}

func (e *entry) recheckDue(now time.Duration) bool {
	return e.denials == 0 || now-e.lastCall >= firstRecheck<<e.denials
}

// wakeBy has the kind woken at when, unless it will be sooner.
func (e *entry) wakeBy(when time.Duration) {
	l := e.rule.limiter
	if e.wakeAt != 0 && e.wakeAt <= when || l.isClosed() {
		return
	}
	e.wakeAt = max(1, when)
	if e.timer != nil {
		e.timer.Reset(when - l.now())
		return
	}
	e.timer = time.AfterFunc(when-l.now(), func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.wakeAt = 0
		e.kind.wake()
	})
}

// close takes the lock. It stops the timer, and tells Redis of what is unsent.
func (e *entry) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.timer != nil {
		e.timer.Stop()
	}
	e.demand = demand{} // so that no idle slot is kept
	if e.kind.unsent() {
		e.catchUp(context.Background())
	}
}

// rank takes the lock, and says what forgetting the entry would lose. Zero is nothing: a new one would be the same.
func (e *entry) rank(now time.Duration) float64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	worth := e.kind.worth(now)
	if e.inFlight || e.rule.limiter.link != nil && e.kind.unsent() {
		worth += 2
	}
	if now-e.demand.since < 2*leaseLife {
		worth = max(worth, epsilon)
		if e.demand.current+e.demand.previous >= steadyRequests {
			worth++
		}
	}
	return max(worth, e.spread.worth())
}
