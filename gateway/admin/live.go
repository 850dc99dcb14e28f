package admin

import (
	"cmp"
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
	Actions   []Action          `json:"actions"`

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
	overview
	// Instance is the id of the one that the details are of: the chosen one once it has shared them, and else this one.
	Instance string `json:"instance"`
	details
	MaxRoutes int `json:"max_routes"`
}

// overview is of the whole fleet, or of one instance.
type overview struct {
	Headline news               `json:"headline"`
	Findings []news             `json:"findings"`
	Traffic  []traffic          `json:"traffic"`
	Rates    traffic            `json:"rates"`
	Calls    float32            `json:"calls"`
	Clients  []clientView       `json:"clients"`
	Lookups  map[string]float32 `json:"lookups,omitempty"`
}

type instanceView struct {
	ID       string                    `json:"id"`
	Name     string                    `json:"name"`
	Address  string                    `json:"address"`
	Stopped  bool                      `json:"stopped"`
	Shadow   bool                      `json:"shadow"`
	Self     bool                      `json:"self"`
	Reports  bool                      `json:"reports"`
	Health   news                      `json:"health"`
	Rate     float32                   `json:"rate"`
	Backends map[string]backendSummary `json:"backends"`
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

// live shows the fleet, or the instance whose id is in the query if that one reports.
func (h *Handler) live(r *http.Request) (liveView, error) {
	query, s, blocks := r.URL.Query(), h.snapshot(), h.gateway.Blocks()
	for i, j := range s.Journals {
		s.Journals[i].HeldUp = packagePrefix.ReplaceAllString(j.HeldUp, "")
	}
	bans, allBans := h.gateway.Bans(maxBlocksShown)
	members, whole := h.members(r.Context(), s)
	v := liveView{
		Now: time.Now(), Seconds: historyLength, Recent: recentLength, Outcomes: outcomes[:], CanChange: h.access.hasToken, Actions: orEmpty(h.actions),
		Instances: viewInstances(members), Rooms: orEmpty(s.Rooms), Unusable: unusable(s.Status),
		Controls: project(s.Controls, func(c gateway.Control) controlView { return controlView{c, caveatOf(c, s.Routes, members[1:])} }),
		Journals: project(s.Journals, func(b writebehind.Backlog) journalView { return journalView{b, backlogNews(b)} }),
		Blocks:   orEmpty(firstOf(blocks, maxBlocksShown)), AllBlocks: len(blocks), Bans: orEmpty(bans), AllBans: allBans,
	}
	if s.Redis == nil {
		v.Alone = "no Redis is configured"
	} else if !whole {
		v.Alone = "the others cannot be seen without Redis"
	}
	if i := slices.IndexFunc(members, func(m member) bool { return m.ID != "" && m.ID == query.Get("instance") && reporting(m) }); i >= 0 {
		v.Chosen, members = members[i].ID, members[i:i+1]
	}
	v.overview = viewOverview(members, sharedNews(s.Status, len(blocks)))

	count, _ := strconv.Atoi(query.Get("routes"))
	count = min(max(count, 0), maxRouteCharts)
	if id := members[0].ID; id != h.fleet.id {
		if shared, ok := h.fleet.board.Details(r.Context(), id); ok {
			v.Instance, v.details, v.MaxRoutes = id, shared.pick(query.Get("filter"), count), min(len(shared.Routes), maxRouteCharts)
			return v, nil
		}
	}
	v.Instance, v.details, v.MaxRoutes = h.fleet.id, h.describe(s, query.Get("filter"), count, count), maxRouteCharts
	return v, nil
}

func unusable(status gateway.Status) []gateway.ControlKind {
	usable := map[gateway.ControlKind]bool{
		gateway.ControlRouteOff: len(status.Routes) > 0, gateway.ControlShedBelow: true, gateway.ControlBreakerOpen: len(status.Backends) > 0,
		gateway.ControlBackendRate: slices.ContainsFunc(status.Backends, func(b gateway.BackendStatus) bool { return b.Rate.Count > 0 }),
		gateway.ControlRoomRate:    len(status.Rooms) > 0, gateway.ControlRoomStop: len(status.Rooms) > 0,
	}
	for _, r := range status.Routes {
		for _, rate := range r.Limits {
			usable[gateway.ControlLimitShut], usable[gateway.ControlLimit] = true, usable[gateway.ControlLimit] || rate.Count > 0
		}
	}
	return slices.DeleteFunc(slices.Clone(controlKinds), func(kind gateway.ControlKind) bool { return usable[kind] })
}

func viewOverview(members []member, shared []news) overview {
	total, instances := sum(members...)
	first, rest := headline(slices.Concat(tell(total.Findings, instances, total.Now), fleetNews(members), shared), total.Now)
	return overview{first, orEmpty(rest), orEmpty(total.History), total.Now, total.Calls, viewClients(total.Clients), total.Lookups}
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
func viewInstances(members []member) []instanceView {
	views := project(members, func(m member) instanceView {
		s := cmp.Or(m.Summary, &summary{Name: "instance"})
		v := instanceView{ID: m.ID, Name: nameOf(s.Name, m.ID), Address: s.Address, Self: m.ID == members[0].ID, Reports: reporting(m), Health: healthOf(m), Stopped: m.Left}
		if v.Reports {
			v.Rate, v.Shadow, v.Backends = s.Now.total(), len(s.Shadowed) > 0, s.Backends
		}
		return v
	})
	slices.SortFunc(views, func(a, b instanceView) int {
		return cmp.Or(cmp.Compare(a.Health.Tone.rank(), b.Health.Tone.rank()), cmp.Compare(a.Name, b.Name))
	})
	return views
}

// healthOf is good only if requests show that all is well.
func healthOf(m member) news {
	switch {
	case m.Summary == nil:
		return news{Text: "Running, but shares no summary: it has no admin handler", Tone: note}
	case m.Left:
		return news{Text: fmt.Sprintf("Stopped %.0f s ago; the chart keeps its requests", m.Age.Seconds()), Tone: note}
	case !reporting(m):
		return news{Text: fmt.Sprintf("Silent for %.0f s: stopped, or cut off from Redis", m.Age.Seconds()), Tone: bad}
	}
	alone := viewOverview([]member{m}, nil)
	if i := slices.IndexFunc(alone.Findings, func(n news) bool { return n.Unknown }); i >= 0 && alone.Headline.Tone.rank() > warn.rank() {
		return news{Text: alone.Findings[i].Text}
	}
	return alone.Headline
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
