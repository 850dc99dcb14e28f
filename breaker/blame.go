package breaker

import (
	"slices"
	"time"
)

// Blame keeps one broken route, or one caller who sends bad requests, from
// opening the breaker for everyone. Say that 400 calls a second arrive, and 300
// of them are Eve's and fail. Three quarters fail, and yet the backend works.
//
// So when a circuit is about to open, it asks two questions:
//
//  1. Do a few callers or routes account for the failures? They are the suspects.
//     Here that is Eve. Often there are two answers, such as "Eve" and "the
//     route that she calls", and both are kept.
//  2. Has a call from outside the suspects succeeded meanwhile? That is the proof
//     that they fail alone.
//
// With proof, the suspects become culprits: the circuit stays closed, and leaves
// their failures uncounted for as long as others succeed. A route that is a
// culprit is rested by its own circuit. Without proof the circuit opens, but it
// admits outsiders as witnesses, whose success is the proof: see trial.go.
const (
	// Suspects must leave at most one in this many failures unexplained.
	unexplainedOneIn = 4
	// A suspect has at least one in this many failures, which bounds their number.
	suspectOneIn = 10
	// This many failures in a row from outside the culprits look like an outage, and end the excuses.
	doubtsToEndExcuses = 3
	maxCulprits        = 32 // routes, and as many callers
)

// group is some routes and some callers. A call is in it if its route or its caller is.
type group struct{ routes, callers []id }

func (g group) isEmpty() bool { return len(g.routes)+len(g.callers) == 0 }

func (g group) has(s source) bool {
	return slices.Contains(g.routes, s.route) || slices.Contains(g.callers, s.caller)
}

// excludes reports whether s is known to lie outside g. A call that names no caller could be anyone's.
func (g group) excludes(s source) bool {
	return !g.has(s) && (len(g.routes) == 0 || s.route != 0) && (len(g.callers) == 0 || s.caller != 0)
}

// without returns the events that are not in g.
func (g group) without(events []event) []event {
	return slices.DeleteFunc(slices.Clone(events), func(e event) bool { return g.has(e.source) })
}

func routeOf(e event) id  { return e.route }
func callerOf(e event) id { return e.caller }

// frequent returns the routes or callers that each have their share of the failures, and more than one.
func frequent(failures []event, of func(event) id) (ids []id) {
	least := min(max(len(failures)/suspectOneIn, 2), len(failures))
	counts := make(map[id]int, len(failures))
	for _, f := range failures {
		counts[of(f)]++
		if of(f) != 0 && counts[of(f)] == least {
			ids = append(ids, of(f))
		}
	}
	return ids
}

// suspects returns the groups that would explain the failures. It tries the
// callers alone and the routes alone, and then both together: once with the
// callers first, and once with the routes on which nobody succeeds first.
func (h *history) suspects(failures []event) []group {
	callers := group{callers: frequent(failures, callerOf)}
	routes := group{routes: frequent(failures, routeOf)}
	callersFirst := group{callers: callers.callers, routes: frequent(callers.without(failures), routeOf)}
	routesFirst := group{routes: slices.DeleteFunc(slices.Clone(routes.routes), h.succeedsOn)}
	routesFirst.callers = frequent(routesFirst.without(failures), callerOf)

	return slices.DeleteFunc([]group{callers, routes, callersFirst, routesFirst}, func(g group) bool {
		return g.isEmpty() || len(g.without(failures)) > len(failures)/unexplainedOneIn
	})
}

// proofAgainst returns the latest success that shows the suspects to be failing alone.
//
// An outsider's success in the later half of the failures shows that. An older one
// may be from before an outage. It counts only if the suspects have not succeeded
// since, and nobody else has failed since.
func (h *history) proofAgainst(suspects group, failures []event, notBefore time.Duration) (proof event, found bool) {
	var theirs event
	for _, s := range h.successes {
		if suspects.has(s.source) && s.order > theirs.order {
			theirs = s.event
		}
		if suspects.excludes(s.source) && s.stands && s.end >= notBefore && s.order > proof.order {
			proof = s.event
		}
	}
	switch {
	case proof.order == 0 || len(failures) == 0:
		return event{}, false
	case proof.follows(failures[len(failures)/2]):
		return proof, true
	case allFrom(proof.caller, failures):
		// One caller, such as a load balancer, is all the traffic. Its past says little of the present.
		return event{}, false
	}
	othersFailed := slices.ContainsFunc(h.failures[:], func(f event) bool { return f.order > proof.order && !suspects.has(f.source) })
	return proof, proof.follows(theirs) && !othersFailed
}

func allFrom(caller id, events []event) bool {
	return !slices.ContainsFunc(events, func(e event) bool { return e.caller != caller })
}

// culprits are the routes and callers that were seen to fail while others succeeded.
type culprits struct {
	group
	othersSucceeded, lastFailed time.Duration
	doubts                      int // failures of others since their last success
}

func (c *culprits) add(g group, othersSucceeded, now time.Duration) {
	c.routes, c.callers = withCulprits(c.routes, g.routes), withCulprits(c.callers, g.callers)
	c.othersSucceeded, c.lastFailed, c.doubts = othersSucceeded, now, 0
}

func withCulprits(list, ids []id) []id {
	for _, one := range ids {
		if !slices.Contains(list, one) {
			list = append(list, one)
		}
	}
	return slices.Delete(list, 0, max(len(list)-maxCulprits, 0))
}

func (c *culprits) noteSuccess(e event) {
	if !c.isEmpty() && !c.has(e.source) {
		c.othersSucceeded, c.doubts = e.end, 0
	}
}

// excuses reports whether a failure is a culprit's, and so is not to be counted.
// The culprits are forgotten after a window in which they did not fail, or nobody else succeeded.
func (c *circuit) excuses(failure event) bool {
	known := &c.culprits
	usedToSucceed := c.history.withdrawSuccess(failure.source)
	switch {
	case known.isEmpty():
	case failure.end-min(known.othersSucceeded, known.lastFailed) > c.breaker.cfg.Window:
		*known = culprits{}
	case known.has(failure.source):
		known.lastFailed = failure.end
		return true
	case usedToSucceed:
		known.doubts++
		if known.doubts >= doubtsToEndExcuses {
			*known = culprits{}
			c.history.withdrawAll()
		}
	}
	return false
}
