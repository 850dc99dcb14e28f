package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/internal/pattern"
	"github.com/snowshed/snowshed/responsecache"
)

func (b builder) cache(rt, old *route) (*responsecache.Route, error) {
	cfg, credentials := rt.Cache, b.policy.cfg.Credentials
	if cfg == nil {
		return nil, nil
	}
	if reflect.DeepEqual(cfg, old.Cache) && rt.patience() == old.patience() && reflect.DeepEqual(credentials, old.policy.cfg.Credentials) &&
		rt.Match == old.Match && reflect.DeepEqual(rt.Exists, old.Exists) && rt.informs() == old.informs() {
		return old.cache, nil // for its hot keys: the entries would be found anyway
	}
	g := b.policy.gateway
	if warning := cfg.warning(credentials); warning != "" {
		b.later(func() { g.log.Warn(warning, "route", rt.Name) })
	}
	policy := responsecache.Policy{
		Lifetime: responsecache.Lifetime{
			TTL: cfg.TTL, Jitter: *cfg.Jitter, NegativeTTL: cfg.NegativeTTL, SlideUpTo: cfg.SlideUpTo,
			StaleWhileRevalidate: cfg.StaleWhileRevalidate, StaleIfError: cfg.StaleIfError,
		},
		Query: cfg.Query, IgnoreQuery: cfg.IgnoreQuery, MaxSize: int64(cfg.MaxSize), AllowNoCache: cfg.AllowNoCache,
		Patience: rt.patience(),
		Public:   cfg.Public, CredentialHeaders: credentials.Headers, CredentialCookies: credentials.Cookies,
		Identified: func(r *http.Request) bool { return client.IdentityOf(r.Context()).ID != "" },
		Revision:   fmt.Sprintf("%q", cfg.Per), TagRevision: fmt.Sprintf("%q", cfg.Tags),
		ShareAnonymous: cfg.ShareAnonymous, CDNCacheControl: cfg.CDNCacheControl, MinimalHeaders: !rt.informs(),
		IsWarmUp:     func(r *http.Request) bool { return g.recordOf(r).warming },
		NotFoundTags: notFoundTags(rt.Exists, rt.match),
	}
	for _, text := range cfg.Vary {
		if s := client.ParseSelector(text); s.Kind == "cookie" {
			policy.VaryCookies = append(policy.VaryCookies, s.Name)
		} else {
			policy.Vary = append(policy.Vary, s.Name)
		}
	}
	if cfg.Per != "" {
		per, identified := client.ParseSelector(cfg.Per), policy.Identified
		policy.Per = per.Owner
		policy.Identified = func(r *http.Request) bool { return identified(r) || mentions(r, per) }
	}
	return g.cache.Route(rt.Name, policy)
}

// mentions reports whether r has the header or cookie in any form. One that is
// sent twice or is malformed names no owner, but its request is not anonymous.
func mentions(r *http.Request, s client.Selector) bool {
	if s.Kind == "cookie" {
		return slices.ContainsFunc(r.Header["Cookie"], func(line string) bool { return strings.Contains(line, s.Name) })
	}
	return s.Kind == "header" && len(r.Header[s.Name]) > 0
}

func (rt *route) parseTags() error {
	for to, texts := range map[*[]pattern.Tag][]string{
		&rt.tags:        cmp.Or(rt.Cache, &Cache{}).Tags,
		&rt.invalidates: rt.Invalidates,
		&rt.expires:     rt.Expires,
	} {
		for _, text := range texts {
			tag, err := pattern.ParseTag(text)
			if err != nil {
				return err
			}
			*to = append(*to, tag)
		}
	}
	return nil
}

func (q *request) expand(tags []pattern.Tag) []string {
	names := make([]string, len(tags))
	for i, tag := range tags {
		names[i] = tag.Expand(q.tagValue)
	}
	return names
}

// tagValue is what a name between a tag's braces stands for.
func (q *request) tagValue(name string) string {
	if slices.Contains(q.route.match.Params, name) {
		return q.client.Param(name)
	}
	return client.ParseSelector(name).Value(q.client.HTTP)
}

// Tags implements responsecache.Origin.
func (q *request) Tags() []string { return q.expand(q.route.tags) }

// Caller implements responsecache.Gate.
func (q *request) Caller() string { return q.client.Caller() }

// Storable implements responsecache.Gate.
func (q *request) Storable(status int, h http.Header, body []byte) bool {
	return !q.doubtful.Load() && q.route.storable(status, h, body)
}

func (rt *route) storable(status int, h http.Header, body []byte) bool {
	return rt.Cache.Storable == nil || rt.Cache.Storable(status, h, body)
}

// Detach implements responsecache.Origin. Only the proxy's handler can run
// after its request: frameworks reuse what they hand to theirs.
func (q *request) Detach() responsecache.Origin {
	if _, ok := q.handler.(*proxied); !ok {
		return nil
	}
	return refresher{q}
}

// refresher refreshes a copy for a request that may have ended, and so reads
// only those of its fields that never change.
type refresher struct{ *request }

func (f refresher) Fetch(ctx context.Context, w http.ResponseWriter, r *http.Request, attempt responsecache.Attempt) error {
	q := f.gateway.newRequest(f.route, w, r, f.handler)
	q.client.Path, q.background = f.client.Path, true
	return q.Fetch(ctx, w, r, attempt)
}

func (f refresher) Storable(status int, h http.Header, body []byte) bool {
	return f.route.storable(status, h, body)
}

// HotKeys returns up to n of the URLs that a cached route is asked for most on
// this instance, hottest first.
func (g *Gateway) HotKeys(routeName string, n int) []responsecache.HotKey {
	if rt := g.routeNamed(routeName); rt != nil && rt.cache != nil {
		return rt.cache.HotKeys(n)
	}
	return nil
}
