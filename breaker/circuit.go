package breaker

import (
	"errors"
	"time"

	"github.com/sony/gobreaker/v2"
)

const bucketsPerWindow = 10

// gobreaker takes an outcome as an error.
var (
	errNeutral = errors.New("neutral")
	errFailure = errors.New("failure")
)

func (o Outcome) asError() error {
	switch o {
	case Success:
		return nil
	case Failure:
		return errFailure
	default:
		return errNeutral
	}
}

// circuit is the breaker of the backend, or of one route. Breaker.mu guards it.
//
// Its machine counts the calls of the window, times the rest, and admits and
// counts the probes. The circuit adds what gobreaker does not know: who failed
// (blame.go), and which calls to try while it is not closed (trial.go).
type circuit struct {
	breaker *Breaker
	machine *gobreaker.TwoStepCircuitBreaker[struct{}]
	phase   phase
	changed func(from, to State)
	// mayOpen has the last word before a route's circuit opens. It is nil for the backend's.
	mayOpen func(now time.Duration) bool

	history  history
	culprits culprits
	outage   outage // zero while closed
}

// phase is one stay in one state. Its times count from Breaker.created.
type phase struct {
	state State
	began time.Duration
	// number tells it from the phases before, whose calls are no longer counted.
	number   uint64
	failures streak
	probes   []*probe // those that are out
	trials   int      // trial calls in flight
}

// pass is a circuit's leave for one call. A trial call has neither done nor probe.
type pass struct {
	circuit *circuit // nil in the zero pass
	phase   uint64
	done    func(error) // the machine's, if it was closed
	probe   *probe      // if it was half-open
}

func newCircuit(b *Breaker, changed func(from, to State)) *circuit {
	c := &circuit{breaker: b, changed: changed}
	c.reset()
	return c
}

// reset closes the circuit and empties its window. gobreaker has no call for either, so it takes a new machine.
func (c *circuit) reset() {
	cfg := &c.breaker.cfg
	c.machine = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		MaxRequests:  uint32(cfg.Probes),
		Interval:     cfg.Window,
		BucketPeriod: cfg.Window / bucketsPerWindow,
		// gobreaker stays open through the last instant of its timeout.
		Timeout:       max(cfg.OpenFor-1, 1),
		ReadyToTrip:   c.shouldOpen,
		IsExcluded:    func(err error) bool { return errors.Is(err, errNeutral) },
		OnStateChange: func(_ string, _, to gobreaker.State) { c.enter(State(to)) },
	})
	c.enter(Closed)
}

func (c *circuit) enter(to State) {
	from := c.phase.state
	c.phase = phase{state: to, began: c.breaker.now(), number: c.phase.number + 1}
	if to == Closed {
		c.outage, c.history.failed = outage{}, 0
	}
	if from != to {
		c.changed(from, to)
	}
}

func (c *circuit) state() State {
	if c.phase.state == Open {
		c.machine.State() // it turns half-open only when asked
	}
	return c.phase.state
}

// wait returns how long a call must wait to be admitted.
func (c *circuit) wait(call applicant, now time.Duration) (wait time.Duration) {
	cfg := &c.breaker.cfg
	switch state := c.state(); {
	case state == Closed, c.takesAsTrial(call, now):
		return 0
	case state == Open:
		wait = max(cfg.OpenFor-(now-c.phase.began), 1)
	default:
		wait = max(c.untilNextProbe(now), c.outage.asked.holdBack(call.rank, c.phase.began, now, cfg.OpenFor))
	}
	if wait > 0 {
		c.outage.refused++
		c.outage.asked.note(call.rank, now)
	}
	return wait
}

// admit takes a call for which wait has just returned 0.
func (c *circuit) admit(call applicant, now time.Duration) pass {
	p := pass{circuit: c, phase: c.phase.number}
	switch {
	case c.phase.state == Closed:
		p.done, _ = c.machine.Allow() // a closed machine admits every call
	case c.takesAsTrial(call, now):
		c.phase.trials++
	default:
		p.probe = c.admitProbe(now)
	}
	return p
}

func (p pass) isOrdinary() bool { return p.done != nil }

// revoked reports whether the circuit has opened against the call since it was admitted.
func (p pass) revoked(call applicant) bool {
	c := p.circuit
	return c != nil && c.state() == Open && p.phase != c.phase.number && !c.outage.isWitness(call)
}

func (p pass) record(r result) {
	switch c := p.circuit; {
	case c == nil, p.phase != c.phase.number:
	case p.isOrdinary():
		c.recordOrdinary(r, p.done)
	case p.probe != nil:
		c.recordProbe(r, p.probe)
	default:
		c.recordTrial(r)
	}
}

func (c *circuit) recordOrdinary(r result, done func(error)) {
	window := c.breaker.cfg.Window
	switch r.outcome {
	case Success:
		c.history.addSuccess(r.event)
		c.culprits.noteSuccess(r.event)
		c.phase.failures = streak{}
	case Failure:
		if c.excuses(r.event) {
			done(errNeutral)
			return
		}
		c.history.addFailure(r.event)
		c.phase.failures.extend(r.admitted, r.end, window)
	case Neutral:
		c.phase.failures.bridge(r.end, window)
	}
	// gobreaker files a call under the time when it began, so it would not count
	// one that hangs for a whole window. A long call moves to the time of its end.
	if r.end-r.admitted > window/bucketsPerWindow {
		done(errNeutral)
		done, _ = c.machine.Allow()
	}
	done(r.outcome.asError())
}

// shouldOpen is asked by the machine after each failure.
func (c *circuit) shouldOpen(counts gobreaker.Counts) bool {
	cfg, now := &c.breaker.cfg, c.breaker.now()
	calls := float64(counts.TotalFailures) + float64(counts.TotalSuccesses)
	windowIsFull := calls >= float64(cfg.MinRequests)
	byRatio := windowIsFull && float64(counts.TotalFailures)/calls >= cfg.FailureRatio
	if !byRatio && c.phase.failures.length < cfg.MinRequests {
		return false
	}
	failures := c.history.failuresSince(now - cfg.Window)
	suspects := c.history.suspects(failures)
	for _, g := range suspects {
		if proof, found := c.history.proofAgainst(g, failures, now-cfg.Window); found {
			c.culprits.add(g, proof.end, now)
			c.reset()
			return false
		}
	}
	if c.mayOpen != nil && !c.mayOpen(now) {
		return false
	}
	c.outage = newOutage(failures, suspects)
	if windowIsFull && !byRatio {
		c.outage.mayBeBurstUntil = c.phase.failures.began + cfg.OpenFor
		c.outage.lastTrial = now
	}
	return true
}

// streak counts failures in a row. gobreaker's count of them ends with its window,
// but a hung backend behind 16 slots and a 10s timeout never fails 20 times in 10s.
// So only the idle time between the failing calls can end a streak.
type streak struct {
	length         int
	idle           time.Duration
	began, lastEnd time.Duration
}

// bridge takes a call that was never made for a sign that the time was not idle: behind an
// adaptive limit that a hung backend has cut, most calls are turned away while the slot rests.
func (s *streak) bridge(at, window time.Duration) {
	if at-s.lastEnd < window {
		s.lastEnd = max(s.lastEnd, at)
	}
}

func (s *streak) extend(start, end, window time.Duration) {
	s.idle += max(start-s.lastEnd, 0)
	if s.length == 0 || s.idle >= window {
		*s = streak{began: start}
	}
	s.length++
	s.lastEnd = max(s.lastEnd, end)
}
