package responsecache

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache/store"
	"github.com/snowshed/snowshed/internal/topclients"
)

// The defaults of Config, Policy and Item, and the limit of Policy.MaxSize.
// They are exported for package gateway.
const (
	DefaultMaxBytes = 64 << 20
	DefaultMaxSize  = 1 << 20
	LargestMaxSize  = store.MaxBody
	DefaultPatience = 10 * time.Second
)

// maxLife keeps sums of durations far from overflow.
const maxLife = 10 * 365 * 24 * time.Hour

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

func (l Lifetime) check() error {
	if min(l.TTL, l.NegativeTTL, l.StaleWhileRevalidate, l.StaleIfError, l.SlideUpTo) < 0 {
		return errors.New("responsecache: a duration in Lifetime is negative")
	}
	if !(l.Jitter >= 0 && l.Jitter <= 1) {
		return errors.New("responsecache: Jitter must lie between 0 and 1")
	}
	return nil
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
	// CredentialHeaders are credentials, beside Authorization and X-Api-Key.
	CredentialHeaders []string
	// CredentialCookies are the cookies that are credentials. Default: all are.
	CredentialCookies []string
	// Identified reports credentials that the headers do not show. Default: there are none.
	Identified func(*http.Request) bool

	// Revision is part of every key. Change it when Per changes its meaning,
	// so that older copies are not found.
	Revision string
	// TagRevision stands for the Origin's tags. Change it with them: older
	// copies then only stand in, inside StaleIfError.
	TagRevision string

	// Vary names request headers, and VaryCookies cookies, whose values are
	// added to the key. Unlike Per, they leave the bypass for credentials in force.
	Vary, VaryCookies []string
	// ShareAnonymous lets requests for which Per returns "" share one copy, if
	// they have no credentials. Whatever Per reads must count as a credential.
	ShareAnonymous bool
	// CDNCacheControl obeys that header (RFC 9213) though there is a TTL.
	// Without a TTL it is always obeyed.
	CDNCacheControl bool
	// MinimalHeaders leaves out Cache-Status, and Age where no cache downstream could use it.
	MinimalHeaders bool
	// NotFoundTags returns further tags for the copy of a 404 or 410. It is for package gateway.
	NotFoundTags func(*http.Request) []string
	// IsWarmUp reports a request that no client sent. Unless it names a scheme
	// or a port, its copy serves them all. It is for package gateway.
	IsWarmUp func(*http.Request) bool
}

// A Route caches the responses of one handler, as an RFC 9111 shared cache.
// It is safe for concurrent use.
type Route struct {
	cache  *Cache
	policy Policy
	keying
	tag    store.Tag
	hot    *topclients.Counter
	varied varyHint
	sites  sharedSites
}

// Route is cheap and needs no release. Routes of one name share their copies,
// here and across the fleet, as long as their policies make the same keys.
func (c *Cache) Route(name string, p Policy) (*Route, error) {
	if err := p.check(); err != nil {
		return nil, err
	}
	switch {
	case p.MaxSize < 0 || p.MaxSize > LargestMaxSize:
		return nil, fmt.Errorf("responsecache: MaxSize must lie between 0 and %d", LargestMaxSize)
	case p.Patience < 0:
		return nil, errors.New("responsecache: Patience is negative")
	case p.Public && p.Per != nil:
		return nil, errors.New("responsecache: Public and Per contradict each other")
	case p.ShareAnonymous && p.Per == nil:
		return nil, errors.New("responsecache: ShareAnonymous needs Per")
	case len(p.Query) > 0 && len(p.IgnoreQuery) > 0:
		return nil, errors.New("responsecache: Query and IgnoreQuery contradict each other")
	}
	p.MaxSize, p.Patience = cmp.Or(p.MaxSize, DefaultMaxSize), cmp.Or(p.Patience, DefaultPatience)
	p.CredentialHeaders = canonical(slices.Concat(standardCredentials, p.CredentialHeaders))
	p.Vary, p.VaryCookies = slices.Sorted(slices.Values(canonical(p.Vary))), slices.Sorted(slices.Values(p.VaryCookies))
	return &Route{cache: c, policy: p, keying: newKeying(name, &p), tag: store.NewTag(store.Route, name), hot: topclients.NewCounter()}, nil
}

func canonical(headers []string) []string {
	names := make([]string, len(headers))
	for i, header := range headers {
		names[i] = http.CanonicalHeaderKey(header)
	}
	return names
}

// HotKey is a much requested URL.
type HotKey struct {
	// URL is the host, path and query, cut short if it is long. It is a client's text.
	URL string `json:"url"`
	// Requests estimates its requests in the last 30 to 60 seconds.
	Requests int `json:"requests"`
}

// HotKeys returns up to n of this process's most requested URLs, hottest first.
func (rt *Route) HotKeys(n int) []HotKey {
	var keys []HotKey
	for _, k := range rt.hot.Top(n) {
		keys = append(keys, HotKey{URL: k.Name, Requests: int(k.Weight)})
	}
	return keys
}
