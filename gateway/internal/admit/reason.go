package admit

import (
	"errors"

	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/queue"
)

// Reason is why a backend gave no answer. It is the error of a refusal.
type Reason string

// The reasons for a refusal, and the two for a call that was made.
const (
	Switched    Reason = "switched-off"
	BreakerOpen Reason = "breaker-open"
	OverRate    Reason = "backend-rate"
	QueueFull   Reason = "queue"
	TimedOut    Reason = "timeout"
	Failed      Reason = "backend-error"
)

func (r Reason) Error() string { return string(r) }

// ErrBusy is what application code gets for any refusal. It wraps the Reason beside it.
var ErrBusy = errors.New("gateway: the backend is busy")

// Switches are an operator's orders. Nil has none.
type Switches struct {
	// RoutesOff holds the Reason to give, by the route's name.
	RoutesOff map[string]Reason
	// ShedBelow refuses every priority below it.
	ShedBelow queue.Priority
	// BreakersOpen and Rates go by the backend's name.
	BreakersOpen map[string]bool
	Rates        map[string]limiter.Rate
}

// RouteRefusal returns why the route is switched off for that priority, or "".
func (s *Switches) RouteRefusal(route string, priority queue.Priority) Reason {
	switch {
	case s == nil:
		return ""
	case s.RoutesOff[route] != "":
		return s.RoutesOff[route]
	case priority < s.ShedBelow:
		return Switched
	}
	return ""
}

func (s *Switches) holdsOpen(backend string) bool { return s != nil && s.BreakersOpen[backend] }

func (s *Switches) rateOf(backend string) limiter.Rate {
	if s == nil {
		return limiter.Rate{}
	}
	return s.Rates[backend]
}
