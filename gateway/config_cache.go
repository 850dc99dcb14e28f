package gateway

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/resolve"
	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/internal/pattern"
	"github.com/snowshed/snowshed/internal/yamlconfig"
)

// Cache says what is stored for a route, and for how long.
type Cache struct {
	// TTL applies to responses that state no freshness. Default: they are not reused.
	TTL time.Duration `yaml:"ttl" zero:"ok"`
	// Jitter is the largest share by which TTL is lengthened. Default 0.1.
	Jitter *float64 `yaml:"jitter" zero:"ok"`
	// NegativeTTL is TTL for 404 and 410. Default: they are not reused.
	NegativeTTL time.Duration `yaml:"negative_ttl" zero:"ok"`
	// StaleWhileRevalidate is how long past its freshness a copy is served during a refresh.
	StaleWhileRevalidate time.Duration `yaml:"stale_while_revalidate" zero:"ok"`
	// StaleIfError is how long past its freshness a copy stands in for the backend.
	StaleIfError time.Duration `yaml:"stale_if_error" zero:"ok"`
	// SlideUpTo lets each hit renew TTL until the copy is this old. Default: off.
	SlideUpTo time.Duration `yaml:"slide_up_to" zero:"ok"`
	// Query lists the only query parameters in the key; a final "*" matches any ending.
	Query []string `yaml:"query"`
	// IgnoreQuery lists query parameters left out of the key, written as in Query.
	IgnoreQuery []string `yaml:"ignore_query"`
	// Per keeps a copy for each user, told apart by credentials, identity, header:NAME
	// or cookie:NAME. Requests with credentials then no longer bypass the cache.
	Per string `yaml:"per"`
	// IgnoreCacheControl keeps each user's copy for TTL despite no-store and the like, and leaves Set-Cookie out of it. It needs Per.
	IgnoreCacheControl bool `yaml:"ignore_cache_control"`
	// Public shares copies among all users, even those with credentials.
	Public bool `yaml:"public"`
	// Tags name what a response was made from, such as "product:{id}". They can
	// also hold {identity} and {query:NAME}.
	Tags []string `yaml:"tags"`
	// MaxSize is the largest body stored. Default 1MiB.
	MaxSize ByteSize `yaml:"max_size"`
	// AllowNoCache lets a client's no-cache and max-age reach the backend.
	AllowNoCache bool `yaml:"allow_no_cache"`
	// Vary adds values to the key, each header:NAME or cookie:NAME. Unlike Per,
	// it leaves the bypass for credentials in force.
	Vary []string `yaml:"vary"`
	// IgnoreHeaders lists request headers that do not change the response. With a
	// ttl and without public, each value of an unknown header gets its own copy.
	IgnoreHeaders []string `yaml:"ignore_headers"`
	// ShareAnonymous lets requests with no credentials share one copy on a route with Per.
	ShareAnonymous bool `yaml:"share_anonymous"`
	// CDNCacheControl obeys that response header though the route has a TTL. Without one it is always obeyed.
	CDNCacheControl bool `yaml:"cdn_cache_control"`

	// Storable can keep a response out of the cache, such as an empty list that a
	// handler sends when its database fails. It must not change its arguments.
	Storable func(status int, h http.Header, body []byte) bool `yaml:"-"`
}

