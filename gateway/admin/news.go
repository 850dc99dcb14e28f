package admin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/writebehind"
)

// tone is how much a piece of news matters. The page has a colour for each.
type tone string

const (
	bad  tone = "bad"
	warn tone = "warn"
	good tone = "good"
	note tone = "note" // worth knowing, but never the headline
)

func (t tone) rank() int { return slices.Index([]tone{bad, warn, "", good, note}, t) }

// A smaller share of the traffic than these is no news.
const (
	notableShare = 0.01
	limitedShare = 0.1
	largeShare   = 0.25
)

// news is one thing that an operator should know.
type news struct {
	Text   string  `json:"text"`
	Effect string  `json:"effect,omitempty"` // on clients
	Detail string  `json:"detail,omitempty"`
	Tone   tone    `json:"tone"`
	share  float32 // of the requests that it affects
	// routes and limits are those whose trouble it explains.
	routes, limits []string
	// unknown marks a note that leaves an instance's health in doubt.
	unknown bool
}

// headline returns the worst news, or else that all is well, and then the rest.
func headline(s summary, all []news) (first news, rest []news) {
	slices.SortStableFunc(all, func(a, b news) int {
		return cmp.Or(cmp.Compare(a.Tone.rank(), b.Tone.rank()), cmp.Compare(b.share, a.share))
	})
	switch {
	case len(all) > 0 && all[0].Tone != note:
		return all[0], all[1:]
	case s.Now.total() == 0:
		return news{Text: "Quiet: no requests just now"}, all
	}
	return news{Text: "All clear", Tone: good}, all
}

// news is what the traffic and the backends show.
func (s summary) news(controls []gateway.Control) []news {
	all := slices.Concat(s.backendNews(), s.limitNews(controls))
	if s.share(s.Switched.Traffic.total()) > 0 {
		all = append(all, s.withImpact(news{Text: "An operator has switched routes off", Tone: warn}, s.Switched))
	}
	all = slices.Concat(all, s.routeNews(all), s.identityNews(), s.shadowNews())
	if s.Detailed < s.Instances {
		all = append(all, news{Text: "Trouble on single routes and shadow mode are unknown" + s.on(s.Instances-s.Detailed), Detail: "An older version does not report them.", Tone: note, unknown: true})
	}
	if share := s.share(s.Now.of(gateway.OutcomeRejected)); share >= largeShare {
		all = append(all, news{Text: percent(share) + " of requests are rejected: blocked, malformed or for ids that do not exist", Tone: note})
	}
	if s.NotReady > 0 {
		all = append(all, news{Text: "Not ready" + s.on(s.NotReady) + ": warming up or shut down", Tone: warn})
	}
	if s.NoRedis > 0 {
		all = append(all, news{Text: "Redis is away" + s.on(s.NoRedis) + ": carrying on without it", Detail: s.RedisRefusal, Tone: warn})
	}
	if s.NotHearing > 0 {
		all = append(all, news{Text: "Broadcasts are not arriving" + s.on(s.NotHearing), Detail: s.RedisRefusal, Tone: warn})
	}
	return all
}

var conditionTexts = map[condition]string{
	untried: "%s failed when it was last called", flaky: "Some calls to %s fail", recovering: "%s is recovering",
	overloaded: "%s is overloaded", slow: "%s is slow", failing: "%s is failing", held: "An operator holds the breaker of %s open",
}

func (s summary) backendNews() (all []news) {
	names := slices.Sorted(maps.Keys(s.Backends))
	causes := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !s.Backends[name].Condition.troubled() && len(s.Backends[name].Resting) == 0
	})
	// A route with no backend may call one through a guard. With one in trouble, that is the cause.
	impacts := map[string]impact{}
	for backend, i := range s.Impact {
		if backend == "" && len(causes) == 1 {
			backend = causes[0]
		} else if !slices.Contains(causes, backend) {
			backend = ""
		}
		impacts[backend] = impacts[backend].add(i)
	}
	for _, name := range names {
		all = append(all, s.newsOfBackend(name, impacts[name])...)
	}
	return append(all, s.unexplained(impacts[""])...)
}

