package admin

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/writebehind"
)

const maxClientsShown, maxBlocksShown = 5, 50

// liveView is all that the dashboard draws.
type liveView struct {
	Now       time.Time         `json:"now"` // the browser's own clock may be wrong
	Seconds   int               `json:"seconds"`
	Recent    int               `json:"recent"`
	Outcomes  []gateway.Outcome `json:"outcomes"`
	CanChange bool              `json:"can_change"`
	Actions   []actionView      `json:"actions"`

	overview
	// Alone says why the other instances are not shown, if they are not.
	Alone     string         `json:"alone"`
	Instances []instanceView `json:"instances"`

	Controls []controlView        `json:"controls"`
	Journals []journalView        `json:"journals"`
	Rooms    []gateway.RoomStatus `json:"rooms"`
	// Unusable are the kinds of control for which the config has no target.
	Unusable  []gateway.ControlKind `json:"unusable"`
	Blocks    []gateway.Block       `json:"blocks"`
	AllBlocks int                   `json:"all_blocks"`
	Bans      []gateway.Ban         `json:"bans"`
	AllBans   int                   `json:"all_bans"`

	// Chosen is the id of the instance that the overview is of, or empty for the fleet.
	Chosen string `json:"chosen"`
	// Instance is the id of the one that the details are of: the chosen one once it has shared them, and else this one.
	Instance string `json:"instance"`
	details
	MaxRoutes int `json:"max_routes"`
}

// overview is of the whole fleet, or of one instance.
type overview struct {
	Headline news         `json:"headline"`
	Findings []news       `json:"findings"`
	Traffic  []traffic    `json:"traffic"`
	Rates    traffic      `json:"rates"`
	Calls    float32      `json:"calls"`
	Clients  []clientView `json:"clients"`
	// Lookups is nil if the gateway makes none.
	Lookups *lookups `json:"lookups"`
}

type instanceView struct {
	ID       string            `json:"id"`
	Name     string            `json:"name"`
	Address  string            `json:"address"`
	Stopped  bool              `json:"stopped"`
	Shadow   bool              `json:"shadow"`
	Self     bool              `json:"self"`
	Reports  bool              `json:"reports"`
	Health   news              `json:"health"`
	Rate     float32           `json:"rate"`
	Breakers map[string]string `json:"breakers"`
}

type controlView struct {
	gateway.Control
	Caveat string `json:"caveat,omitempty"`
}

type journalView struct {
	writebehind.Backlog
	State news `json:"state"`
}

type clientView struct {
	Name string `json:"name"`
	client
}

type actionView struct {
	Group string `json:"group"`
	Label string `json:"label"`
}

// live shows the fleet, or the instance whose id is in the query if that one reports.
func (h *Handler) live(r *http.Request) (liveView, error) {
	query, samples := r.URL.Query(), h.history.all()
	status, blocks := h.statusAfter(samples), h.gateway.Blocks()
	status.Journals = project(status.Journals, func(j writebehind.Backlog) writebehind.Backlog {
		j.HeldUp = packagePrefix.ReplaceAllString(j.HeldUp, "")
		return j
	})
	bans, allBans := h.gateway.Bans(maxBlocksShown)
	members, whole := h.fleet.members(r.Context(), h.summarize(status.Status, samples))
	v := liveView{
		Now: time.Now(), Seconds: historyLength, Recent: recentLength, Outcomes: outcomes[:], CanChange: h.access.hasToken,
		Actions:   project(h.actions, func(a Action) actionView { return actionView{a.Group, a.Label} }),
		Instances: viewInstances(members, status.Controls),
		Controls:  project(status.Controls, func(c gateway.Control) controlView { return controlView{c, caveatOf(c, status.Routes, members[1:])} }),
		Journals:  project(status.Journals, func(b writebehind.Backlog) journalView { return journalView{b, backlogNews(b)} }),
		Rooms:     orEmpty(status.Rooms),
		Unusable:  unusable(status.Status),
		Blocks:    orEmpty(firstOf(blocks, maxBlocksShown)), AllBlocks: len(blocks), Bans: orEmpty(bans), AllBans: allBans,
	}
	if !whole && status.Redis == nil {
		v.Alone = "no Redis is configured"
	} else if !whole {
		v.Alone = "the others cannot be seen without Redis"
	}
	if i := slices.IndexFunc(members, func(m member) bool { return m.ID != "" && m.ID == query.Get("instance") && reporting(m) }); i >= 0 {
		v.Chosen, members = members[i].ID, members[i:i+1]
	}
	v.overview = viewOverview(members, status.Status, len(blocks))
	count, _ := strconv.Atoi(query.Get("routes"))
	count = min(max(count, 0), maxRouteCharts)
	h.addDetails(r.Context(), &v, members[0].ID, routeQuery{query.Get("filter"), count, count}, status, samples)
	return v, nil
}

