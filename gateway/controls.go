package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/limiter"
)

// ControlKind is what a Control does to its Target.
type ControlKind string

const (
	// ControlRouteOff keeps a route from its handler. It answers from the cache or the ladder.
	ControlRouteOff ControlKind = "route-off"
	// ControlShedBelow does so for every route below a priority.
	ControlShedBelow ControlKind = "shed-below"
	// ControlBreakerOpen holds a backend's breaker open, whether or not it has one.
	ControlBreakerOpen ControlKind = "breaker-open"
	// ControlBackendRate replaces a backend's rate by Rate.
	ControlBackendRate ControlKind = "backend-rate"
	// ControlLimit replaces a limit's rate, on every plan, by Rate.
	ControlLimit ControlKind = "limit"
	// ControlLimitShut makes a limit refuse every request.
	ControlLimitShut ControlKind = "limit-shut"
	// ControlRoomRate replaces a waiting room's rate by Rate.
	ControlRoomRate ControlKind = "room-rate"
	// ControlRoomStop lets nobody new into a waiting room. Passes and places hold.
	ControlRoomStop ControlKind = "room-stop"
)

// Control is an operator's decision, which outranks the config.
type Control struct {
	Kind ControlKind `json:"kind"`
	// Target names a route, priority, backend, limit or room, as Status does.
	Target string       `json:"target"`
	Rate   limiter.Rate `json:"rate,omitzero"`
	// Reason is what ControlRouteOff gives, for rehearsing another failure. Default ReasonSwitch.
	Reason Reason `json:"reason,omitempty"`
	// Until is when it lapses. Default: when it is cleared.
	Until time.Time `json:"until,omitzero"`
}

// SetControl applies c to this instance at once, in place of any control of
// the same kind and target, and to the fleet within a second. fleetWide is
// false if Redis is away; the others then follow when it is back. A control
// changes nothing for a route that is not enforced.
func (g *Gateway) SetControl(ctx context.Context, c Control) (fleetWide bool, err error) {
	if g.closed.Load() {
		return false, ErrShutdown
	}
	if err := g.checkControl(c); err != nil {
		return false, fmt.Errorf("gateway: %w", err)
	}
	var ttl time.Duration
	if !c.Until.IsZero() {
		if ttl = time.Until(c.Until); ttl <= 0 {
			return false, errors.New("gateway: the control would lapse in the past")
		}
	}
	value := string(c.Reason)
	if c.Kind.takesRate() {
		value = c.Rate.String()
	}
	shared, err := g.controls.Put(ctx, controlKey{c.Kind, c.Target}.String(), value, ttl)
	return err == nil && (shared || g.link == nil), err
}

// ClearControl ends a control, in the way that SetControl began it.
func (g *Gateway) ClearControl(ctx context.Context, kind ControlKind, target string) (fleetWide bool, err error) {
	if g.closed.Load() {
		return false, ErrShutdown
	}
	if !g.switches.Load().has(kind, target) {
		return false, fmt.Errorf("gateway: no %q control is in force for %q", kind, target)
	}
	shared, err := g.controls.Delete(ctx, controlKey{kind, target}.String())
	return err == nil && (shared || g.link == nil), err
}

func (k ControlKind) takesRate() bool {
	return k == ControlLimit || k == ControlBackendRate || k == ControlRoomRate
}

var handlerReasons = []Reason{"", ReasonSwitch, ReasonBreaker, ReasonRate, ReasonQueue, ReasonTimeout, ReasonError}

func (g *Gateway) checkControl(c Control) error {
	switch {
	case c.Kind.takesRate() != (c.Rate != limiter.Rate{}):
		return fmt.Errorf("%s, %s and %s controls need a rate, and no others take one", ControlRoomRate, ControlLimit, ControlBackendRate)
	case !slices.Contains(handlerReasons, c.Reason) || c.Reason != "" && c.Kind != ControlRouteOff:
		return fmt.Errorf("%q is no reason for a %s control", c.Reason, c.Kind)
	}
	var rated *charge.Limit
	switch b := g.policy.Load().backends[c.Target]; c.Kind {
	case ControlRouteOff:
		if !g.hasRoute(c.Target) {
			return fmt.Errorf("no route is named %q", c.Target)
		}
	case ControlShedBelow:
		if !slices.Contains([]string{"normal", "high", "critical"}, c.Target) {
			return fmt.Errorf("%q is not normal, high or critical", c.Target)
		}
	case ControlBreakerOpen:
		if b == nil {
			return fmt.Errorf("no backend is named %q", c.Target)
		}
	case ControlBackendRate:
		if b == nil || b.enforced.rate == nil {
			return fmt.Errorf("no backend with a rate is named %q; only a rate in the config can be replaced", c.Target)
		}
		rated = b.enforced.rate
	case ControlLimit, ControlLimitShut:
		if rated = g.limitNamed(c.Target); rated == nil {
			return fmt.Errorf("no limit is named %q", c.Target)
		}
	case ControlRoomRate, ControlRoomStop:
		return g.checkRoomControl(c)
	default:
		return fmt.Errorf("%q is not a kind of control", c.Kind)
	}
	if !c.Kind.takesRate() {
		return nil
	}
	return rated.CheckOverride(c.Rate)
}

type controlKey struct {
	kind   ControlKind
	target string
}

// String is the key in Redis. The value there is the rate or the reason.
func (k controlKey) String() string { return string(k.kind) + " " + k.target }
