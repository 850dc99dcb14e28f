package chain

import (
	"sync"
	"time"

	"github.com/snowshed/snowshed/breaker"
	"github.com/snowshed/snowshed/gateway/internal/admit"
)

const (
	// quietFor is how long nothing must have failed, before silence is taken for a backend that has no other calls.
	quietFor = time.Second
	// failingFor is how long failing calls hold the writes back. They may all be of one broken route.
	failingFor = 5 * time.Minute
	// sampleLasts is how old a count of calls may be, for those since to say how the backend is now.
	sampleLasts = 2 * time.Second
)

// vitals are the signs of whether a backend works: its other calls, and its
// health path. A write that has only one try waits for a good sign.
type vitals struct {
	health health
	// atLastReplay holds, by route, the count of successes at its last replay.
	atLastReplay sync.Map

	mu                  sync.Mutex
	sampledAt           time.Time
	successes, failures uint64
	// heldSince is when failing calls began to hold the writes back, or zero.
	heldSince time.Time
}

// ready reports whether a write of the route that has only one try is worth sending now.
func (e *Engine) ready(route string) bool {
	rt := e.RouteNamed(route)
	if rt == nil {
		return true
	}
	v := e.backend(rt.Backend)
	switch {
	case rt.Mode == Enforce && rt.Gate.Refusal(admit.Request{Route: rt.Name, Write: true}) != nil:
		return false
	case v == nil:
		return true
	case v.Health == "":
		return v.callsSucceed()
	}
	return v.health.isGood() || v.health.useless.Load() && v.callsSucceed()
}

// othersSucceeded reports whether a call has succeeded since the route's last replay. v may be nil.
func (v *Backend) othersSucceeded(route string) bool {
	if v == nil {
		return false
	}
	load := v.Load.Status()
	successes := int64(load.Calls - load.Failures)
	before, known := v.atLastReplay.Swap(route, successes)
	return known && successes > before.(int64)
}

func (v *Backend) breakerClosed() bool {
	state := v.Enforced.Status(nil).Breaker
	return state == "" || state == breaker.Closed.String()
}

// callsSucceed reports whether as many calls have succeeded as failed since it
// was last asked, or there seem to be no calls to go by. Behind an open breaker
// it waits out a whole rest, so that any other call becomes the probe first.
func (v *Backend) callsSucceed() bool {
	load, now, quiet := v.Load.Status(), time.Now(), quietFor
	if !v.breakerClosed() {
		quiet += v.OpenFor
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	// A timeout is counted as a failure before it is counted as a call.
	successes := max(v.successes, load.Calls-min(load.Failures, load.Calls))
	recent := now.Sub(v.sampledAt) < sampleLasts
	succeeding := recent && successes > v.successes && successes-v.successes >= load.Failures-v.failures
	v.sampledAt, v.successes, v.failures = now, successes, load.Failures

	if v.heldSince.IsZero() {
		v.heldSince = now
	}
	if succeeding || now.Sub(load.LastErrorAt) >= quiet || now.Sub(v.heldSince) >= failingFor {
		v.heldSince = time.Time{}
		return true
	}
	return false
}
