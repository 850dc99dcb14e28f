package gateway

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/identify"
	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/pattern"
	"github.com/snowshed/snowshed/responsecache"
)

func (b builder) cache(rt, old *route) (*httpcache.Route, error) {
	cfg, top := rt.Cache, &b.policy.cfg
	if cfg == nil {
		return nil, nil
	}
	rt.run.Public, rt.run.PerCaller = cfg.Public, cfg.Per != ""
	rt.run.PerIdentity = cfg.Per == "identity" && top.Identity != nil
	if rt.run.PerCaller && len(cfg.Tags) == 0 {
		rt.run.OwnPages = true
		b.policy.run.Engine.OwnPages.Store(true)
	}
	if reflect.DeepEqual(cfg, old.Cache) && rt.patience() == old.patience() && rt.Mode == old.Mode &&
		reflect.DeepEqual(top.Credentials, old.policy.cfg.Credentials) && reflect.DeepEqual(top.Identity, old.policy.cfg.Identity) && top.MinimalHeaders == old.policy.cfg.MinimalHeaders {
		return old.run.Cache, nil // for its hot keys: the entries would be found anyway
	}
	policy := httpcache.Policy{
		Lifetime: httpcache.Lifetime{
			TTL: cfg.TTL, Jitter: *cfg.Jitter, NegativeTTL: cfg.NegativeTTL, SlideUpTo: cfg.SlideUpTo,
			StaleWhileRevalidate: cfg.StaleWhileRevalidate, StaleIfError: cfg.StaleIfError,
		},
		Query: cfg.Query, IgnoreQuery: cfg.IgnoreQuery, MaxSize: int64(cfg.MaxSize), AllowNoCache: cfg.AllowNoCache,
		Patience: rt.patience(), Storable: cfg.Storable, Shadow: rt.Mode != Enforce,
		Public: cfg.Public, CredentialHeaders: top.Credentials.Headers, CredentialCookies: top.Credentials.Cookies,
		IgnoreHeaders: cfg.IgnoreHeaders, IgnoreCacheControl: cfg.IgnoreCacheControl,
		Revision: fmt.Sprintf("%q", cfg.Per), TagRevision: fmt.Sprintf("%q", cfg.Tags),
		ShareAnonymous: cfg.ShareAnonymous, CDNCacheControl: cfg.CDNCacheControl, MinimalHeaders: top.MinimalHeaders,
	}
	for _, text := range cfg.Vary {
		if s := client.ParseSelector(text); s.Kind == "cookie" {
			policy.VaryCookies = append(policy.VaryCookies, s.Name)
		} else {
			policy.Vary = append(policy.Vary, s.Name)
		}
	}
	identify.SetOwners(&policy, cfg.Per, top.Identity != nil, b.policy.run.Reader)
	// A tag that names the user could not be put on a stranger's copy.
	if rt.run.PerIdentity && !slices.ContainsFunc(cfg.Tags, namesIdentity) {
		identify.AddSessions(&policy, b.policy.run.Reader)
	}
	return b.policy.gateway.cache.Route(rt.Name, policy)
}

func namesIdentity(tag string) bool {
	t, _ := pattern.ParseTag(tag) // the config's check has parsed it
	return slices.Contains(t.Params(), "identity")
}

// patience is the longest that a call of the route's handler can take, waiting included.
func (rt *route) patience() time.Duration {
	if b := rt.backend(); b != nil {
		return b.enforced.Wait() + rt.Timeout
	}
	return rt.Timeout
}

// HotKeys returns up to n of the URLs that a cached route is asked for most on
// this instance, hottest first.
func (g *Gateway) HotKeys(routeName string, n int) []responsecache.HotKey {
	if rt := g.routeNamed(routeName); rt != nil && rt.run.Cache != nil {
		return rt.run.Cache.HotKeys(n)
	}
	return nil
}

// Unshared is the request header that most often keeps a route's requests from sharing a copy on this instance.
type Unshared struct {
	// Header is a client's text.
	Header string `json:"header"`
	// Bypasses says that requests with it get no copy. Otherwise each value gets its own.
	Bypasses bool `json:"bypasses"`
	// Requests is a lower bound on the recent ones that it kept from a copy.
	Requests int `json:"requests"`
	// Advice says what to set.
	Advice string `json:"advice"`
}

func (rt *route) unshared() *Unshared {
	if rt.run.Cache == nil {
		return nil
	}
	top := rt.run.Cache.TopSplit()
	u := &Unshared{Header: top.Header, Bypasses: top.Bypasses, Requests: top.Requests}
	switch {
	case top.Requests == 0:
		return nil
	case top.Header == "Cookie" && len(rt.policy.cfg.Credentials.Cookies) == 0:
		u.Advice = "Every cookie counts as a credential. List the session cookie in credentials.cookies."
	case top.Bypasses:
		u.Advice = "Set cache.per: credentials if each user has a page of their own, or cache.public if all have the same."
		if !isAlwaysCredential(top.Header) {
			u.Advice += " If the header is no credential, list it in cache.ignore_headers."
		}
	default:
		u.Advice = "If the response does not depend on it, list it in cache.ignore_headers."
	}
	return u
}
