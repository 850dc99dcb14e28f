package limiter

import (
	"errors"
	"sync"
	"time"

	"github.com/snowshed/snowshed/redislink"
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

// source is what a decision rests on when nothing is leased.
type source int

const (
	fromRedis  source = iota
	fromMemory        // there is no Redis
	fromOutage        // Redis is away
	fromRation        // the link's budget of calls is spent, Redis is only just back, or it has no room for the key
)

// flight keeps a key to one Redis call at a time, whose result all share.
// Its methods expect done.L to be held.
type flight struct {
	done     sync.Cond
	finished uint32
	inFlight bool
	failed   bool  // the outcome of the last call
	denials  uint8 // calls in a row that were granted nothing
	keyless  bool  // Redis has no key for the client, and no room for one; see room.go
	wanted   int   // the cost of the requests that wait for Redis
	last     time.Duration
	epoch    uint64 // the limiter's, at the last call
	// settledAt is when the rest of the fleet should have found Redis again too.
	settledAt time.Duration
}

func (f *flight) source(l *Limiter, redisKey string, now time.Duration, callFailed, byShare bool) source {
	switch {
	case l.link == nil:
		return fromMemory
	case !l.link.Healthy(redisKey):
		f.settledAt = now + settleFor
		return fromOutage
	case int64(now) < l.rationedUntil.Load(), byShare:
		return fromRation
	case callFailed:
		return fromOutage
	}
	return fromRedis
}

// run makes the call without the lock, and reports whether Redis answered.
func (f *flight) run(l *Limiter, call func() error) bool {
	f.inFlight, f.epoch = true, l.epoch()
	f.done.L.Unlock()
	err := call()
	f.done.L.Lock()

	f.inFlight, f.failed, f.last = false, err != nil, l.now()
	if errors.Is(err, redislink.ErrOverBudget) {
		l.rationedUntil.Store(int64(f.last + rationFor))
	}
	f.finished++
	f.done.Broadcast()
	return err == nil
}

// await waits for the call under way, and reports whether Redis answered it.
func (f *flight) await() bool {
	for seen := f.finished; f.finished == seen; {
		f.done.Wait()
	}
	return !f.failed
}

// free waits for a call under way, and reports whether another may follow it.
// It gives up on a key so busy that its calls follow each other without a gap.
func (f *flight) free() bool {
	for range 3 {
		if !f.inFlight || !f.await() {
			break
		}
	}
	return !f.inFlight
}

func (f *flight) note(granted bool) {
	if granted {
		f.denials = 0
	} else if f.denials < maxDoublings {
		f.denials++
	}
}

func (f *flight) recheckDue(now time.Duration) bool {
	return f.denials == 0 || now-f.last >= firstRecheck<<f.denials
}
