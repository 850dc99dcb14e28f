package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

const actionTimeout = 30 * time.Second

// applied says how far a change has reached.
type applied struct {
	FleetWide bool   `json:"fleet_wide"`
	Message   string `json:"message"`
}

func reach(fleetWide bool, err error) (applied, error) {
	if fleetWide {
		return applied{FleetWide: true, Message: "Applied to the whole fleet."}, err
	}
	return applied{Message: "Applied to this instance only: Redis is away. The others follow when it is back."}, err
}

type controlRequest struct {
	gateway.Control
	For string `json:"for"`
}

func (h *Handler) listControls(*http.Request) ([]gateway.Control, error) {
	return orEmpty(h.gateway.Status().Controls), nil
}

func (h *Handler) setControl(r *http.Request) (applied, error) {
	asked, err := decode[controlRequest](r)
	if err != nil {
		return applied{}, err
	}
	asked.Target = strings.TrimSpace(asked.Target)
	if asked.For != "" {
		lasting, err := time.ParseDuration(strings.TrimSpace(asked.For))
		if err != nil || lasting <= 0 {
			return applied{}, fmt.Errorf("for: %q is not a positive duration such as 90s, 15m or 2h", asked.For)
		}
		if !asked.Until.IsZero() {
			return applied{}, errors.New("give either for or until, not both")
		}
		asked.Until = time.Now().Add(lasting)
	}
	return reach(h.gateway.SetControl(r.Context(), asked.Control))
}

func (h *Handler) clearControl(r *http.Request) (applied, error) {
	kind, target := gateway.ControlKind(r.URL.Query().Get("kind")), strings.TrimSpace(r.URL.Query().Get("target"))
	if kind == "" || target == "" {
		return applied{}, errors.New("name the control in the query, as ?kind=route-off&target=search")
	}
	if !hasControl(h.gateway.Status().Controls, kind, target) {
		return applied{}, problemf(http.StatusNotFound, "no %q control is in force for %q", kind, target)
	}
	return reach(h.gateway.ClearControl(r.Context(), kind, target))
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
