package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"reflect"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/internal/pattern"
	"github.com/snowshed/snowshed/responsecache"
)

func (b builder) cache(rt, old *route) (*responsecache.Route, error) {
	cfg, credentials := rt.Cache, b.policy.cfg.Credentials
	if cfg == nil {
		return nil, nil
	}
	if reflect.DeepEqual(cfg, old.Cache) && rt.patience() == old.patience() && reflect.DeepEqual(credentials, old.policy.cfg.Credentials) {
		return old.cache, nil // for its hot keys: the entries would be found anyway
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
		Revision:   fmt.Sprintf("%q %q", cfg.Per, cfg.Tags),
	}
	if cfg.Per != "" {
		policy.Per = client.ParseSelector(cfg.Per).Owner
	}
	return b.policy.gateway.cache.Route(rt.Name, policy)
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
		names[i] = tag.Expand(q.client.Param)
	}
	return names
}

// Tags implements responsecache.Origin.
func (q *request) Tags() []string { return q.expand(q.route.tags) }

// Storable implements responsecache.Gate.
func (q *request) Storable(status int, h http.Header, body []byte) bool {
	return !q.doubtful && q.route.storable(status, h, body)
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
