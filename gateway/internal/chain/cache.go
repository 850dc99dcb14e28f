package chain

import (
	"context"
	"net/http"
	"slices"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/pattern"
)

// usesCache holds for a write too, whose path the cache outdates. That happens
// in every mode, since other instances may be enforcing.
func (q *run) usesCache() bool {
	return q.cache != nil && q.origin != Refresh && (q.route.Mode != Off || !q.reads())
}

// lookUp reports whether a copy in memory answers the request.
func (q *run) lookUp(lookup *httpcache.Lookup) (hit bool) {
	if !q.usesCache() {
		return false
	}
	q.result.CacheAsked = q.reads() && q.route.Mode == Enforce
	*lookup = q.cache.Lookup(&q.ctx, q.w, q.client.HTTP, &q.client, q.query())
	return lookup.Hit()
}

// noteCopy records an answer of the cache's.
func (q *run) noteCopy(a httpcache.Answer) {
	if a.Status != 0 {
		q.result.Status = a.Status
	}
	if a.Source != httpcache.FromHandler {
		q.result.Outcome = copyOutcomes[a.Source]
	}
	if a.Refreshing {
		q.result.Reason = Refreshing
	}
	if a.Lost {
		panic(http.ErrAbortHandler) // so that half a response is not taken for a whole one
	}
}

var copyOutcomes = [...]Outcome{httpcache.FreshCopy: Fresh, httpcache.StaleCopy: Stale, httpcache.NotCached: Rejected}

// join looks for a copy in Redis, or waits for another request that is making one.
// If neither has answered and nothing has failed, this request makes the copy.
func (q *run) join(lookup *httpcache.Lookup) (answered bool, failure error) {
	if !q.usesCache() {
		if len(q.route.Tags) > 0 && q.origin != Refresh {
			httpcache.AddTags(&q.ctx, q.expand(q.route.Tags)...) // for an outer mount's copy
		}
		return false, nil
	}
	miss := httpcache.Miss{Tags: q.expand(q.route.Tags), NotFoundTags: q.notFoundTags(), WarmUp: q.origin == WarmUp, Background: q.isProxied()}
	if q.route.PerCaller && lookup.Keyed() {
		miss.StoredTags = q.callerTags()
	}
	if q.route.Mode == Enforce && lookup.Keyed() {
		req := q.admission()
		miss.Refusal, miss.Rank = q.route.Gate.Refusal(req), httpcache.Rank{Priority: int(req.Priority), Caller: req.FairKey}
	}

	var answer httpcache.Answer
	answer, q.fill, failure = lookup.Join(&q.ctx, miss)
	switch {
	case q.fill == nil:
	case failure == nil && q.fill.CanWait() && q.refreshLater():
		answer = q.fill.SendCopy()
	default:
		if q.fill.Needless {
			q.predict(Fresh, "")
		}
		return false, failure
	}
	q.noteCopy(answer)
	return true, nil
}

// refreshLater reports whether a new run in the background has taken over the fill.
func (q *run) refreshLater() bool {
	fill, w, r := q.fill.InBackground()
	e, to, h, refused := q.engine, target{route: q.route, path: q.client.Path}, q.handler, q.refused
	return e.refreshes.try(func(ctx context.Context) {
		defer func() { _ = e.logPanic(recover(), r) }()
		refresh := e.newRun(to, w, r, h)
		refresh.ctx.Context = ctx
		refresh.origin, refresh.fill, refresh.refused = Refresh, fill, refused
		refresh.outer, refresh.errand, refresh.observers = nil, nil, nil
		refresh.walk()
	})
}

// store lets the cache keep the handler's response, and send what it has held back.
func (q *run) store() (failure error) {
	if q.fill == nil {
		return nil
	}
	answer, err := q.fill.Commit(q.suspect.Load() || q.mayBeUsers())
	if err == nil {
		q.noteCopy(answer)
	}
	return err
}

// abandonFill frees those who wait for a run that has ended in a panic.
func (q *run) abandonFill() {
	if q.fill != nil {
		q.fill.Abandon(errCutOff)
	}
}

// interruption is a failure that may be one call's alone, so that those who waited for that call try once more.
type interruption struct{ Reason }

func (i interruption) Unwrap() []error { return []error{i.Reason, httpcache.ErrInterrupted} }

var (
	errTimedOut = interruption{admit.TimedOut}
	errCutOff   = interruption{admit.Failed}
)

func (q *run) expand(tags []pattern.Tag) []string {
	names := make([]string, len(tags))
	for i, tag := range tags {
		names[i] = tag.Expand(q.tagValue)
	}
	return names
}

// tagValue is what a name between a tag's braces stands for.
func (q *run) tagValue(name string) string {
	if slices.Contains(q.route.Match.Params, name) {
		return q.client.Param(name)
	}
	return client.ParseSelector(name).Value(q.client.HTTP)
}
