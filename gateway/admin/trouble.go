package admin

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/snowshed/snowshed/gateway"
)

// A route is judged by its own requests, since one that fails every time may be too quiet to move the totals.
const (
	// hitSeconds is how long a request that was turned away stays news.
	hitSeconds = 30
	// A route is in trouble when troubleShare of its latest requests, and at least minHits, are hit in one way.
	troubleShare, minHits = 0.5, 3
	// manyDenied are worth a note at any share: somebody may be guessing passwords.
	manyDenied = 100
)

// These tell apart requests that share an outcome with others.
const (
	blocked gateway.Outcome = "blocked"
	denied  gateway.Outcome = "denied"  // with 401 or 403, by the application
	crowded gateway.Outcome = "crowded" // refused a place in a waiting room
)

var hitTexts = map[gateway.Outcome]string{
	gateway.OutcomeFailed: "failed", gateway.OutcomeBusy: "told “busy”", gateway.OutcomeFallback: "given the fallback",
	gateway.OutcomeLimited: "refused by the limit ", gateway.OutcomeRejected: "rejected", blocked: "blocked", denied: "denied with 401 or 403",
	gateway.OutcomeWaiting: "kept waiting", crowded: "refused a place in line, since their address has too many",
}

// hit is one way in which requests did not get what they asked for.
type hit struct {
	Cause gateway.Outcome `json:"cause"`
	Limit string          `json:"limit,omitempty"`
	// Shadow says that enforcing would have done this, and nobody felt it.
	Shadow bool `json:"shadow,omitempty"`
}

func (h hit) text() string {
	text := cmp.Or(hitTexts[h.Cause], string(h.Cause)) + h.Limit
	if h.Shadow {
		return "would be " + text
	}
	return text
}

// got is the outcome that clients really had. In shadow the label is what enforcing would have given.
func (l labels) got() gateway.Outcome {
	switch {
	case !l.shadow, l.outcome == gateway.OutcomeFailed, l.outcome == gateway.OutcomeGone:
		return l.outcome
	case l.code == serverError:
		return gateway.OutcomeFailed
	case l.code == nothingSent:
		return gateway.OutcomeGone
	}
	return gateway.OutcomeServed
}

// hits returns what happened to the requests, and what would have, if that is worth telling.
func (l labels) hits() (all []hit) {
	shown := hit{Cause: l.outcome, Shadow: l.outcome != l.got()}
	if l.blocked {
		shown.Cause = blocked
	} else if l.outcome == gateway.OutcomeLimited && l.reason == gateway.ReasonRoom {
		shown.Cause = crowded
	} else if l.outcome == gateway.OutcomeLimited {
		shown.Limit = l.limit
	}
	switch {
	case (l.code == unauthorized || l.code == forbidden) && (shown.Shadow || !l.blocked):
		all = append(all, hit{Cause: denied})
		if !shown.Shadow {
			return all
		}
	case shown.Shadow && l.got() == gateway.OutcomeFailed:
		all = append(all, hit{Cause: gateway.OutcomeFailed})
	}
	if hitTexts[shown.Cause] != "" && shown != (hit{Cause: gateway.OutcomeWaiting}) { // a real line has its own news
		all = append(all, shown)
	}
	return all
}

// countHits adds up the last hitSeconds, by route.
func countHits(samples []*sample) map[string]map[hit]float32 {
	counts := map[string]map[hit]float32{}
	for _, s := range lastOf(samples, hitSeconds) {
		for route, hits := range s.hits {
			for h, n := range hits {
				addHit(counts, route, h, n)
			}
		}
	}
	return counts
}

func addHit(to map[string]map[hit]float32, route string, h hit, n float32) {
	if to[route] == nil {
		to[route] = map[hit]float32{}
	}
	to[route][h] += n
}

// describeHits puts the most frequent first.
func describeHits(counts map[hit]float32) []string {
	weights := map[string]float32{}
	for h, n := range counts {
		weights[fmt.Sprintf("%.0f %s", max(n, 1), h.text())] = n
	}
	return heaviest(weights, maxSummaryNames)
}

// trouble is a route many of whose requests are hit in one way.
type trouble struct {
	Route string `json:"route"`
	hit
	// Hit of the route's Latest requests were, and Count in hitSeconds.
	Hit       float32 `json:"hit"`
	Latest    float32 `json:"latest"`
	Count     float32 `json:"count"`
	Instances int     `json:"instances"`
}

func (t trouble) grave() bool { return t.Hit >= minHits && t.Hit >= troubleShare*t.Latest }

// troublesOf puts the worst first. Like a backend, a route is judged by its latest requests, however long they took to come.
func troublesOf(samples []*sample) (all []trouble) {
	for route, counts := range countHits(samples) {
		for h, count := range counts {
			t := trouble{Route: route, hit: h, Count: count, Instances: 1}
			for i, s := range slices.Backward(samples) {
				if t.Latest >= minCallsJudged && len(samples)-i > recentLength {
					break
				}
				t.Hit, t.Latest = t.Hit+s.hits[route][h], t.Latest+s.routes[route].total()
			}
			if !h.Shadow && (t.grave() || h.Cause == denied && count >= manyDenied) {
				all = append(all, t)
			}
		}
	}
	slices.SortFunc(all, func(a, b trouble) int {
		return cmp.Or(cmp.Compare(b.Hit/b.Latest, a.Hit/a.Latest), cmp.Compare(a.Route, b.Route), cmp.Compare(a.text(), b.text()))
	})
	return all
}

func (s *summary) addTrouble(more trouble) {
	i := slices.IndexFunc(s.Troubles, func(t trouble) bool { return t.Route == more.Route && t.hit == more.hit })
	if i < 0 {
		s.Troubles = append(s.Troubles, more)
		return
	}
	t := &s.Troubles[i]
	t.Hit, t.Latest, t.Count, t.Instances = t.Hit+more.Hit, t.Latest+more.Latest, t.Count+more.Count, t.Instances+more.Instances
}

// routeNews leaves out what the news so far has explained.
func (s summary) routeNews(told []news) (all []news) {
	for _, t := range s.Troubles {
		if slices.ContainsFunc(told, func(n news) bool {
			return slices.Contains(n.limits, t.Limit) || slices.Contains(degraded, t.Cause) && slices.Contains(n.routes, t.Route)
		}) {
			continue
		}
		n := news{Text: fmt.Sprintf("%s: %s of its latest requests %s%s", t.Route, percent(t.Hit/t.Latest), t.text(), s.on(t.Instances)), Tone: warn}
		if !t.grave() {
			n = news{Text: t.Route + ": many requests " + t.text(), Tone: note}
		} else if t.Cause == gateway.OutcomeFailed || t.Cause == gateway.OutcomeBusy {
			n.Tone = bad
		}
		n.Detail, n.share = fmt.Sprintf("%.0f in the last %d s.", max(t.Count, 1), hitSeconds), s.share(t.Count/hitSeconds)
		all = append(all, n)
	}
	return all
}

// shadowNews says where nothing is enforced, and what enforcing would do.
func (s summary) shadowNews() []news {
	if s.Shadowing == 0 {
		return nil
	}
	routes := list(s.Shadowed)
	if len(s.Shadowed) >= maxSummaryNames { // as when the whole gateway is, and any five names would mislead
		routes = "many routes"
	}
	n := news{Text: "In shadow" + s.on(s.Shadowing) + ", so nothing is refused on " + routes, Tone: note}
	for _, text := range firstOf(heaviest(s.Would, len(s.Would)), 2) {
		n.Detail += percent(s.share(s.Would[text])) + " of requests " + text + ". "
	}
	return []news{n}
}
