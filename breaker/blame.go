package breaker

import (
	"slices"
	"time"
)

const (
	maxCulprits = 32 // routes, and as many callers
	// Culprits are excused until this many calls in a row fail from sources that used to succeed.
	doubtsToCountAll = 3
	// A culprit is ordinary again after this many successes in a row.
	successesToForgive = 20
)

// group is some routes and some callers. A call is in it if its route or its caller is.
type group struct{ routes, callers []id }

func (g group) has(s source) bool {
	return slices.Contains(g.routes, s.route) || slices.Contains(g.callers, s.caller)
}

// canTell reports whether s names enough of itself to be known to lie outside g.
func (g group) canTell(s source) bool {
	return (len(g.routes) == 0 || s.route != 0) && (len(g.callers) == 0 || s.caller != 0)
}

// apartFrom drops the routes if s is on one of them, and likewise the callers.
func (g group) apartFrom(s source) group {
	if slices.Contains(g.routes, s.route) {
		g.routes = nil
	}
	if slices.Contains(g.callers, s.caller) {
		g.callers = nil
	}
	return g
}

// outside returns the events that are not in g.
func (g group) outside(events []event) []event {
	return slices.DeleteFunc(slices.Clone(events), func(e event) bool { return g.has(e.source) })
}

func routeOf(e event) id  { return e.route }
func callerOf(e event) id { return e.caller }

// frequent returns the routes or callers that each have a tenth of the failures, and more than one.
func frequent(failures []event, of func(event) id) (ids []id) {
	least := min(max(len(failures)/10, 2), len(failures))
	for i, f := range failures {
		candidate, count := of(f), 0
		if candidate == 0 || slices.Contains(ids, candidate) {
			continue
		}
		for _, later := range failures[i:] {
			if of(later) == candidate {
				count++
			}
		}
		if count >= least {
			ids = append(ids, candidate)
		}
	}
	return ids
}

// explanations returns the groups that account for three quarters of the
// failures: of callers, of routes, or of both.
func explanations(failures []event) []group {
	callers := group{callers: frequent(failures, callerOf)}
	routes := group{routes: frequent(failures, routeOf)}
	both := group{callers: callers.callers, routes: frequent(callers.outside(failures), routeOf)}
	return slices.DeleteFunc([]group{callers, routes, both}, func(g group) bool {
		return len(g.outside(failures)) > len(failures)/4
	})
}

// culprits are the routes and callers that were seen to fail while others
// succeeded. Their failures are not counted for as long as the others succeed.
type culprits struct {
	routes, callers []culprit
	othersSucceeded time.Duration
	doubts          int
}

type culprit struct {
	id        id
	successes int // in a row
}

func (c *culprits) add(g group, othersSucceeded time.Duration) {
	c.routes, c.callers = withCulprits(c.routes, g.routes), withCulprits(c.callers, g.callers)
	c.othersSucceeded, c.doubts = othersSucceeded, 0
}

func withCulprits(list []culprit, ids []id) []culprit {
	for _, id := range ids {
		if find(list, id) == nil {
			list = append(list, culprit{id: id})
		}
	}
	return slices.Delete(list, 0, max(len(list)-maxCulprits, 0))
}

func find(list []culprit, id id) *culprit {
	for i := range list {
		if list[i].id == id {
			return &list[i]
		}
	}
	return nil
}

func (c *culprits) none() bool { return len(c.routes)+len(c.callers) == 0 }

func (c *culprits) of(s source) [2]*culprit {
	return [2]*culprit{find(c.routes, s.route), find(c.callers, s.caller)}
}

func (c *culprits) has(s source) bool { return c.of(s) != [2]*culprit{} }

func (c *culprits) noteSuccess(e event) {
	if c.none() {
		return
	}
	if !c.has(e.source) {
		c.othersSucceeded, c.doubts = e.end, 0
		return
	}
	for _, one := range c.of(e.source) {
		if one != nil {
			one.successes++
		}
	}
	forgiven := func(one culprit) bool { return one.successes >= successesToForgive }
	c.routes, c.callers = slices.DeleteFunc(c.routes, forgiven), slices.DeleteFunc(c.callers, forgiven)
}

// excuse reports whether a failure is a culprit's, and so is not to be counted.
func (c *culprits) excuse(e event, window time.Duration) (excused bool) {
	if e.end-c.othersSucceeded > window {
		*c = culprits{}
	}
	for _, one := range c.of(e.source) {
		if one != nil {
			one.successes, excused = 0, true
		}
	}
	return excused
}

// doubt notes that a source has failed that used to succeed. It reports whether
// that has ended the excuses.
func (c *culprits) doubt() bool {
	if c.doubts++; c.none() || c.doubts < doubtsToCountAll {
		return false
	}
	*c = culprits{}
	return true
}