func (s summary) newsOfBackend(name string, i impact) (all []news) {
	b := s.Backends[name]
	if text, ok := conditionTexts[b.Condition]; ok {
		n := news{Text: fmt.Sprintf(text, name) + s.on(b.Affected), Tone: note, unknown: true}
		if b.Condition.troubled() {
			n = s.withImpact(news{Text: n.Text, Tone: warn}, i)
		}
		all = append(all, n)
	}
	if len(b.Resting) > 0 {
		n := news{Text: "The breaker of " + name + " rests " + list(b.Resting) + " alone", Tone: note}
		if !b.Condition.troubled() && i.Traffic.total() > i.Revalidating {
			n = s.withImpact(news{Text: n.Text, Tone: warn}, i)
		}
		all = append(all, n)
	}
	if len(all) > 0 && b.LastError != "" && b.Condition != held {
		all[0].Detail = strings.TrimSpace(all[0].Detail + " Last error: " + b.LastError)
	}
	return all
}

// unexplained is the news of degraded requests whose backends look healthy.
func (s summary) unexplained(i impact) []news {
	failed, total := i.Traffic.of(gateway.OutcomeFailed), i.Traffic.total()
	withoutCopy, unusual := total-i.Traffic.of(gateway.OutcomeStale), total-i.Revalidating
	n := news{Text: "Degraded", Tone: warn}
	switch {
	case s.share(withoutCopy) <= notableShare && s.share(unusual) <= largeShare:
		return nil
	case failed >= unusual/2:
		n.Text = "Handlers are failing"
	case i.Shed >= unusual/2:
		n.Text = "Shedding load"
	}
	return []news{s.withImpact(n, i)}
}

var outcomeTexts = map[gateway.Outcome]string{
	gateway.OutcomeStale: "get stale copies", gateway.OutcomeFallback: "get fallbacks", gateway.OutcomeDeferred: "are deferred",
	gateway.OutcomeBusy: "are told “busy”", gateway.OutcomeFailed: "get an error",
}

// withImpact adds what clients get, and on which routes.
func (s summary) withImpact(n news, i impact) news {
	var parts []string
	noun := " of requests "
	for _, outcome := range degraded {
		if share := s.share(i.Traffic.of(outcome)); share >= notableShare/2 {
			parts, noun = append(parts, percent(share)+noun+outcomeTexts[outcome]), " "
		}
	}
	n.Effect = strings.Join(parts, ", ")
	if len(i.Routes) > 0 {
		n.routes = heaviest(i.Routes, len(i.Routes))
		n.Detail = "Routes hit: " + list(n.routes) + "."
	}
	n.share = s.share(i.Traffic.total())
	if s.share(i.Traffic.of(gateway.OutcomeBusy, gateway.OutcomeFailed)) > notableShare {
		n.Tone = bad
	}
	return n
}

func (s summary) limitNews(controls []gateway.Control) []news {
	share, limits := s.share(s.Now.of(gateway.OutcomeLimited)), heaviest(s.Limited, len(s.Limited))
	if len(limits) == 0 || share < notableShare {
		return nil
	}
	n := news{Text: percent(share) + " of requests are refused", Tone: warn, share: share}
	if share > 2*largeShare {
		n.Tone = bad
	}
	switch {
	case hasControl(controls, gateway.ControlLimitShut, limits[0]):
		n.Text += ": an operator has shut the limit " + limits[0]
		n.limits = limits[:1]
	case share < limitedShare:
		return nil
	default:
		n.Text, n.limits = n.Text+" by limits", limits
		n.Detail = "Limits that refuse: " + list(limits) + "."
		if most := s.mostRefused(); most != "" {
			n.Detail += " Most refused: " + most + "."
		}
	}
	return []news{n}
}

