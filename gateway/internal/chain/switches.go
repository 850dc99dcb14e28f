package chain

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/internal/controls"
	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/queue"
	"github.com/snowshed/snowshed/room"
)

// A Control is an operator's decision. Package gateway explains each Kind.
type Control struct {
	Kind, Target string
	Rate         limiter.Rate
	Reason       Reason
	Until        time.Time
}

// Key names c in Redis.
func (c Control) Key() string { return c.Kind + " " + c.Target }

// Value is what Redis holds under the key.
func (c Control) Value() string {
	if c.takesRate() {
		return c.Rate.String()
	}
	return string(c.Reason)
}

func (c Control) takesRate() bool {
	return c.Kind == "limit" || c.Kind == "backend-rate" || c.Kind == "room-rate"
}

// rehearsed are the reasons that a route which is switched off can give.
var rehearsed = []Reason{"", admit.Switched, admit.BreakerOpen, admit.OverRate, admit.QueueFull, admit.TimedOut, admit.Failed}

// CheckControl says why c could have no effect under the config in force.
func (e *Engine) CheckControl(c Control) error {
	switch {
	case c.takesRate() != (c.Rate != limiter.Rate{}):
		return errors.New("room-rate, limit and backend-rate controls need a rate, and no others take one")
	case !slices.Contains(rehearsed, c.Reason) || c.Reason != "" && c.Kind != "route-off":
		return fmt.Errorf("%q is no reason for a %s control", string(c.Reason), c.Kind)
	}
	switch b := e.backend(c.Target); c.Kind {
	case "route-off":
		if !e.HasRoute(c.Target) {
			return fmt.Errorf("no route is named %q", c.Target)
		}
	case "shed-below":
		if !slices.Contains([]string{"normal", "high", "critical"}, c.Target) {
			return fmt.Errorf("%q is not normal, high or critical", c.Target)
		}
	case "breaker-open":
		if b == nil {
			return fmt.Errorf("no backend is named %q", c.Target)
		}
	case "backend-rate":
		if b == nil || b.Enforced.Rate == nil {
			return fmt.Errorf("no backend with a rate is named %q; only a rate in the config can be replaced", c.Target)
		}
		return b.Enforced.Rate.CheckOverride(c.Rate)
	case "limit", "limit-shut":
		l, err := e.LimitNamed(c.Target)
		if err != nil || !c.takesRate() {
			return err
		}
		return l.CheckOverride(c.Rate)
	case "room-rate", "room-stop":
		if e.Policy.Load().Rooms[c.Target] == nil {
			return fmt.Errorf("no room is named %q", c.Target)
		}
		if c.takesRate() {
			_, err := limiter.ParseRate(c.Rate.String())
			return cmp.Or(err, CheckRoom(room.Config{Rate: charge.PerSecond(c.Rate)}))
		}
	default:
		return fmt.Errorf("%q is not a kind of control", c.Kind)
	}
	return nil
}

// Switches are the controls in force, also in the forms that the steps read.
type Switches struct {
	controls []Control
	gates    admit.Switches
	limits   charge.Overrides
	rooms    map[string]room.Control
}

// SetControls replaces the controls in force, and logs what has changed. Calls must not overlap.
func (e *Engine) SetControls(entries []controls.Entry) {
	s := &Switches{
		gates:  admit.Switches{RoutesOff: map[string]Reason{}, ShedBelow: queue.Low, BreakersOpen: map[string]bool{}, Rates: map[string]limiter.Rate{}},
		limits: charge.Overrides{Rates: map[string]limiter.Rate{}, Shut: map[string]bool{}},
		rooms:  map[string]room.Control{},
	}
	for _, entry := range entries {
		c := Control{Until: entry.Until}
		c.Kind, c.Target, _ = strings.Cut(entry.Key, " ")
		// What cannot be read has no effect here.
		if c.takesRate() {
			c.Rate, _ = limiter.ParseRate(entry.Value)
		} else if slices.Contains(rehearsed, Reason(entry.Value)) {
			c.Reason = Reason(entry.Value)
		}
		s.add(c)
	}
	old := e.Controls()
	if len(entries) == 0 {
		s = nil
	}
	e.Switches.Store(s)
	e.logControls(old, e.Controls())
}

func (s *Switches) add(c Control) {
	s.controls = append(s.controls, c)
	switch c.Kind {
	case "route-off":
		s.gates.RoutesOff[c.Target] = cmp.Or(c.Reason, admit.Switched)
	case "shed-below":
		var below queue.Priority
		if below.UnmarshalText([]byte(c.Target)) == nil {
			s.gates.ShedBelow = max(s.gates.ShedBelow, below)
		}
	case "breaker-open":
		s.gates.BreakersOpen[c.Target] = true
	case "backend-rate":
		s.gates.Rates[c.Target] = c.Rate
	case "limit":
		s.limits.Rates[c.Target] = c.Rate
	case "limit-shut":
		s.limits.Shut[c.Target] = true
	case "room-rate":
		s.rooms[c.Target] = room.Control{Rate: charge.PerSecond(c.Rate), Stopped: s.rooms[c.Target].Stopped}
	case "room-stop":
		s.rooms[c.Target] = room.Control{Rate: s.rooms[c.Target].Rate, Stopped: true}
	}
}

func (e *Engine) logControls(old, now []Control) {
	for _, c := range now {
		if slices.ContainsFunc(old, func(was Control) bool {
			return was.Key() == c.Key() && was.Rate == c.Rate && was.Until.IsZero() == c.Until.IsZero()
		}) {
			continue
		}
		log := e.Log.With("kind", c.Kind, "target", c.Target)
		if c.Rate.Count > 0 {
			log = log.With("rate", c.Rate)
		}
		if !c.Until.IsZero() {
			log = log.With("until", c.Until)
		}
		log.Warn("control set")
	}
	for _, was := range old {
		if !slices.ContainsFunc(now, func(c Control) bool { return c.Key() == was.Key() }) {
			e.Log.Info("control ended", "kind", was.Kind, "target", was.Target)
		}
	}
}

// Controls returns those in force, by kind and then by target. Do not change the list.
func (e *Engine) Controls() []Control {
	if s := e.Switches.Load(); s != nil {
		return s.controls
	}
	return nil
}

// GateSwitches returns nil if there are none.
func (e *Engine) GateSwitches() *admit.Switches {
	if s := e.Switches.Load(); s != nil {
		return &s.gates
	}
	return nil
}

// LimitSwitches returns nil if there are none.
func (e *Engine) LimitSwitches() *charge.Overrides {
	if s := e.Switches.Load(); s != nil {
		return &s.limits
	}
	return nil
}
