package responsecache

import (
	"net/http"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache"
)

// Lifetime says how long copies are used.
type Lifetime struct {
	// TTL is the freshness of what states none of its own. Default: none.
	TTL time.Duration
	// Jitter is the largest share by which TTL and NegativeTTL are lengthened. Default 0.
	Jitter float64
	// NegativeTTL is the freshness of "not found", which has no stale windows. Default: none.
	NegativeTTL time.Duration
	// StaleWhileRevalidate is how long past its freshness a copy is served during a refresh. Default 0.
	StaleWhileRevalidate time.Duration
	// StaleIfError is how long past its freshness a copy stands in for the source. Default 0.
	StaleIfError time.Duration
	// SlideUpTo lets each hit renew TTL until the copy is this old. Default: off.
	SlideUpTo time.Duration
}

// Policy says which of a route's responses are stored, under which key, and for how long.
type Policy struct {
	Lifetime
	// Query lists the only query parameters in the key, and IgnoreQuery those
	// left out of it. A final "*" matches any ending. Default: the whole query counts.
	Query, IgnoreQuery []string
	// MaxSize is the largest body stored, up to 64 MiB. Default 1 MiB.
	MaxSize int64
	// AllowNoCache lets a request's no-cache, max-age, min-fresh and max-stale take effect.
	AllowNoCache bool
	// Patience bounds the wait for another request's rebuild. Default 10s.
	Patience time.Duration

	// Per keeps a copy for each value that it returns; "" bypasses the cache.
	Per func(*http.Request) string
	// Public shares copies among all users. With neither this nor Per, a
	// request with credentials bypasses the cache.
	Public bool
	// CredentialHeaders are credentials, beside Authorization, a TLS client
	// certificate and any header whose name says that it is one, such as X-Auth-Token.
	CredentialHeaders []string
	// CredentialCookies are the cookies that are credentials. Default: all are.
	CredentialCookies []string
	// Identified reports credentials that the headers do not show. Default: there are none.
	Identified func(*http.Request) bool

	// Revision is part of every key. Change it when Per changes its meaning,
	// so that older copies are not found.
	Revision string

	// Vary names request headers, and VaryCookies cookies, whose values are
	// added to the key. Unlike Per, they leave the bypass for credentials in force.
	Vary, VaryCookies []string
	// IgnoreHeaders names request headers that do not change the response. With
	// a TTL and without Public, a copy is kept for each value of any other header,
	// but for those that browsers, HTTP clients, proxies and tracing add.
	IgnoreHeaders []string
	// ShareAnonymous lets requests for which Per returns "" share one copy, if
	// they have no credentials. Whatever Per reads must count as a credential.
	ShareAnonymous bool
	// CDNCacheControl obeys that header (RFC 9213) though there is a TTL.
	// Without a TTL it is always obeyed.
	CDNCacheControl bool
	// MinimalHeaders leaves out Cache-Status, and Age where no cache downstream could use it.
	MinimalHeaders bool
}

// A Route caches the responses of one handler, as an RFC 9111 shared cache.
// It is safe for concurrent use.
type Route struct{ inner *httpcache.Route }

// Route is cheap and needs no release. Routes of one name share their copies,
// here and across the fleet, as long as their policies make the same keys.
func (c *Cache) Route(name string, p Policy) (*Route, error) {
	inner, err := c.inner().Route(name, httpcache.Policy{
		Lifetime: httpcache.Lifetime(p.Lifetime), Query: p.Query, IgnoreQuery: p.IgnoreQuery, MaxSize: p.MaxSize,
		AllowNoCache: p.AllowNoCache, Patience: p.Patience, Per: p.Per, Public: p.Public, ShareAnonymous: p.ShareAnonymous,
		CredentialHeaders: p.CredentialHeaders, CredentialCookies: p.CredentialCookies, Identified: p.Identified,
		Vary: p.Vary, VaryCookies: p.VaryCookies, IgnoreHeaders: p.IgnoreHeaders, Revision: p.Revision,
		CDNCacheControl: p.CDNCacheControl, MinimalHeaders: p.MinimalHeaders,
	})
	if err != nil {
		return nil, err
	}
	return &Route{inner}, nil
}

// HotKeys returns up to n of this process's most requested URLs, hottest first.
func (rt *Route) HotKeys(n int) []HotKey { return rt.inner.HotKeys(n) }
