package breaker

import (
	"errors"
	"time"

	"github.com/sony/gobreaker/v2"
)

const bucketsPerWindow = 10

var errFailed = errors.New("failed")

// role is why a circuit admitted a call.
type role uint8

const (
	ordinary role = iota // it was closed
	probe                // it was half-open
	witness              // the call is not from the suspects that opened it
)

// circuit is the state machine of the backend, or of one route. Breaker.mu guards it.
type circuit struct {
	breaker *Breaker
	// machine hears of a call only when it has ended. Told at the start, it would
	// forget calls that outlast the window, and wait for ever for a lost probe.
	machine *gobreaker.CircuitBreaker[struct{}]
	phase   phase
	changed func(from, to State)
	// mayOpen has the last word before a route's circuit opens. It is nil for the backend's.
	mayOpen func(now time.Duration) bool

	successes successes
	history   history
	culprits  culprits
	opening   opening // zero while closed
	recount   bool    // machine holds failures that have since been blamed on culprits
}

func newCircuit(b *Breaker, changed func(from, to State)) *circuit {
	c := &circuit{breaker: b, changed: changed}
	c.forgetFailures()
	return c
}

// forgetFailures starts the count afresh, with a closed machine.
func (c *circuit) forgetFailures() {
	cfg := &c.breaker.cfg
	c.machine = gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{
		MaxRequests:  uint32(cfg.Probes),
		Interval:     cfg.Window,
		BucketPeriod: cfg.Window / bucketsPerWindow,
		// gobreaker stays open through the last instant of its timeout.
		Timeout:       max(cfg.OpenFor-1, 1),
		ReadyToTrip:   c.shouldOpen,
		OnStateChange: func(_ string, _, to gobreaker.State) { c.enter(State(to)) },
	})
	c.successes = successes{since: c.breaker.now()}
	c.phase.failures, c.history.failed, c.recount = streak{}, 0, false
}

// close closes the circuit without a probe, which gobreaker has no call for.
func (c *circuit) close() {
	c.forgetFailures()
	c.enter(Closed)
}

func (c *circuit) enter(to State) {
	b, from := c.breaker, c.phase.state
	b.calm.Store(false) // first, or Admit could let a call of the new generation through
	c.phase = phase{state: to, began: b.now(), generation: b.generation.Add(1)}
	if to == Closed {
		c.opening, c.history.failed, c.successes = opening{}, 0, successes{since: c.phase.began}
	}
	c.changed(from, to)
}

func (c *circuit) current() *phase {
	if c.phase.state == Open {
		c.machine.State() // it turns half-open only when asked
	}
	return &c.phase
}

// wait returns how long a call must wait to be admitted.
func (c *circuit) wait(from source, rank int, soundRoute bool, now time.Duration) (wait time.Duration) {
	p, cfg := c.current(), &c.breaker.cfg
	switch {
	case p.state == Closed || c.takesAsWitness(from, soundRoute):
		return 0
	case p.state == Open:
		wait = max(cfg.OpenFor-(now-p.began), 1)
	default:
		wait = max(p.probes.untilNext(now, *cfg), c.opening.asked.holdBack(rank, p.began, now, cfg.OpenFor))
	}
	if wait > 0 {
		c.opening.refused++
		c.opening.asked.note(rank, now)
	}
	return wait
}

func (c *circuit) takesAsWitness(from source, soundRoute bool) bool {
	// The bound is for a backend that hangs.
	return c.phase.witnesses < max(c.breaker.cfg.MinRequests, minWitnessCalls) && c.opening.clears(from, soundRoute)
}

// admit takes a call for which wait has just returned 0.
func (c *circuit) admit(from source, soundRoute bool, now time.Duration) role {
	switch {
	case c.phase.state == Closed:
		return ordinary
	case c.takesAsWitness(from, soundRoute):
		c.phase.witnesses++
		return witness
	default:
		c.phase.probes.admit(now, c.breaker.cfg)
		return probe
	}
}

func (c *circuit) revokes(call *Call, soundRoute bool) bool {
	return c.current().state == Open && call.generation < c.phase.generation && !c.opening.clears(call.source, soundRoute)
}

func (c *circuit) record(r result, as role) {
	if r.generation < c.phase.generation || as == ordinary && c.phase.state != Closed {
		return
	}
	switch as {
	case ordinary:
		c.recordOrdinary(r)
	case probe:
		c.recordProbe(r)
	case witness:
		c.recordWitness(r)
	}
}

func (c *circuit) recordOrdinary(r result) {
	cfg := &c.breaker.cfg
	switch r.outcome {
	case Success:
		c.history.addSuccess(r.event)
		c.culprits.noteSuccess(r.event)
		c.phase.failures = streak{}
		c.successes.add(r.end, cfg.Window)
	case Failure:
		wasSound := c.history.withdrawSuccess(r.source)
		if c.culprits.excuse(r.event, cfg.Window) {
			return
		}
		if wasSound && c.culprits.doubt() {
			c.history.trustedFrom = r.order
		}
		c.history.addFailure(r.event)
		c.phase.failures.extend(r.admitted, r.end, cfg.Window)
		if c.count(errFailed); c.recount {
			c.forgetFailures()
		}
	case Neutral:
	}
}

func (c *circuit) recordProbe(r result) {
	c.phase.probes.finish(r.admitted, r.outcome)
	switch r.outcome {
	case Success:
		c.count(nil)
	case Failure:
		c.opening.probed, c.opening.failedProbe = true, r.source
		c.count(errFailed)
	case Neutral:
	}
}

func (c *circuit) recordWitness(r result) {
	c.phase.witnesses--
	switch r.outcome {
	case Success:
		c.history.addSuccess(r.event)
		if c.opening.passed++; c.opening.passed >= c.breaker.cfg.Probes {
			blamed := c.opening.suspects.apartFrom(r.source)
			if c.opening.clearsJoint(r.source) {
				blamed = c.opening.joint
			}
			c.culprits.add(blamed, r.end)
			c.close()
		}
	case Failure:
		c.opening.widen(r.source)
	case Neutral:
	}
}

func (c *circuit) count(result error) {
	_, _ = c.machine.Execute(func() (struct{}, error) { return struct{}{}, result })
}

func (c *circuit) shouldOpen(counts gobreaker.Counts) bool {
	if !c.tooManyFail(counts) {
		return false
	}
	now, window := c.breaker.now(), c.breaker.cfg.Window
	failures := c.history.failuresSince(now - window)
	for _, suspects := range explanations(failures) {
		if w, found := c.history.witness(suspects, failures, now-window); found {
			c.culprits.add(suspects, w.end)
			c.recount = true
			return false
		}
	}
	if c.mayOpen != nil && !c.mayOpen(now) {
		return false
	}
	c.opening = newOpening(failures)
	c.opening.joint = c.history.jointSuspects(failures)
	return true
}

func (c *circuit) tooManyFail(counts gobreaker.Counts) bool {
	cfg := &c.breaker.cfg
	failures := float64(counts.TotalFailures)
	calls := failures + float64(c.successes.total(c.breaker.now(), cfg.Window))
	if calls >= float64(cfg.MinRequests) {
		return failures/calls >= cfg.FailureRatio
	}
	return c.phase.failures.length >= cfg.MinRequests
}
