package breaker

import (
	"slices"
	"time"
)

const (
	maxSuspects = 4 // routes, and as many callers
	// After this many witnesses have failed, the suspects are not the cause.
	witnessesToWiden = 2
	// At least this many witness calls may be in flight.
	minWitnessCalls = 20
	// This many refusals show that the suspects keep calling.
	floodRefusals = 20
)

// opening is what a circuit knows from the time that it opens until it closes.
//
// If nearly all failures came from a few suspects, the fault may be theirs or
// the backend's. Calls from others are then admitted as witnesses, to find out.
type opening struct {
	suspects                    group
	failedRoutes, failedCallers int // witnesses that failed, on another route and from another caller
	passed                      int // witnesses that succeeded
	soleCaller                  bool
	refused                     int
	// joint explains the failures by routes and callers together. A witness must lie outside both.
	joint       group
	failedJoint int

	asked       askers
	probed      bool // a probe has failed
	failedProbe source
}

func newOpening(failures []event) opening {
	o := opening{soleCaller: !slices.ContainsFunc(failures, func(f event) bool { return f.caller != failures[0].caller })}
	explains := func(g group) bool {
		return len(g.routes)+len(g.callers) <= maxSuspects && len(g.outside(failures)) <= len(failures)/10
	}
	if routes := frequent(failures, routeOf); explains(group{routes: routes}) {
		o.suspects.routes = routes
	}
	if callers := frequent(failures, callerOf); explains(group{callers: callers}) {
		o.suspects.callers = callers
	}
	return o
}

// clears reports whether a call from s could show that the fault is the suspects' own.
func (o *opening) clears(s source, soundRoute bool) bool {
	if o.clearsJoint(s) || isOther(o.suspects.callers, s.caller) {
		return true
	}
	// When one caller is all the traffic, a route that has never succeeded is
	// not tried unless the failing one goes on being called.
	return isOther(o.suspects.routes, s.route) && (!o.soleCaller || soundRoute || o.refused >= floodRefusals)
}

func (o *opening) clearsJoint(s source) bool {
	return !o.soleCaller && len(o.joint.routes)+len(o.joint.callers) > 0 && o.joint.canTell(s) && !o.joint.has(s)
}

// jointSuspects blames the routes on which nobody succeeds, and the callers of the other failures.
func (h *history) jointSuspects(failures []event) (g group) {
	for _, f := range failures {
		sound := slices.ContainsFunc(h.successes[:], func(s success) bool { return s.order > 0 && !s.withdrawn && s.route == f.route })
		// A caller that failed on two routes and has never succeeded is the likelier cause.
		known := slices.ContainsFunc(h.successes[:], func(s success) bool { return s.order > 0 && s.caller == f.caller })
		sound = sound || !known && slices.ContainsFunc(failures, func(e event) bool { return e.caller == f.caller && e.route != f.route })
		switch {
		case f.route == 0 || f.caller == 0:
			return group{}
		case g.has(f.source):
		case sound:
			g.callers = append(g.callers, f.caller)
		default:
			g.routes = append(g.routes, f.route)
		}
	}
	if len(g.routes)+len(g.callers) > maxSuspects {
		return group{}
	}
	return g
}

func isOther(suspects []id, one id) bool {
	return len(suspects) > 0 && one != 0 && !slices.Contains(suspects, one)
}

// widen notes that a witness has failed too.
func (o *opening) widen(s source) {
	o.passed = 0
	if o.clearsJoint(s) {
		if o.failedJoint++; o.failedJoint >= witnessesToWiden {
			o.joint = group{}
		}
	}
	o.suspects.routes = widened(o.suspects.routes, s.route, &o.failedRoutes)
	o.suspects.callers = widened(o.suspects.callers, s.caller, &o.failedCallers)
}

func widened(suspects []id, one id, failed *int) []id {
	if !isOther(suspects, one) {
		return suspects
	}
	if *failed++; *failed >= witnessesToWiden {
		return nil
	}
	return append(suspects, one)
}

// A call's rank as a probe is the sum of what speaks against it. The lowest is best.
const (
	rankUnknownCaller = 1 << iota
	rankFailedLastProbe
	rankWrite
	rankUnsound
	ranks
)

// preference ranks calls as probes.
type preference struct {
	soundCallers [1024]uint32 // by hash: a part of the id of a caller that has succeeded
}

func (p *preference) slot(caller id) (slot *uint32, mark uint32) {
	return &p.soundCallers[caller%id(len(p.soundCallers))], uint32(caller >> 32)
}

func (p *preference) succeeded(caller id) {
	if slot, mark := p.slot(caller); caller != 0 {
		*slot = mark
	}
}

func (p *preference) rank(c *circuit, s source, write, soundRoute bool) (rank int) {
	if c.phase.state == Closed {
		return 0
	}
	if slot, mark := p.slot(s.caller); s.caller != 0 && *slot != mark {
		rank += rankUnknownCaller
	}
	if s != (source{}) && s == c.opening.failedProbe {
		rank += rankFailedLastProbe
	}
	if write {
		rank += rankWrite
	}
	if !soundRoute || c.culprits.has(s) {
		rank += rankUnsound
	}
	return rank
}

// askers is when a call of each rank was last refused.
type askers [ranks]struct {
	seen bool
	at   time.Duration
}

func (a *askers) note(rank int, now time.Duration) { a[rank].seen, a[rank].at = true, now }

// holdBack returns how long a probe's place is still kept for a better call. That
// is the first fifth of openFor, and only if a better call has asked in the last half.
func (a *askers) holdBack(rank int, halfOpenAt, now, openFor time.Duration) time.Duration {
	for _, better := range a[:rank] {
		if better.seen && now-better.at <= openFor/2 {
			return max(halfOpenAt+openFor/5-now, 0)
		}
	}
	return 0
}
