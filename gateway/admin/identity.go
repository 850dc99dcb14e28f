package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/internal/identify"
	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/yamlconfig"
)

var identities = counter("identities_total", "Requests with credentials, by how their user was found, or why not.", "result")

// lookups is a gateway.IdentityStatus over some seconds.
type lookups struct {
	Asked      float32 `json:"asked,omitempty"`
	Remembered float32 `json:"remembered,omitempty"`
	Stale      float32 `json:"stale,omitempty"`
	Refused    float32 `json:"refused,omitempty"`
	Failed     float32 `json:"failed,omitempty"`
}

func (l lookups) plus(more lookups) lookups {
	return lookups{l.Asked + more.Asked, l.Remembered + more.Remembered, l.Stale + more.Stale, l.Refused + more.Refused, l.Failed + more.Failed}
}

func (l lookups) unanswered() float32 { return l.Stale + l.Failed }

// judged leaves out refusals, since a malformed token may never reach the database.
func (l lookups) judged() float32 { return l.Asked + l.unanswered() }

func (s scrape) identities(now *gateway.IdentityStatus) {
	if now == nil {
		return
	}
	for result, n := range map[string]uint64{"asked": now.Asked, "remembered": now.Remembered, "stale": now.Stale, "refused": now.Refused, "failed": now.Failed} {
		s.value(identities, float64(n), result)
	}
}

func sampleLookups(now, before *gateway.IdentityStatus, over interval) lookups {
	if now == nil || before == nil {
		return lookups{}
	}
	return lookups{
		over.rate(now.Asked, before.Asked), over.rate(now.Remembered, before.Remembered), over.rate(now.Stale, before.Stale),
		over.rate(now.Refused, before.Refused), over.rate(now.Failed, before.Failed),
	}
}

func sumLookups(samples []*sample) (total lookups) {
	for _, s := range samples {
		total = total.plus(s.lookups)
	}
	return total
}

// lookupsFail judges by the latest seconds that had a lookup, and else keeps its last verdict. Lookups may
// have no backend, and while copies answer every request they are the only sign that the database is down.
func lookupsFail(now lookups, earlier []*sample) bool {
	if now.judged() == 0 {
		return len(earlier) > 0 && earlier[len(earlier)-1].lookupsFail
	}
	latest := now.plus(sumLookups(lastOf(earlier, recentLength-1)))
	return now.unanswered() > 0 && now.Asked == 0 || latest.unanswered() > 1 && latest.unanswered() >= flakyShare*latest.judged()
}

func (s summary) identityNews() []news {
	if s.LookupsFail == 0 {
		return nil
	}
	if s.Lookups.unanswered() == 0 {
		return []news{{Text: "Identity lookups failed when last tried" + s.on(s.LookupsFail)}}
	}
	return []news{{
		Text: "Identity lookups are failing" + s.on(s.LookupsFail), Tone: warn,
		Detail: fmt.Sprintf("Last %d s: %.0f stale, %.0f not identified.", hitSeconds, s.Lookups.Stale, s.Lookups.Failed),
	}}
}

// remembers reports whether this instance holds an answer about a user, or a copy of theirs.
func (h *Handler) remembers(id string) bool {
	return h.gateway.Internal().Cache.Copies(httpcache.Change{Tags: []string{identify.UserTag(id)}}) > 0
}

func (h *Handler) knowsUser(ctx context.Context, id string) bool {
	members, _ := h.fleet.members(ctx, h.summary())
	_, listed := sum(members).Clients["identity:"+id]
	return listed || h.remembers(id)
}

type forgetRequest struct {
	Identity string `json:"identity"`
}

// forget is sent even if nothing is held here, since Redis and the other instances may hold more.
func (h *Handler) forget(r *http.Request) (applied, error) {
	asked, err := decode[forgetRequest](r)
	if err != nil {
		return applied{}, err
	}
	if asked.Identity == "" {
		return applied{}, errors.New("identity: is missing; give the user's id")
	}
	var caveat string
	if !h.remembers(asked.Identity) {
		caveat = fmt.Sprintf("This instance held nothing of the user %q.", yamlconfig.Clip(asked.Identity))
	}
	result, err := reach(h.gateway.Forget(r.Context(), asked.Identity))
	return result.but(caveat), err
}
