package chain

import (
	"context"
	"net/http"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/identify"
	"github.com/snowshed/snowshed/internal/httpcache"
)

// identify gives the rest of the chain, and the handler, a request that says who its caller is.
func (q *run) identify() {
	rt, r := q.route, q.client.HTTP
	switch {
	case rt.Policy.Identity == nil, q.origin != Client && q.origin != WarmUp:
		return
	case (rt.Mode == Off || q.predicted()) && !rt.outdates(q.meaning()): // its tags may name the caller, and other routes may be enforced
		return
	case q.outer != nil && q.outer.part == wholeChain && q.outer.route.Mode != Off:
		return
	}
	// What the application has said stands. What was vouched for is of the request whose handler has made this one.
	inherited := client.VouchedIn(r.Context()) != nil
	if !inherited && client.IdentityKey(r.Context()) != "" {
		return
	}
	if who := rt.Policy.Identity.Identify(q.identifyRequest()); who != nil || inherited {
		q.ctx.Context = client.WithVouched(r.Context(), who)
		q.client.HTTP = r.WithContext(q.ctx.Context)
	}
	q.refused = rt.PerIdentity && q.isStranger() && rt.Policy.Identity.Refuses(q.identifyRequest())
}

func (q *run) identifyRequest() identify.Request {
	return identify.Request{Context: &q.ctx, From: &q.client, Writes: !q.reads(), Backend: q}
}

// isStranger reports whether the gateway identifies callers, and could not identify this one.
func (q *run) isStranger() bool {
	return q.route.Policy.Identity != nil && client.IdentityKey(q.client.HTTP.Context()) == ""
}

// mayBeUsers reports whether a response that is about to become the guests' public
// copy, or an unknown session's, may have been made for a user whom the source knows.
func (q *run) mayBeUsers() bool {
	if q.route.PerIdentity {
		return q.isStranger() && !q.refused
	}
	return q.route.Public && q.fill.Buffered() && q.isStranger() && !q.route.Policy.Identity.IsGuest(q.identifyRequest())
}

// callerTags end a copy that is kept for one caller when the gateway forgets that caller.
func (q *run) callerTags() (tags []string) {
	r := q.client.HTTP
	if session := q.route.Policy.Reader.Session(r); session != "" {
		tags = append(tags, identify.SessionTag(session))
	}
	if id := client.IdentityOf(r.Context()).ID; id != "" {
		tags = append(tags, identify.UserTag(id))
	}
	if q.route.OwnPages {
		tags = append(tags, q.engine.writerTags(r)...)
	}
	return tags
}

// endsSession reports whether the handler's status, or 0 for none, shows that the request's credentials
// are no longer good. Invented ones do not count, so that they cost Redis nothing.
func (q *run) endsSession(status int) bool {
	if !q.route.Logout && status != http.StatusUnauthorized {
		return false
	}
	known := client.VouchedIn(q.client.HTTP.Context()) != nil || q.hasCopy() && q.route.PerCaller
	return known || q.route.Logout && status/100 != 4
}

// forgetSession makes the fleet forget the request's credentials, if they have ended.
func (q *run) forgetSession(status int) {
	if !q.endsSession(status) {
		return
	}
	reader, r := q.route.Policy.Reader, q.client.HTTP
	session := reader.Session(r)
	if session == "" {
		return
	}
	change := httpcache.Change{Tags: []string{identify.SessionTag(session)}}
	if q.route.Logout {
		for _, shorter := range reader.Shorter(r) {
			change.Tags = append(change.Tags, identify.SessionTag(shorter))
		}
		if who := client.VouchedIn(r.Context()); who != nil { // it may have ended more, such as a cookie's earlier values
			change.StaleTags = []string{identify.UserTag(who.ID)}
		}
	}
	q.engine.Cache.Invalidate(&q.ctx, change)
}

// stillKnows reports whether the source, asked now, takes a replay's credentials for those of id.
func (e *Engine) stillKnows(ctx context.Context, r *http.Request, id string) bool {
	p := e.Policy.Load()
	if p.Identity == nil || id == "" {
		return false
	}
	q := &run{engine: e, route: &Route{Policy: p, Mode: p.Mode}, client: client.Request{HTTP: r, Proxies: p.Proxies}}
	who := p.Identity.Identify(identify.Request{Context: ctx, From: &q.client, Anew: true, Backend: q})
	return who != nil && who.ID == id
}
