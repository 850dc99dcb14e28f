package gateway

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/internal/controls"
	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/queue"
	"github.com/snowshed/snowshed/room"
)

// switches are the controls in force, also in the forms that the stages read. The methods work on nil, which has none.
type switches struct {
	byKey map[controlKey]Control
	chain.Switches
}

func newSwitches(entries []controls.Entry) *switches {
	if len(entries) == 0 {
		return nil
	}
	s := &switches{
		byKey: map[controlKey]Control{},
		Switches: chain.Switches{
			Gates:  admit.Switches{RoutesOff: map[string]admit.Reason{}, ShedBelow: queue.Low, BreakersOpen: map[string]bool{}, Rates: map[string]limiter.Rate{}},
			Limits: charge.Overrides{Rates: map[string]limiter.Rate{}, Shut: map[string]bool{}},
			Rooms:  map[string]room.Control{},
		},
	}
	for _, e := range entries {
		kind, target, _ := strings.Cut(e.Key, " ")
		c := Control{Kind: ControlKind(kind), Target: target, Until: e.Until}
		// What cannot be read has no effect here.
		if c.Kind.takesRate() {
			c.Rate, _ = limiter.ParseRate(e.Value)
		} else if slices.Contains(handlerReasons, Reason(e.Value)) {
			c.Reason = Reason(e.Value)
		}
		s.add(c)
	}
	return s
}

func (s *switches) add(c Control) {
	s.byKey[controlKey{c.Kind, c.Target}] = c
	switch c.Kind {
	case ControlRouteOff:
		s.Gates.RoutesOff[c.Target] = admit.Reason(cmp.Or(c.Reason, ReasonSwitch))
	case ControlShedBelow:
		var below queue.Priority
		if below.UnmarshalText([]byte(c.Target)) == nil {
			s.Gates.ShedBelow = max(s.Gates.ShedBelow, below)
		}
	case ControlBreakerOpen:
		s.Gates.BreakersOpen[c.Target] = true
	case ControlBackendRate:
		s.Gates.Rates[c.Target] = c.Rate
	case ControlLimit:
		s.Limits.Rates[c.Target] = c.Rate
	case ControlLimitShut:
		s.Limits.Shut[c.Target] = true
	case ControlRoomRate:
		s.Rooms[c.Target] = room.Control{Rate: charge.PerSecond(c.Rate), Stopped: s.Rooms[c.Target].Stopped}
	case ControlRoomStop:
		s.Rooms[c.Target] = room.Control{Rate: s.Rooms[c.Target].Rate, Stopped: true}
	}
}

func (g *Gateway) controlsChanged(entries []controls.Entry) {
	next := newSwitches(entries)
	old := g.switches.Swap(next)
	if next == nil {
		g.engine.Switches.Store(nil)
	} else {
		g.engine.Switches.Store(&next.Switches)
	}
	for _, c := range next.list() {
		if was := old.get(c.Kind, c.Target); was.Kind == "" || was.Rate != c.Rate || was.Until.IsZero() != c.Until.IsZero() {
			log := g.log.With("kind", c.Kind, "target", c.Target)
			if c.Rate.Count > 0 {
				log = log.With("rate", c.Rate)
			}
			if !c.Until.IsZero() {
				log = log.With("until", c.Until)
			}
			log.Warn("control set")
		}
	}
	for _, c := range old.list() {
		if !next.has(c.Kind, c.Target) {
			g.log.Info("control ended", "kind", c.Kind, "target", c.Target)
		}
	}
}

func (s *switches) get(kind ControlKind, target string) Control {
	if s == nil {
		return Control{}
	}
	return s.byKey[controlKey{kind, target}]
}

func (s *switches) has(kind ControlKind, target string) bool { return s.get(kind, target).Kind != "" }

func (s *switches) list() []Control {
	if s == nil {
		return nil
	}
	return slices.SortedFunc(maps.Values(s.byKey), func(a, b Control) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Target, b.Target))
	})
}
