package breaker

import (
	"slices"
	"time"
)

// A circuit that has opened on thin evidence admits trial calls, without waiting
// for OpenFor. As many successes as Config.Probes close it. There are two cases:
//
//   - The failures have suspects. A call from outside them is a witness, and is
//     admitted at once.
//   - A run of failures has opened it, though most calls of the window succeeded.
//     That may be a burst, as in a failover of one second. Until the failures have
//     lasted for OpenFor, one call at a time is tried, 100 ms apart by default.
const (
	// After this many witnesses have failed, the suspects are not the cause.
	maxFailedWitnesses = 2
	// At least this many witnesses may be in flight. The bound is for a backend that hangs.
	minWitnessCalls = 20
	// This many refusals show that the suspects keep calling.
	floodRefusals = 20
	// A burst is tried this many times in OpenFor, at most.
	trialsPerRest = 50
)

// outage is what a circuit knows from the time that it opens until it closes.
type outage struct {
	suspects   []group
	soleCaller bool // one caller made all the failed calls
	refused    int

	mayBeBurstUntil, lastTrial time.Duration
	passed, failedWitnesses    int

	asked       askers
	probed      bool // a probe has failed
	failedProbe source
}

func newOutage(failures []event, suspects []group) outage {
	return outage{suspects: suspects, soleCaller: len(failures) == 0 || allFrom(failures[0].caller, failures)}
}

// isWitness reports whether the call could show that the fault is the suspects' own.
func (o *outage) isWitness(call applicant) bool {
	return slices.ContainsFunc(o.suspects, func(g group) bool {
		// When one caller is all the traffic, a route that has never succeeded is
		// not tried unless the failing one goes on being called.
		unproven := o.soleCaller && len(g.callers) == 0 && !call.routeWorked && o.refused < floodRefusals
		return g.excludes(call.source) && !unproven
	})
}

func (c *circuit) takesAsTrial(call applicant, now time.Duration) bool {
	o, cfg := &c.outage, &c.breaker.cfg
	if o.isWitness(call) {
		return c.phase.trials < max(cfg.MinRequests, minWitnessCalls)
	}
	pause := cfg.OpenFor / trialsPerRest
	if call.rank > 0 {
		pause *= 2 // so that the best kind of probe comes first, if there is one
	}
	return now < o.mayBeBurstUntil && c.phase.trials == 0 && now-o.lastTrial >= pause
}

func (c *circuit) recordTrial(r result) {
	o := &c.outage
	c.phase.trials--
	cleared := slices.DeleteFunc(slices.Clone(o.suspects), func(g group) bool { return !g.excludes(r.source) })
	switch r.outcome {
	case Success:
		c.history.addSuccess(r.event)
		o.passed++
		if o.passed >= c.breaker.cfg.Probes {
			for _, g := range cleared {
				c.culprits.add(g, r.end, r.end)
			}
			c.reset()
		}
	case Failure:
		o.passed, o.lastTrial = 0, r.end
		if len(cleared) > 0 {
			o.failedWitnesses++
		}
		if o.failedWitnesses >= maxFailedWitnesses {
			o.suspects = nil
		}
	case Neutral:
	}
}
