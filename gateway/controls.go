package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/chain"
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
	control := chain.Control{Kind: string(c.Kind), Target: c.Target, Rate: c.Rate, Reason: chain.Reason(c.Reason)}
	if err := g.engine.CheckControl(control); err != nil {
		return false, fmt.Errorf("gateway: %w", err)
	}
	var ttl time.Duration
	if !c.Until.IsZero() {
		if ttl = time.Until(c.Until); ttl <= 0 {
			return false, errors.New("gateway: the control would lapse in the past")
		}
	}
	return g.reached(g.controls.Put(ctx, control.Key(), control.Value(), ttl))
}

// ClearControl ends a control, in the way that SetControl began it.
func (g *Gateway) ClearControl(ctx context.Context, kind ControlKind, target string) (fleetWide bool, err error) {
	if g.closed.Load() {
		return false, ErrShutdown
	}
	key := chain.Control{Kind: string(kind), Target: target}.Key()
	if !slices.ContainsFunc(g.engine.Controls(), func(c chain.Control) bool { return c.Key() == key }) {
		return false, fmt.Errorf("gateway: no %q control is in force for %q", kind, target)
	}
	return g.reached(g.controls.Delete(ctx, key))
}

// reached takes a change that Redis has for fleet-wide, and any change if there is no fleet.
func (g *Gateway) reached(shared bool, err error) (fleetWide bool, _ error) {
	return err == nil && (shared || g.engine.Link == nil), err
}