func (r *resolver) cache(at resolve.Field, c Cache, t resolve.Template) Cache {
	if t.Excludes(http.MethodGet, http.MethodHead, httpx.MethodQuery) {
		r.Fail(at, "only reads are stored, and this route is for %s; a write takes invalidates instead, and a POST that only reads takes read_only: true", t.Method)
	}
	c = r.lifetimes(at, c)
	c.Query = resolve.Each(at.Key("query"), c.Query, r.QueryName)
	c.IgnoreQuery = resolve.Each(at.Key("ignore_query"), c.IgnoreQuery, r.QueryName)
	if len(c.Query) > 0 && len(c.IgnoreQuery) > 0 {
		r.Fail(at.Key("ignore_query"), "contradicts query, which already ignores whatever it does not list; keep one")
	} else if c.Query != nil && len(c.Query) == 0 && len(c.IgnoreQuery) == 0 {
		c.Query, c.IgnoreQuery = nil, []string{"*"} // listing no parameter leaves all of them out
	}
	c.Per = strings.TrimSpace(c.Per)
	if c.Per != "" {
		c.Per = r.Selector(at.Key("per"), c.Per, t, "credentials", "identity", "header:NAME", "cookie:NAME")
		if c.Public {
			r.Fail(at.Key("public"), "contradicts per: a copy is either shared by all users or kept for each; keep one")
		}
	}
	if c.IgnoreCacheControl && (c.Per == "" || c.TTL == 0) && !r.Unread(at.Key("per")) && !r.Unread(at.Key("ttl")) {
		r.Fail(at.Key("ignore_cache_control"), "needs per, so that no user gets another's page, and a ttl")
	}
	if c.ShareAnonymous && c.Per == "" && !r.Unread(at.Key("per")) {
		r.Fail(at.Key("share_anonymous"), "needs per; without it, anonymous visitors already share one copy")
	}
	c.Vary = resolve.Each(at.Key("vary"), c.Vary, func(at resolve.Field, text string) string { return r.vary(at, text, t) })
	c.IgnoreHeaders = resolve.Each(at.Key("ignore_headers"), c.IgnoreHeaders, r.ignoredHeader)
	c.Tags = r.Tags(at.Key("tags"), c.Tags, t)
	for i, tag := range c.Tags {
		r.tagFitsKey(at.Key("tags").Index(i), tag, c, t)
	}
	c.MaxSize = resolve.Amount(&r.Checker, at.Key("max_size"), c.MaxSize, httpcache.DefaultMaxSize)
	if c.MaxSize > httpcache.LargestMaxSize {
		r.Fail(at.Key("max_size"), "cannot be above 64MiB")
	}
	return c
}

// vary takes a bare name for a header's, as the Vary header does.
func (r *resolver) vary(at resolve.Field, text string, t resolve.Template) string {
	if strings.EqualFold(strings.TrimSpace(text), "identity") {
		r.Fail(at, "to keep a copy for each identity, write per: identity")
		return text
	}
	if !strings.Contains(text, ":") {
		text = "header:" + text
	}
	return r.Selector(at, text, t, "header:NAME", "cookie:NAME")
}

// tagFitsKey refuses a tag that would differ among the requests that share a copy.
func (r *resolver) tagFitsKey(at resolve.Field, text string, c Cache, t resolve.Template) {
	tag, _ := pattern.ParseTag(text) // a mistake has been reported
	for _, name := range tag.Params() {
		switch parameter, isQuery := strings.CutPrefix(name, "query:"); {
		case !t.TagSelector(name):
		case !isQuery && c.Per != "identity":
			r.Fail(at, "{identity} needs per: identity, or users would share a copy that has only one user's tag")
		case isQuery && !pattern.KeepsParameter(c.Query, c.IgnoreQuery, parameter):
			r.Fail(at, "the query parameter %q is left out of the key, so it cannot tag a copy; see query and ignore_query", yamlconfig.Clip(parameter))
		}
	}
}

func isAlwaysCredential(header string) bool {
	return header == "Authorization" || header == "X-Api-Key" || header == "Cookie"
}

func (r *resolver) ignoredHeader(at resolve.Field, name string) string {
	if name = r.HeaderName(at, name); isAlwaysCredential(name) {
		r.Fail(at, "%s is a credential; if all users get the same page, set public: true instead", name)
	}
	return name
}

func (r *resolver) lifetimes(at resolve.Field, c Cache) Cache {
	c.TTL = r.Duration(at.Key("ttl"), c.TTL, 0)
	c.Jitter = new(*cmp.Or(c.Jitter, new(0.1)))
	if valid := *c.Jitter >= 0 && *c.Jitter <= 1; !valid {
		r.Fail(at.Key("jitter"), "is a share of ttl from 0 to 1, such as 0.1")
	}
	c.NegativeTTL = r.Duration(at.Key("negative_ttl"), c.NegativeTTL, 0)
	c.StaleWhileRevalidate = r.Duration(at.Key("stale_while_revalidate"), c.StaleWhileRevalidate, 0)
	c.StaleIfError = r.Duration(at.Key("stale_if_error"), c.StaleIfError, 0)
	c.SlideUpTo = r.Duration(at.Key("slide_up_to"), c.SlideUpTo, 0)
	if c.SlideUpTo > 0 && (c.SlideUpTo <= c.TTL || c.TTL == 0) && !r.Unread(at.Key("ttl")) {
		r.Fail(at.Key("slide_up_to"), "needs a ttl to renew, and must be longer than it")
	}
	return c
}
