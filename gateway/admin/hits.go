package admin

import (
	"cmp"
	"maps"
	"slices"

	"github.com/snowshed/snowshed/gateway"
)

// Each route is judged by its own requests, since one that fails every time may be too quiet to move the totals.
const (
	// hitSeconds is how long a request that was turned away stays news.
	hitSeconds = 30
	// A route is in trouble when troubleShare of its latest requests, and at least minHits, are hit in one way.
	troubleShare, minHits = 0.5, 3
	// manyDenied are worth a note at any share: somebody may be guessing passwords.
	manyDenied = 100
)

// A hit is a way in which requests did not get what they asked for.
type hit struct {
	text string
	// tone is that of a route most of whose requests are hit so. It is empty if enforcing would do this, and nobody felt it.
	tone tone
}

var (
	denied = hit{"denied with 401 or 403", warn} // by the application
	hitsBy = map[gateway.Outcome]hit{
		gateway.OutcomeFailed: {"failed", bad}, gateway.OutcomeBusy: {"told “busy”", bad},
		gateway.OutcomeFallback: {"given the fallback", warn}, gateway.OutcomeRejected: {"rejected", warn},
	}
)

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

// hitsOf returns what happened to the requests and, in shadow, what would have, if that is worth telling.
func hitsOf(l labels) []hit {
	var would hit
	felt := hitsBy[l.outcome]
	switch {
	case l.blocked:
		felt = hit{"blocked", warn}
	case l.outcome == gateway.OutcomeLimited && l.reason == gateway.ReasonRoom:
		felt = hit{"refused a place in line, since their address has too many", warn}
	case l.outcome == gateway.OutcomeLimited:
		felt = hit{"refused by the limit " + l.limit, warn}
	case l.outcome == gateway.OutcomeWaiting && l.shadow: // a real line has its own news
		felt = hit{text: "kept waiting"}
	}
	if l.outcome != l.got() {
		if felt.text != "" {
			would.text = "would be " + felt.text
		}
		felt = hitsBy[l.got()]
	}
	if (l.code == unauthorized || l.code == forbidden) && (l.shadow || !l.blocked) {
		felt = denied
	}
	return slices.DeleteFunc([]hit{felt, would}, func(h hit) bool { return h.text == "" })
}

// A routeHit counts one way in which a route's requests were hit.
type routeHit struct {
	hit
	count float32 // in the last hitSeconds
	// latest of the route's outOf latest requests were.
	latest, outOf float32
}

func (h routeHit) isTrouble() bool {
	return h.tone != "" && h.latest >= minHits && h.latest >= troubleShare*h.outOf
}

func (h routeHit) isManyDenied() bool { return h.hit == denied && h.count >= manyDenied }

// hitsIn returns the hits of the last hitSeconds, by route. Like a backend, a
// route is judged by its latest requests, however long they took to come.
func hitsIn(samples []*sample) map[string][]routeHit {
	type key struct {
		route string
		hit
	}
	counts, latest, outOf := map[key]float32{}, map[key]float32{}, map[string]float32{}
	for i, s := range slices.Backward(samples) {
		age := len(samples) - i
		isLatest := func(route string) bool { return age <= recentLength || outOf[route] < minCallsJudged }
		for one, n := range s.requests {
			for _, h := range one.hits {
				if age <= hitSeconds {
					counts[key{one.route, h}] += n
				}
				if isLatest(one.route) {
					latest[key{one.route, h}] += n
				}
			}
		}
		for route, t := range s.routes {
			if isLatest(route) {
				outOf[route] += t.total()
			}
		}
	}
	byRoute := map[string][]routeHit{}
	for _, k := range slices.SortedFunc(maps.Keys(counts), func(a, b key) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a.text, b.text))
	}) {
		byRoute[k.route] = append(byRoute[k.route], routeHit{k.hit, counts[k], latest[k], outOf[k.route]})
	}
	return byRoute
}
