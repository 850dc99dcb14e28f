package admin

import (
	"cmp"
	"slices"
	"time"
)

// These keep a summary small, whatever the size of the config.
const maxSummaryBackends, maxShadowed = 16, 16

// summary is how an instance is doing. Instances read one another's, so a field
// keeps its name and meaning. Rates are requests a second.
type summary struct {
	Name     string                    `json:"name"`
	Address  string                    `json:"address,omitempty"`
	History  []traffic                 `json:"history"` // one a second, oldest first
	Now      traffic                   `json:"now"`
	Calls    float32                   `json:"calls"` // to all backends
	Backends map[string]backendSummary `json:"backends,omitempty"`
	Clients  map[string]client         `json:"clients,omitempty"`
	Lookups  map[string]float32        `json:"lookups,omitempty"`  // of the last hitSeconds
	Shadowed []string                  `json:"shadowed,omitempty"` // routes in shadow
	// Findings is nil only in the summary of an older version.
	Findings []finding `json:"findings"`
}

type backendSummary struct {
	Condition condition `json:"condition"`
	Breaker   string    `json:"breaker,omitempty"`
}

// client is what one client has done in the window of gateway.TopClients.
type client struct {
	Requests    int64         `json:"requests,omitempty"`
	Refused     int64         `json:"refused,omitempty"`
	BackendTime time.Duration `json:"backend_ns,omitempty"`
	// WouldRefuse counts what routes in shadow would have refused, and Limit is one that would.
	WouldRefuse int64  `json:"would_refuse,omitempty"`
	Limit       string `json:"limit,omitempty"`
}

func (c client) plus(more client) client {
	return client{c.Requests + more.Requests, c.Refused + more.Refused, c.BackendTime + more.BackendTime, c.WouldRefuse + more.WouldRefuse, cmp.Or(c.Limit, more.Limit)}
}

func (h *Handler) summarize(from snapshot) summary {
	s := summary{
		Name: h.fleet.name, Address: *cmp.Or(h.collector.address.Load(), new("")),
		History: project(from.samples, func(one *sample) traffic { return one.all }), Now: from.now,
		Backends: map[string]backendSummary{}, Clients: map[string]client{}, Lookups: map[string]float32{},
		Shadowed: firstOf(from.shadowed(), maxShadowed), Findings: from.findings(),
	}
	for i, b := range from.backends {
		recent := lastOf(b.Load, recentLength)
		for _, one := range recent {
			s.Calls += one.Calls / float32(len(recent))
		}
		if i < maxSummaryBackends {
			s.Backends[b.Name] = backendSummary{b.Condition, b.Breaker}
		}
	}
	for _, one := range lastOf(from.samples, hitSeconds) {
		addTo(s.Lookups, one.lookups)
	}
	for _, c := range from.TopClients.Requests {
		s.addClient(c.Client, client{Requests: c.Requests})
	}
	for _, c := range from.TopClients.Refused {
		s.addClient(c.Client, client{Refused: c.Requests})
	}
	for _, c := range from.TopClients.WouldRefuse {
		s.addClient(c.Client, client{WouldRefuse: c.Requests, Limit: c.Limit})
	}
	for _, c := range from.TopClients.BackendTime {
		s.addClient(c.Client, client{BackendTime: c.Time})
	}
	return s
}

func (s *summary) addClient(name string, more client) { s.Clients[name] = s.Clients[name].plus(more) }

// sum adds up the figures and the findings of the members that report, and counts those.
// The ones that have stopped still count in the history.
func sum(members ...member) (total summary, instances int) {
	total = summary{Clients: map[string]client{}, Lookups: map[string]float32{}}
	for _, m := range members {
		if m.Summary != nil {
			total.addHistory(m.Summary.History, m.Age, reporting(m))
		}
		if !reporting(m) {
			continue
		}
		instances++
		total.Now, total.Calls = total.Now.plus(m.Summary.Now), total.Calls+m.Summary.Calls
		total.Findings = append(total.Findings, m.Summary.Findings...)
		if m.Summary.Findings == nil {
			unknown := news{Text: "Health is unknown", Detail: "An older version does not report it.", Tone: note, Unknown: true}
			total.Findings = append(total.Findings, finding{news: unknown, Instances: 1, Hit: m.Summary.Now})
		}
		addTo(total.Lookups, m.Summary.Lookups)
		for name, c := range m.Summary.Clients {
			total.addClient(name, c)
		}
	}
	return total, instances
}

// addHistory adds a history that ended age ago. If its instance is still at
// work, its last second stands in for those that it has yet to report.
func (s *summary) addHistory(other []traffic, age time.Duration, working bool) {
	var since traffic
	if working && len(other) > 0 {
		since = other[len(other)-1]
	}
	other = lastOf(slices.Concat(other, slices.Repeat([]traffic{since}, min(int(age.Seconds()), historyLength))), historyLength)
	s.History = append(make([]traffic, max(0, len(other)-len(s.History))), s.History...)
	overlap := lastOf(s.History, len(other))
	for i, t := range other {
		overlap[i] = overlap[i].plus(t)
	}
}
