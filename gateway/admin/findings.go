package admin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/snowshed/snowshed/gateway"
)

// maxFindings keeps a summary small, whatever the size of the config.
const maxFindings = 16

// findings is what this instance's traffic and state show, the worst first.
func (s snapshot) findings() []finding {
	all := s.causes()
	all = slices.Concat(all, s.routeFindings(all), s.stateFindings())
	for i := range all {
		all[i].Instances, all[i].Routes = 1, firstOf(all[i].Routes, maxNames+1)
	}
	sortWorstFirst(all)
	return orEmpty(firstOf(all, maxFindings))
}

// causes names the backends that are not well, and puts each degraded or refused request down to one cause.
func (s snapshot) causes() (all []finding) {
	for _, b := range s.backends {
		if b.Condition != healthy {
			all = append(all, b.finding())
		}
		if len(b.Resting) > 0 {
			all = append(all, b.resting(note))
		}
	}
	// They are sorted so that equal findings keep their places on the page.
	for _, one := range slices.SortedFunc(maps.Keys(s.recent), func(a, b *series) int { return cmp.Compare(a.route, b.route) }) {
		if f, explained := s.causeOf(one.labels); explained {
			f.Hit, f.Routes = only(one.got(), s.recent[one]), []string{one.route}
			all = append(all, f)
		}
	}
	return slices.DeleteFunc(merge(all), func(f finding) bool {
		withoutCopy := f.Hit.total() - f.Hit.of(gateway.OutcomeStale)
		return f.minor && s.now.share(withoutCopy) <= notableShare && s.now.share(f.Hit.total()) <= largeShare
	})
}

// causeOf says why the requests of a series were degraded or refused, unless that is as it should be.
func (s snapshot) causeOf(l labels) (_ finding, explained bool) {
	minor := func(text string) finding { return finding{news: news{Text: text, Tone: warn}, minor: true} }
	got, reason := l.got(), l.reason
	if l.shadow { // the reason is that of a prediction
		reason = ""
	}
	if effects[got] == "" {
		return finding{}, false
	}
	b := s.backendOf(l)
	switch {
	case got == gateway.OutcomeLimited && hasControl(s.Controls, gateway.ControlLimitShut, l.limit):
		return found(warn, "An operator has shut the limit "+l.limit, ""), true
	case got == gateway.OutcomeLimited:
		return minor("Clients are over the limit " + cmp.Or(l.limit, "on places in a line")), s.now.share(s.now.of(got)) >= limitedShare
	case reason == gateway.ReasonSwitch:
		return found(warn, "An operator has switched routes off", ""), true
	case b.Condition.troubled():
		return b.finding(), true
	case slices.Contains(b.Resting, l.route):
		return b.resting(warn), true
	case got == gateway.OutcomeFailed:
		return minor("Handlers are failing"), true
	case reason == gateway.ReasonQueue, reason == gateway.ReasonRate:
		return minor("Shedding load"), true
	}
	// A healthy backend too has stale copies served during a refresh, and writes deferred at a client's wish.
	return minor("Requests are degraded (" + string(reason) + ")"), reason != "" && reason != gateway.ReasonRefreshing
}

// backendOf returns the backend that a route names. A route that names none may
// call one through a guard, so if just one is in trouble, that is taken for it.
func (s snapshot) backendOf(l labels) backendDetails {
	suspects := slices.DeleteFunc(slices.Clone(s.backends), func(b backendDetails) bool {
		return b.Name != l.backend && (l.backend != "" || !b.Condition.troubled() && len(b.Resting) == 0)
	})
	if len(suspects) != 1 {
		return backendDetails{Condition: healthy}
	}
	return suspects[0]
}

func (b backendDetails) finding() finding {
	f := found(warn, fmt.Sprintf(conditionTexts[b.Condition], b.Name), b.lastError())
	if !b.Condition.troubled() {
		f.Tone, f.Unknown = note, true
	}
	return f
}

func (b backendDetails) resting(tone tone) finding {
	return found(tone, "The breaker of "+b.Name+" rests "+list(b.Resting)+" alone", b.lastError())
}

func (b backendDetails) lastError() string {
	if b.LastError == "" || b.Condition == held {
		return ""
	}
	return "Last error: " + b.LastError
}

// routeFindings is of the routes in trouble that none of the causes has named.
func (s snapshot) routeFindings(causes []finding) (all []finding) {
	for _, r := range s.Routes {
		for _, h := range s.hits[r.Name] {
			f := finding{Topic: r.Name + " " + h.text, Count: h.count}
			switch {
			case h.isTrouble() && !slices.ContainsFunc(causes, func(cause finding) bool { return slices.Contains(cause.Routes, r.Name) }):
				f.Text, f.Tone = fmt.Sprintf("%s: %s of its latest requests %s", r.Name, percent(h.latest/h.outOf), h.text), h.tone
			case h.isManyDenied():
				f.Text, f.Tone = r.Name+": many requests "+h.text, note
			default:
				continue
			}
			all = append(all, f)
		}
	}
	return firstOf(all, maxNames)
}

func (s snapshot) stateFindings() (all []finding) {
	// Lookups may have no backend, and while copies answer every request they are the only sign that the database is down.
	switch _, unanswered := lookupsIn(lastOf(s.samples, hitSeconds)...); {
	case len(s.samples) == 0 || !s.samples[len(s.samples)-1].lookupsFail:
	case unanswered == 0:
		all = append(all, found("", "Identity lookups failed when last tried", ""))
	default:
		all = append(all, finding{news: news{Text: "Identity lookups are failing", Tone: warn}, Count: unanswered})
	}
	if shadowed := s.shadowed(); len(shadowed) > 0 {
		all = append(all, found(note, "In shadow", sentences("Nothing is refused on "+list(shadowed)+".", s.ifEnforced())))
	}
	if s.now.share(s.now.of(gateway.OutcomeRejected)) >= largeShare {
		all = append(all, found(note, "Many requests are rejected", "They are blocked, malformed or for ids that do not exist."))
	}
	if !s.Ready {
		all = append(all, found(warn, "Not ready", "Warming up or shut down."))
	}
	if r := s.Redis; r != nil && !r.Healthy {
		all = append(all, found(warn, "Redis is away", sentences("Carrying on without it.", r.Refusal)))
	} else if r != nil && !r.Hearing {
		all = append(all, found(warn, "Broadcasts are not arriving", r.Refusal))
	}
	return all
}

func (s snapshot) shadowed() (names []string) {
	for _, r := range s.Routes {
		if r.Mode == gateway.Shadow {
			names = append(names, r.Name)
		}
	}
	return names
}

// ifEnforced says what enforcing the routes in shadow would do most.
func (s snapshot) ifEnforced() string {
	rates := map[string]float32{}
	for one, rate := range s.recent {
		for _, h := range one.hits {
			if h.tone == "" {
				rates[h.text] += rate
			}
		}
	}
	return sentences(project(heaviest(rates, 2), func(text string) string { return percent(s.now.share(rates[text])) + " of requests " + text + "." })...)
}
