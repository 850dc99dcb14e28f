// Package health tells whether a backend works, from two signs: its other calls, and its health path.
//
// A deferred write that has only one try waits for a good sign. An answer that may be
// a failure in disguise waits for a checkup. The path is asked only for these two, and
// while the backend's breaker is not closed, so a healthy backend gets no requests for it.
package health

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// quietFor is how long nothing must have failed, before silence is taken for a backend that has no other calls.
	quietFor = time.Second
	// failingFor is how long failing calls hold the writes back. They may all be of one broken route.
	failingFor = 5 * time.Minute
	// sampleLasts is how old a count of calls may be, for those since to say how the backend is now.
	sampleLasts = 2 * time.Second
)

// Backend is what a Monitor can see of one.
type Backend interface {
	// Calls counts those that have ended so far.
	Calls() (succeeded, failed uint64, lastFailure time.Time)
	// OnTrial reports whether its breaker is open or half-open.
	OnTrial() bool
}

// A Monitor follows one backend. Set its fields before the first call. It is safe for concurrent use.
type Monitor struct {
	Backend Backend
	// OpenFor is the breaker's, or 0.
	OpenFor time.Duration
	HasPath bool
	// Background starts work, and reports false if it cannot.
	Background func(work func(context.Context)) bool
	// OnWrongPath hears the status of a path that has begun to answer 4xx.
	OnWrongPath func(status int)

	// useless says that the path cannot be asked, or is a wrong one.
	useless atomic.Bool

	mu               sync.Mutex
	wantedAt, goodAt time.Time // when a write last waited for the path, and when that last answered well
	checkup          *Checkup  // the latest, or nil
	sample           sample
	heldSince        time.Time         // when failing calls began to hold the writes back, or zero
	atLastReplay     map[string]uint64 // the count of successes, by route
}

// sample is the count of calls at one moment.
type sample struct {
	at                time.Time
	succeeded, failed uint64
}

// Ready reports whether a write that has only one try is worth sending now.
func (m *Monitor) Ready() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wantedAt = time.Now()
	if m.pathDecides() {
		return time.Since(m.goodAt) < answerLasts && !m.Backend.OnTrial()
	}
	return m.callsSucceed()
}

func (m *Monitor) pathDecides() bool { return m.HasPath && !m.useless.Load() }

// AwaitsProbe reports whether the breaker is to be closed by the path, and not by a write.
func (m *Monitor) AwaitsProbe() bool { return m.pathDecides() && m.Backend.OnTrial() }

// callsSucceed reports whether as many calls have succeeded as failed since it
// was last asked, or there seem to be no calls to go by. Behind an open breaker
// it waits out a whole rest, so that any other call becomes the probe first. It needs m.mu.
func (m *Monitor) callsSucceed() bool {
	succeeded, failed, lastFailure := m.Backend.Calls()
	before, now, quiet := m.sample, time.Now(), quietFor
	m.sample = sample{now, max(succeeded, before.succeeded), failed}
	if m.Backend.OnTrial() {
		quiet += m.OpenFor
	}
	if m.heldSince.IsZero() {
		m.heldSince = now
	}
	successes := m.sample.succeeded - before.succeeded
	succeeding := now.Sub(before.at) < sampleLasts && successes > 0 && successes >= failed-before.failed
	if succeeding || now.Sub(lastFailure) >= quiet || now.Sub(m.heldSince) >= failingFor {
		m.heldSince = time.Time{}
		return true
	}
	return false
}

// OthersSucceeded reports whether a call has succeeded since it was last asked for that route's replays.
func (m *Monitor) OthersSucceeded(route string) bool {
	succeeded, _, _ := m.Backend.Calls()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.atLastReplay == nil {
		m.atLastReplay = map[string]uint64{}
	}
	before, known := m.atLastReplay[route]
	m.atLastReplay[route] = succeeded
	return known && succeeded > before
}

// HasJustFailed covers the time for which an open breaker has let no call through.
func (m *Monitor) HasJustFailed() bool {
	_, _, lastFailure := m.Backend.Calls()
	return time.Since(lastFailure) < quietFor+2*m.OpenFor
}