func (h *Handler) addDetails(ctx context.Context, v *liveView, id string, q routeQuery, status statusView, samples []*sample) {
	if id != h.fleet.id {
		if shared, ok := h.fleet.board.Details(ctx, id); ok {
			v.Instance, v.details, v.MaxRoutes = id, shared.pick(q), min(len(shared.Routes), maxRouteCharts)
			return
		}
	}
	v.Instance, v.details, v.MaxRoutes = h.fleet.id, describe(status, samples, q), maxRouteCharts
}

func unusable(status gateway.Status) []gateway.ControlKind {
	var rated, limited, limitRated bool
	for _, b := range status.Backends {
		rated = rated || b.Rate.Count > 0
	}
	for _, r := range status.Routes {
		for _, rate := range r.Limits {
			limited, limitRated = true, limitRated || rate.Count > 0
		}
	}
	usable := map[gateway.ControlKind]bool{
		gateway.ControlRouteOff: len(status.Routes) > 0, gateway.ControlShedBelow: true, gateway.ControlBreakerOpen: len(status.Backends) > 0,
		gateway.ControlBackendRate: rated, gateway.ControlLimit: limitRated, gateway.ControlLimitShut: limited,
		gateway.ControlRoomRate: len(status.Rooms) > 0, gateway.ControlRoomStop: len(status.Rooms) > 0,
	}
	return slices.DeleteFunc(slices.Clone(controlKinds), func(kind gateway.ControlKind) bool { return usable[kind] })
}

func viewOverview(members []member, status gateway.Status, blocks int) overview {
	total := sum(members)
	first, rest := headline(total, slices.Concat(total.news(status.Controls), fleetNews(members), sharedNews(status, blocks)))
	v := overview{Headline: first, Findings: orEmpty(rest), Traffic: orEmpty(total.History), Rates: total.Now, Calls: total.Calls, Clients: viewClients(total.Clients)}
	if status.Identity != nil {
		v.Lookups = &total.Lookups
	}
	return v
}

// fleetNews is of the instances that the figures leave out.
func fleetNews(members []member) (all []news) {
	var silent, unknown int
	for _, m := range members {
		if m.Summary == nil {
			unknown++
		} else if !reporting(m) && !m.Left {
			silent++
		}
	}
	if silent > 0 {
		all = append(all, news{Text: plural(silent, "instance") + " fell silent: stopped, or cut off from Redis", Tone: warn})
	}
	if unknown > 0 {
		all = append(all, news{Text: "The figures leave out " + plural(unknown, "instance") + " with no summary", Detail: "Only an instance with an admin handler shares one.", Tone: note})
	}
	return all
}

// viewInstances puts the worst first.
func viewInstances(members []member, controls []gateway.Control) []instanceView {
	views := project(members, func(m member) instanceView {
		v := instanceView{ID: m.ID, Name: nameOf(m), Self: m.ID == members[0].ID, Reports: reporting(m), Breakers: map[string]string{}}
		if m.Summary != nil {
			v.Address = m.Summary.Address
		}
		switch {
		case m.Summary == nil:
			v.Health = news{Text: "Running, but shares no summary: it has no admin handler", Tone: note}
		case m.Left:
			v.Stopped, v.Health = true, news{Text: fmt.Sprintf("Stopped %.0f s ago; the chart keeps its requests", m.Age.Seconds()), Tone: note}
		case !v.Reports:
			v.Health = news{Text: fmt.Sprintf("Silent for %.0f s: stopped, or cut off from Redis", m.Age.Seconds()), Tone: bad}
		default:
			v.Health, v.Rate, v.Shadow = m.Summary.health(controls), m.Summary.Now.total(), m.Summary.Shadowing > 0
			for name, b := range m.Summary.Backends {
				if b.Condition == held {
					v.Breakers[name] = "held open"
				} else if b.Breaker != "" {
					v.Breakers[name] = b.Breaker
				}
			}
		}
		return v
	})
	slices.SortFunc(views, func(a, b instanceView) int {
		return cmp.Or(cmp.Compare(a.Health.Tone.rank(), b.Health.Tone.rank()), cmp.Compare(a.Name, b.Name))
	})
	return views
}

// health is good only if requests show that all is well.
func (s summary) health(controls []gateway.Control) news {
	first, rest := headline(s, s.news(controls))
	if i := slices.IndexFunc(rest, func(n news) bool { return n.unknown }); i >= 0 && first.Tone != bad && first.Tone != warn {
		return news{Text: rest[i].Text}
	}
	return first
}

// viewClients ranks each client by the measure in which it stands out most.
func viewClients(clients map[string]client) []clientView {
	var total client
	for _, c := range clients {
		total = total.plus(c)
	}
	weights := map[string]float32{}
	for name, c := range clients {
		// Refusals are weighed against requests, or a client that was refused once could come first.
		weights[name] = max(float32(c.Requests+c.Refused+c.WouldRefuse)/float32(max(total.Requests, 1)), float32(c.BackendTime)/float32(max(total.BackendTime, time.Second)))
	}
	return project(heaviest(weights, maxClientsShown), func(name string) clientView { return clientView{name, clients[name]} })
}
