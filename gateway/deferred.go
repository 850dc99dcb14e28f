package gateway

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/deferred"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/internal/journal"
	"github.com/snowshed/snowshed/internal/pattern"
)

// firstReplayAfter keeps a write that has just failed from being tried again at once.
const firstReplayAfter = 250 * time.Millisecond

var errNoRedis = errors.New("defer: keeps writes in Redis until they are applied, and there is no Redis; add a redis section")

// sendOrDefer reports whether the client got the write's own answer or a receipt, and not a refusal.
func (w *write) sendOrDefer() (accepted bool) {
	rt, r, stage := w.route, w.client.HTTP, w.gateway.writes.stage.Load()
	if rt.Defer == nil || stage == nil {
		return w.answer(nil)
	}
	entry := w.entry()
	w.deferrable = entry.Capture(r, w.content) && w.gateway.findServer(r)

	switch {
	case entry.Order != "" && stage.HasBacklog(entry.Order):
		if accepted = w.store(stage, entry, ReasonBacklog, 0); !accepted {
			w.respond(admit.Reason(ReasonBacklog), false)
		}
		return accepted
	case deferred.PrefersAsync(r) && rt.hasSpareRoom(stage) && w.Screen(w.request) == nil && w.store(stage, entry, "", 0):
		return true
	}

	accepted = w.answer(func(err error) bool {
		reason := reasonOf(err)
		if reason == ReasonError || reason == ReasonTimeout {
			stage.Observe(rt.Name, false)
		}
		return !errors.Is(err, errAbsent) && !errors.Is(err, context.Canceled) && w.store(stage, entry, reason, max(rt.unsettled(reason), firstReplayAfter))
	})
	if w.event.Outcome == OutcomeServed && w.event.Status < http.StatusBadRequest {
		stage.Observe(rt.Name, true)
	}
	return accepted
}

// hasSpareRoom keeps half of the journal for an outage. Writes that only prefer
// to wait could fill it at any time, and for good if their replay is refused.
func (rt *route) hasSpareRoom(stage *deferred.Stage) bool {
	b := stage.Backlog(rt.Name)
	return 2*(b.Waiting+b.SetAside) < rt.Defer.Max
}

func (w *write) entry() *deferred.Write {
	cfg, who := w.route.Defer, client.IdentityOf(w.client.HTTP.Context())
	entry := &deferred.Write{
		Route: w.route.Name, Order: w.orderKey(), Caller: w.client.Caller(), MaxAnswer: int(cfg.MaxBody),
		Identity: message.Fields{}.Add(who.ID, who.Plan, strconv.Itoa(int(who.Priority))),
		Terms:    journal.Terms{Max: cfg.Max, KeepFor: cfg.KeepFor, Durability: journal.Durability{Replicas: cfg.WaitReplicas, AOF: cfg.WaitAOF}},
	}
	if w.key != "" {
		entry.Same = string(message.Fields{}.Add(w.scope, w.key, w.fingerprint))
	}
	return entry
}

// store answers 202 and reports true, or else writes nothing. The reason is empty if the client asked for it.
func (w *write) store(stage *deferred.Stage, entry *deferred.Write, reason Reason, delay time.Duration) bool {
	if !w.deferrable || w.clientLeft() && !w.detached {
		return false
	}
	token, err := stage.Store(entry, delay)
	if err != nil {
		return false
	}
	if reason != "" {
		w.w.Header().Set(respond.DegradedHeader, string(reason))
	}
	if deferred.PrefersAsync(w.client.HTTP) {
		w.w.Header().Add("Preference-Applied", "respond-async")
	}
	deferred.Accept(w.w, w.route.policy.cfg.ReceiptPath+token)
	w.noteResponse(respond.Answer{Outcome: string(OutcomeDeferred), Status: http.StatusAccepted}, reason)
	return true
}

// unsettled is how long a call that ended for this reason may yet commit.
func (rt *route) unsettled(reason Reason) time.Duration {
	if reason != ReasonTimeout {
		return 0
	}
	return min(max(rt.Timeout, time.Second), minLateCommit)
}

// orderKey does not name the route. So all routes under /carts/:id share the
// order of one cart, and a route that is renamed keeps its order.
func (w *write) orderKey() string {
	by, m := client.ParseSelector(w.route.Defer.OrderBy), &w.route.match
	switch by.Kind {
	case "none":
		return ""
	case "param":
		return string(message.Fields{}.Add(shapeUpTo(m, slices.Index(m.Params, by.Name)+1), w.client.Param(by.Name)))
	case "path":
		key := message.Fields{}.Add(shapeUpTo(m, len(m.Params)))
		for _, name := range m.Params {
			key = key.Add(w.client.Param(name))
		}
		return string(key)
	}
	return string(message.Fields{}.Add(w.route.Backend, w.route.Defer.OrderBy, w.client.Key(by)))
}

// shapeUpTo is a template as far as its nth parameter, without their names. For 0 it is the whole.
func shapeUpTo(m *pattern.Match, n int) string {
	segments := strings.Split(m.Path, "/")
	for i, segment := range segments {
		if at := strings.IndexAny(segment, ":*"); at >= 0 {
			if segments[i], n = segment[:at+1], n-1; n == 0 {
				return strings.Join(segments[:i+1], "/")
			}
		}
	}
	return strings.Join(segments, "/")
}