func (s summary) mostRefused() string {
	refused := map[string]float32{}
	for name, c := range s.Clients {
		if c.Refused > 0 {
			refused[name] = float32(c.Refused)
		}
	}
	return strings.Join(heaviest(refused, 1), "")
}

func (s summary) share(rate float32) float32 {
	if rate == 0 {
		return 0
	}
	return rate / max(rate, s.Now.total())
}

// on says where something holds, unless it holds everywhere.
func (s summary) on(instances int) string {
	if instances >= s.Instances {
		return ""
	}
	return fmt.Sprintf(" on %d of %d instances", instances, s.Instances)
}

// lossIsNews is how long lost writes stay in the headline. Their journal shows them for good.
const lossIsNews = 24 * time.Hour

// sharedNews is what holds for the whole fleet, as this instance knows it.
func sharedNews(status gateway.Status, blocks int) (all []news) {
	for _, j := range status.Journals {
		if j.Lost > 0 && time.Since(j.LostAt) < lossIsNews {
			all = append(all, news{Text: "Redis has lost " + plural(int(j.Lost), "accepted write") + " of " + j.Name, Tone: bad})
		}
		if len(j.Warnings) > 0 {
			all = append(all, news{Text: "No write of " + j.Name + " can be accepted for later", Detail: j.Warnings[0], Tone: warn})
		}
		if j.SetAside > 0 && !j.Unknown {
			all = append(all, news{Text: plural(j.SetAside, "write") + " of " + j.Name + " set aside, to retry or drop", Tone: warn})
		}
		if n := backlogNews(j); n.Tone == warn && (!j.Unknown || j.Waiting+j.SetAside > 0) {
			if !j.Unknown {
				n.Detail = cmp.Or(j.HeldUp, n.Detail)
			}
			all = append(all, news{Text: "Writes of " + j.Name + ": " + n.Text, Detail: n.Detail, Tone: warn})
		}
	}
	all = append(all, roomNews(status.Rooms)...)
	if blocks > 0 {
		all = append(all, news{Text: plural(blocks, "client") + " blocked by an operator", Tone: warn})
	}
	if n := len(status.Controls); n > 0 {
		all = append(all, news{Text: plural(n, "operator’s control") + " in force", Tone: warn})
	}
	for _, f := range status.Filters {
		if !f.Complete {
			all = append(all, news{Text: "Filter " + f.Name + " is incomplete", Tone: note})
		}
	}
	return all
}

// lateAfter is the age from which a backlog is more than writes on their way.
const lateAfter = time.Minute

func backlogNews(b writebehind.Backlog) news {
	switch {
	case b.Unknown && b.Waiting+b.SetAside == 0:
		return news{Text: "backlog unknown", Detail: "Redis cannot be read.", Tone: warn}
	case b.Unknown:
		return news{Text: "backlog unknown", Detail: fmt.Sprintf("Redis cannot be read. Last seen: %d waiting, %d set aside.", b.Waiting, b.SetAside), Tone: warn}
	case b.Waiting == 0:
		return news{Text: "none waiting", Tone: good}
	}
	n := news{Text: fmt.Sprint(b.Waiting, " waiting"), Detail: fmt.Sprintf("The oldest for %v.", b.Age.Round(time.Second))}
	if b.Age >= lateAfter || b.HeldUp != "" {
		n.Tone = warn
	}
	return n
}

// percent never rounds "nearly all" up to 100%, nor "a few" down to 0%.
func percent(share float32) string {
	if share > 0.9999 {
		return "100%"
	}
	return fmt.Sprintf("%.0f%%", min(max(100*share, 1), 99))
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func list(names []string) string {
	if len(names) >= maxSummaryNames { // each instance's list may have been cut there
		return strings.Join(names[:maxSummaryNames-1], ", ") + " and others"
	}
	return strings.Join(names, ", ")
}
