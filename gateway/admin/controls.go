package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/queue"
)

const actionTimeout = 30 * time.Second

var controlKinds = []gateway.ControlKind{
	gateway.ControlRouteOff, gateway.ControlShedBelow, gateway.ControlBreakerOpen,
	gateway.ControlBackendRate, gateway.ControlLimit, gateway.ControlLimitShut, gateway.ControlRoomRate, gateway.ControlRoomStop,
}

// applied says how far a change has reached.
type applied struct {
	FleetWide bool   `json:"fleet_wide"`
	Message   string `json:"message"`
	// Caveat says that it did less than it was meant to, and why. Message starts with it.
	Caveat string `json:"caveat,omitempty"`
}

func appliedTo(fleetWide bool, err error) (applied, error) {
	if fleetWide {
		return applied{FleetWide: true, Message: "Applied to the whole fleet."}, err
	}
	return applied{Message: "Applied to this instance only: Redis is away. The others follow when it is back."}, err
}

// but takes back the word "applied", if there is a caveat.
func (a applied) but(caveat string) applied {
	if caveat != "" {
		a.Caveat, a.Message = caveat, caveat+" "+strings.Replace(a.Message, "Applied", "Sent", 1)
	}
	return a
}

// concerns reports whether a control is meant for a route. One with no kind, which stands for a block, is meant for all.
func concerns(c gateway.Control, r gateway.RouteStatus) bool {
	switch c.Kind {
	case gateway.ControlRouteOff:
		return r.Name == c.Target
	case gateway.ControlShedBelow:
		var below queue.Priority
		return below.UnmarshalText([]byte(c.Target)) == nil && r.Priority < below
	case gateway.ControlBreakerOpen, gateway.ControlBackendRate:
		return r.Backend == c.Target
	case gateway.ControlLimit, gateway.ControlLimitShut:
		_, has := r.Limits[c.Target]
		return has
	case gateway.ControlRoomRate, gateway.ControlRoomStop:
		return r.Room == c.Target
	}
	return true
}

// caveatOf says where a control changes nothing because its routes are not enforced.
func caveatOf(c gateway.Control, routes []gateway.RouteStatus, others []member) (caveat string) {
	meant := map[string]bool{}
	var inert []string
	for _, r := range routes {
		meant[r.Name] = concerns(c, r)
		if meant[r.Name] && r.Mode != gateway.Enforce {
			inert = append(inert, r.Name)
		}
	}
	if len(inert) > 0 {
		caveat = "Nothing changes for " + list(inert) + " on this instance: in shadow, or with mode off, nothing is refused."
	}
	var instances int
	for _, m := range others {
		// A list that was cut may have held any route.
		if reporting(m) && (len(m.Summary.Shadowed) == maxShadowed || slices.ContainsFunc(m.Summary.Shadowed, func(name string) bool { return meant[name] })) {
			instances++
		}
	}
	if instances > 0 {
		caveat = sentences(caveat, "Nothing changes for the routes in shadow on "+plural(instances, "other instance")+".")
	}
	return caveat
}

func (h *Handler) caveat(ctx context.Context, c gateway.Control) string {
	others, _ := h.fleet.others(ctx)
	return caveatOf(c, h.gateway.Status().Routes, others)
}

func hasControl(controls []gateway.Control, kind gateway.ControlKind, target string) bool {
	return slices.ContainsFunc(controls, func(c gateway.Control) bool { return c.Kind == kind && c.Target == target })
}

// parseFor reads how long a control or a block lasts.
func parseFor(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("for: %q is not a positive duration such as 90s, 15m or 2h", text)
	}
	return d, nil
}

type controlRequest struct {
	gateway.Control
	For string `json:"for"`
}

func (h *Handler) listControls(*http.Request) ([]gateway.Control, error) {
	return orEmpty(h.gateway.Status().Controls), nil
}

func (h *Handler) setControl(r *http.Request, asked controlRequest) (applied, error) {
	asked.Target = strings.TrimSpace(asked.Target)
	if asked.For != "" {
		lasting, err := parseFor(asked.For)
		if err != nil {
			return applied{}, err
		}
		if !asked.Until.IsZero() {
			return applied{}, errors.New("give either for or until, not both")
		}
		asked.Until = time.Now().Add(lasting)
	}
	result, err := appliedTo(h.gateway.SetControl(r.Context(), asked.Control))
	return result.but(h.caveat(r.Context(), asked.Control)), err
}

func (h *Handler) clearControl(r *http.Request) (applied, error) {
	kind, target := gateway.ControlKind(r.URL.Query().Get("kind")), strings.TrimSpace(r.URL.Query().Get("target"))
	if kind == "" || target == "" {
		return applied{}, errors.New("name the control in the query, as ?kind=route-off&target=search")
	}
	if !hasControl(h.gateway.Status().Controls, kind, target) {
		return applied{}, problemf(http.StatusNotFound, "no %q control is in force for %q", kind, target)
	}
	return appliedTo(h.gateway.ClearControl(r.Context(), kind, target))
}

type actionResult struct {
	Message string `json:"message"`
}

func (h *Handler) runAction(r *http.Request) (actionResult, error) {
	i, err := strconv.Atoi(r.PathValue("index"))
	if err != nil || i < 0 || i >= len(h.actions) {
		return actionResult{}, problemf(http.StatusNotFound, "there is no action %q", r.PathValue("index"))
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), actionTimeout)
	defer cancel()
	action := h.actions[i]
	if err := action.Run(ctx); err != nil {
		return actionResult{}, problemf(http.StatusInternalServerError, "%s: %v", action.Label, err)
	}
	return actionResult{Message: action.Label + ": done."}, nil
}
