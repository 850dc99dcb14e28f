package admin

import (
	"slices"
	"time"

	"github.com/snowshed/snowshed/breaker"
	"github.com/snowshed/snowshed/gateway"
)

// condition says how a backend is doing. Instances share these words.
type condition string

const (
	healthy    condition = "healthy"
	untried    condition = "untried" // its last calls failed, and none has been made lately
	flaky      condition = "flaky"
	recovering condition = "recovering"
	overloaded condition = "overloaded" // its queue or its rate turns requests away
	slow       condition = "slow"
	failing    condition = "failing"
	held       condition = "held" // by an operator
)

var conditionTexts = map[condition]string{
	untried: "%s failed when it was last called", flaky: "Some calls to %s fail", recovering: "%s is recovering",
	overloaded: "%s is overloaded", slow: "%s is slow", failing: "%s is failing", held: "An operator holds the breaker of %s open",
}

// troubled reports whether requests are feeling it now.
func (c condition) troubled() bool { return c != healthy && c != untried }

const (
	// A backend is judged by its latest calls, however long they took to come, so
	// that the seconds between sparse calls do not look healthy.
	minCallsJudged, minSecondsJudged = 10, 3
	// lastFew calls say what it does now, when probes are all that it gets.
	lastFew = 2
	// untriedAfter is the number of seconds with no call after which a failure is old news.
	untriedAfter = 10
	// flakyShare of the calls must fail for that to count.
	flakyShare = 0.05
	// A call is slow at this many times the backend's mean since the start, and no less than the floor.
	slowFactor, slowFloor = 4, 100 * time.Millisecond
)

type callCounts struct{ all, failed, timedOut, slow, shed float32 }

// latestCalls goes back through load until it has covered both the calls and the seconds.
func latestCalls(b gateway.BackendStatus, load []backendSample, calls float32, seconds int) (c callCounts) {
	slowMS := milliseconds(max(slowFloor, slowFactor*b.Spent/time.Duration(max(b.Calls, 1))))
	for i, s := range slices.Backward(load) {
		if c.all >= calls && len(load)-i > seconds {
			break
		}
		c.all += max(s.Calls, s.Failures) // a timeout is counted before its call ends
		c.failed += s.Failures
		c.timedOut += s.timeouts
		c.shed += s.shed
		if s.MeanMS >= slowMS {
			c.slow += s.Calls
		}
	}
	return c
}

func conditionOf(b gateway.BackendStatus, load []backendSample, controls []gateway.Control) condition {
	calls, last := latestCalls(b, load, minCallsJudged, minSecondsJudged), latestCalls(b, load, lastFew, 0)
	recent := latestCalls(b, load, 0, recentLength) // the seconds of the headline's figures
	open, halfOpen := b.Breaker == breaker.Open.String(), b.Breaker == breaker.HalfOpen.String()
	// A half-open breaker stays so until somebody calls.
	called := open || b.InFlight > 0 || slices.ContainsFunc(lastOf(load, untriedAfter), func(s backendSample) bool { return s.Calls+s.Failures+s.shed > 0 })
	wasOpen := slices.ContainsFunc(lastOf(load, recentLength+1), func(s backendSample) bool { return s.Breaker == breaker.Open.String() })
	mostFailed := calls.failed > 0 && calls.failed >= calls.all/2
	down := open || mostFailed && last.failed > 0

	switch {
	case hasControl(controls, gateway.ControlBreakerOpen, b.Name):
		return held
	case !called && (halfOpen || len(load) > 0 && load[len(load)-1].lastFailed):
		return untried
	case !called:
		return healthy
	case down && last.timedOut > last.failed/2:
		return slow
	case down:
		return failing
	case calls.all >= minCallsJudged && calls.slow >= calls.all/2:
		return slow
	case halfOpen || mostFailed || wasOpen:
		return recovering
	case recent.shed > 1 && recent.shed >= notableShare*(recent.all+recent.shed):
		return overloaded
	case isFlaky(calls.failed, calls.all):
		return flaky
	}
	return healthy
}

func isFlaky(failed, all float32) bool { return failed > 1 && failed >= flakyShare*all }
