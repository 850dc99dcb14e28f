package admin

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/admin/internal/purgecheck"
)

type purged struct {
	applied
	// Copies counts those that this instance held in memory. What the others and Redis held is unknown.
	Copies int `json:"copies"`
	// Unmatched explains the names that no cached copy is likely to have.
	Unmatched []string `json:"unmatched,omitempty"`
}

func decodePurge(r *http.Request) (gateway.Purge, error) {
	what, err := decode[gateway.Purge](r)
	if err != nil {
		return what, err
	}
	// A tag may hold a client's text, spaces and all, so it goes both as written and trimmed.
	for _, tag := range what.Tags {
		if trimmed := strings.TrimSpace(tag); trimmed != tag {
			what.Tags = append(what.Tags, trimmed)
		}
	}
	what.URLs, what.Routes = project(what.URLs, strings.TrimSpace), project(what.Routes, strings.TrimSpace)
	if names := slices.Concat(what.Tags, what.URLs, what.Routes); len(names) == 0 || slices.Contains(names, "") {
		return what, errors.New("list what to purge in tags, urls or routes, with no empty name")
	}
	return what, nil
}

func (h *Handler) match(what gateway.Purge) purgecheck.Result {
	return purgecheck.Check(what, h.gateway.Status().Routes, h.gateway.Internal().Cache.Copies)
}

// purge sends even what seems to match nothing, since another instance may have another config.
func (h *Handler) purge(r *http.Request) (purged, error) {
	what, err := decodePurge(r)
	if err != nil {
		return purged{}, err
	}
	match := h.match(what)
	result, err := reach(h.gateway.Purge(r.Context(), what))
	why := strings.Join(match.Unmatched, " ")
	if err != nil && why != "" && len(what.URLs) == 0 && !errors.Is(err, gateway.ErrShutdown) { // a route does not exist
		err = errors.New(why + " Nothing was purged.")
	}
	if len(match.Absent) > 0 {
		why = strings.TrimSpace(why + " This instance held no copy of " + list(match.Absent) + ".")
	}
	if match.Copies > 0 {
		result.Message = strings.Replace(fmt.Sprintf("This instance held %d copies. ", match.Copies), " 1 copies", " 1 copy", 1) + result.Message
	} else if why == "" {
		why = "This instance held no copy."
	}
	return purged{result.but(why), match.Copies, match.Unmatched}, err
}

type purgeRisk struct {
	// Warning is empty if the backends can make the purged copies again.
	Warning string `json:"warning"`
}

// checkPurge changes nothing.
func (h *Handler) checkPurge(r *http.Request) (purgeRisk, error) {
	what, err := decodePurge(r)
	if err != nil {
		return purgeRisk{}, err
	}
	members, _ := h.fleet.members(r.Context(), h.summary())
	fleet := sum(members)
	var causes, routes []string
	for _, route := range h.match(what).Routes {
		if cause := fleet.cannotRefill(route); cause != "" {
			causes, routes = append(causes, cause), append(routes, route.Name)
		}
	}
	if len(routes) == 0 {
		return purgeRisk{}, nil
	}
	return purgeRisk{fmt.Sprintf("%s. Cached copies are what answers for %s now. Those that you purge are gone, even as stale ones, "+
		"and their requests get the fallback or “busy” until it is over.", causes[0], list(routes))}, nil
}

// cannotRefill says why a route's handler may be unable to make its copies again, if there is a reason.
func (s summary) cannotRefill(route gateway.RouteStatus) string {
	if route.Off {
		return "An operator has switched " + route.Name + " off"
	}
	for _, name := range slices.Sorted(maps.Keys(s.Backends)) {
		// A route with no backend may call any, through a guard.
		if c := s.Backends[name].Condition; c.severity() >= overloaded.severity() && (route.Backend == name || route.Backend == "") || c == untried && route.Backend == name {
			return fmt.Sprintf(conditionTexts[c], name)
		}
	}
	return ""
}
