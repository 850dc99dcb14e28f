package gateway

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"time"

	"github.com/snowshed/snowshed/internal/pattern"
	"github.com/snowshed/snowshed/queue"
	"github.com/snowshed/snowshed/responsecache"
)

// route is a Route made ready to run. A nil stage is off.
type route struct {
	Route
	policy *policy
	match  pattern.Match
	// attached says that it was given in code, and so may have the name of one in the config.
	attached bool

	params     []paramRule
	complaints map[string]refusalPage
	limits     []*limit // in the order in which they are asked
	// anonymousLimits are those of them that can stand before authentication.
	anonymousLimits []*limit
	cache           *responsecache.Route
	exists          *filter
	creates         *filter
	backend         *backend
	slots           *queue.Queue
	proxyTo         *url.URL

	tags, invalidates, expires []pattern.Tag
}

type paramRule struct {
	name  string
	whole *regexp.Regexp
	// complaint is the message of its 400.
	complaint string
}

func (b builder) route(cfg Route, old *route) (rt *route, err error) {
	p := b.policy
	old = cmp.Or(old, &route{})
	rt = &route{Route: cfg, policy: p, backend: p.backends[cfg.Backend], complaints: map[string]refusalPage{}}
	if rt.match, err = pattern.ParseMatch(cfg.Match); err != nil {
		return nil, err
	}
	for _, name := range sortedNames(cfg.Params) {
		whole, err := regexp.Compile("^(?:" + cfg.Params[name] + ")$")
		if err != nil {
			return nil, err
		}
		complaint := `The path parameter "` + name + `" is not valid.`
		rt.params = append(rt.params, paramRule{name, whole, complaint})
		rt.complaints[complaint] = newRefusalPage(http.StatusBadRequest, complaint)
	}
	if rt.limits, err = b.limits(cfg); err != nil {
		return nil, err
	}
	rt.anonymousLimits = slices.DeleteFunc(slices.Clone(rt.limits), (*limit).needsIdentity)
	if rt.cache, err = b.cache(rt, old); err != nil {
		return nil, err
	}
	if rt.slots, err = b.line(cfg.Concurrency, p.cfg.Backends[cfg.Backend].Queue, old.slots); err != nil {
		return nil, err
	}
	if cfg.Exists != nil {
		rt.exists = p.filters[cfg.Exists.Filter]
	}
	if cfg.Creates != nil {
		rt.creates = p.filters[cfg.Creates.Filter]
	}
	for name, backend := range p.backends {
		if name == cfg.Backend || cfg.Backend == "" && len(p.backends) == 1 {
			rt.proxyTo = backend.url
		}
	}
	return rt, rt.parseTags()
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
		Identified: func(r *http.Request) bool { return identityOf(r.Context()).ID != "" },
		Revision:   fmt.Sprintf("%q %q", cfg.Per, cfg.Tags),
	}
	if cfg.Per != "" {
		policy.Per = parseSelector(cfg.Per).owner
	}
	return b.policy.gateway.cache.Route(rt.Name, policy)
}

// patience is the longest that a call of the route's handler can take, waiting included.
func (rt *route) patience() time.Duration {
	if rt.backend == nil {
		return rt.Timeout
	}
	return rt.backend.wait + rt.Timeout
}

func (rt *route) catchesAll() bool { return slices.Contains(rt.match.Params, pattern.Wildcard) }

// fallbackFor never reports a write as done, which a route for any method could.
func (rt *route) fallbackFor(method string) *Fallback {
	if rt.Fallback != nil && rt.Fallback.Status < http.StatusMultipleChoices && isWrite(method) {
		return nil
	}
	return rt.Fallback
}

func isWrite(method string) bool {
	return method != http.MethodGet && method != http.MethodHead && method != http.MethodOptions
}
