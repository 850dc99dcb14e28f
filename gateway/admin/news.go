package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/writebehind"
)

// Each instance works out its own findings, such as "db is failing" with the requests
// that this hits, and shares them in its summary. The dashboard merges those that say
// the same, and tells each as a piece of news: "db is failing on 2 of 3 instances:
// 40% of requests get stale copies". The worst is the headline.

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
	Text   string `json:"text"`
	Effect string `json:"effect,omitempty"` // on clients
	Detail string `json:"detail,omitempty"`
	Tone   tone   `json:"tone"`
	// Unknown marks a note that leaves an instance's health in doubt.
	Unknown bool `json:"unknown,omitempty"`
}

// A finding is news of one instance, or of several that have been merged.
type finding struct {
	news
	// Topic stands for a Text that has figures in it, in which instances differ.
	Topic     string `json:"topic,omitempty"`
	Instances int    `json:"instances"`
	// Hit is the requests that feel it now, and Routes are theirs.
	Hit    traffic  `json:"hit,omitzero"`
	Routes []string `json:"routes,omitempty"`
	// Count is of the last hitSeconds, for requests that may be too few to show in a rate.
	Count float32 `json:"count,omitempty"`

	minor bool // it is no news unless it hits a notable share of the requests
}

func found(tone tone, text, detail string) finding {
	return finding{news: news{Text: text, Detail: detail, Tone: tone}, Instances: 1}
}

func sortWorstFirst(all []finding) {
	slices.SortStableFunc(all, func(a, b finding) int {
		weight := func(f finding) float32 { return f.Hit.total() + f.Count/hitSeconds }
		return cmp.Or(cmp.Compare(a.Tone.rank(), b.Tone.rank()), cmp.Compare(weight(b), weight(a)))
	})
}

// merge adds up the findings that say the same, in the words of the worst.
func merge(all []finding) (merged []finding) {
	sortWorstFirst(all)
	index := map[string]int{}
	for _, f := range all {
		topic := cmp.Or(f.Topic, f.Text)
		i, known := index[topic]
		if !known {
			i, merged = len(merged), append(merged, finding{news: f.news, Topic: f.Topic, minor: f.minor})
			index[topic] = i
		}
		sum := &merged[i]
		sum.Instances, sum.Hit, sum.Count = sum.Instances+f.Instances, sum.Hit.plus(f.Hit), sum.Count+f.Count
		for _, route := range f.Routes {
			if !slices.Contains(sum.Routes, route) {
				sum.Routes = append(sum.Routes, route)
			}
		}
	}
	return merged
}

var effects = map[gateway.Outcome]string{
	gateway.OutcomeStale: "get stale copies", gateway.OutcomeFallback: "get fallbacks", gateway.OutcomeDeferred: "are deferred",
	gateway.OutcomeBusy: "are told “busy”", gateway.OutcomeFailed: "get an error", gateway.OutcomeLimited: "are refused",
}

// tell puts into words the findings of some instances, whose traffic is now. The worst come first.
func tell(all []finding, instances int, now traffic) []news {
	all = merge(slices.Clone(all))
	for i := range all {
		f := &all[i]
		if f.Instances < instances {
			f.Text += fmt.Sprintf(" on %d of %d instances", f.Instances, instances)
		}
		var parts []string
		noun := " of requests "
		for _, outcome := range outcomes {
			if share := now.share(f.Hit.of(outcome)); share >= notableShare/2 && effects[outcome] != "" {
				parts, noun = append(parts, percent(share)+noun+effects[outcome]), " "
			}
		}
		f.Effect = strings.Join(parts, ", ")
		if len(f.Routes) > 0 {
			f.Detail = sentences("Routes hit: "+list(f.Routes)+".", f.Detail)
		}
		if f.Count > 0 {
			f.Detail = fmt.Sprintf("%.0f in the last %d s.", max(f.Count, 1), hitSeconds)
		}
		unanswered := f.Hit.of(gateway.OutcomeBusy) + f.Hit.of(gateway.OutcomeFailed)
		if now.share(unanswered) > notableShare || now.share(f.Hit.of(gateway.OutcomeLimited)) > 2*largeShare {
			f.Tone = bad
		}
	}
	sortWorstFirst(all)
	return project(all, func(f finding) news { return f.news })
}

// headline returns the worst news, or else that all is well, and then the rest.
func headline(all []news, now traffic) (first news, rest []news) {
	slices.SortStableFunc(all, func(a, b news) int { return cmp.Compare(a.Tone.rank(), b.Tone.rank()) })
	switch {
	case len(all) > 0 && all[0].Tone != note:
		return all[0], all[1:]
	case now.total() == 0:
		return news{Text: "Quiet: no requests just now"}, all
	}
	return news{Text: "All clear", Tone: good}, all
}

// lossIsNews is how long lost writes stay in the headline. Their journal shows them for good.
const lossIsNews = 24 * time.Hour

// sharedNews is what holds for the whole fleet, as this instance knows it.
func sharedNews(status gateway.Status, blocks int) (all []news) {
	add := func(holds bool, n news) {
		if holds {
			all = append(all, n)
		}
	}
	for _, j := range status.Journals {
		add(j.Lost > 0 && time.Since(j.LostAt) < lossIsNews, news{Text: "Redis has lost " + plural(int(j.Lost), "accepted write") + " of " + j.Name, Tone: bad})
		add(len(j.Warnings) > 0, news{Text: "No write of " + j.Name + " can be accepted for later", Detail: sentences(j.Warnings...), Tone: warn})
		add(j.SetAside > 0 && !j.Unknown, news{Text: plural(j.SetAside, "write") + " of " + j.Name + " set aside, to retry or drop", Tone: warn})
		n := backlogNews(j)
		if !j.Unknown {
			n.Detail = cmp.Or(j.HeldUp, n.Detail)
		}
		add(n.Tone == warn && j.Waiting+j.SetAside > 0, news{Text: "Writes of " + j.Name + ": " + n.Text, Detail: n.Detail, Tone: warn})
	}
	for _, r := range status.Rooms {
		waiting := fmt.Sprint(r.Waiting, " waiting")
		add(r.Stopped, news{Text: "An operator has stopped the line of room " + r.Name, Effect: waiting, Tone: warn})
		add(r.Paused, news{Text: "The line of room " + r.Name + " stands still while a breaker is open", Effect: waiting, Tone: warn})
		// A line that moves is no trouble: that is what the room is for.
		add(r.Waiting > 0 && !r.Stopped && !r.Paused, news{Text: "Room " + r.Name + " has a line", Effect: waiting, Tone: note})
	}
	add(blocks > 0, news{Text: plural(blocks, "client") + " blocked by an operator", Tone: warn})
	add(len(status.Controls) > 0, news{Text: plural(len(status.Controls), "operator’s control") + " in force", Tone: warn})
	for _, f := range status.Filters {
		add(!f.Complete, news{Text: "Filter " + f.Name + " is incomplete", Tone: note})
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
