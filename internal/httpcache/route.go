package httpcache

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache/store"
	"github.com/snowshed/snowshed/internal/topclients"
)

// The defaults of Config and Policy, and the limit of Policy.MaxSize.
const (
	DefaultMaxBytes = 64 << 20
	DefaultMaxSize  = 1 << 20
	LargestMaxSize  = store.MaxBody
	DefaultPatience = 10 * time.Second
)

// maxLife keeps sums of durations far from overflow.
const maxLife = 10 * 365 * 24 * time.Hour

// Lifetime has the fields of responsecache.Lifetime.
type Lifetime struct {
	TTL                  time.Duration
	Jitter               float64
	NegativeTTL          time.Duration
	StaleWhileRevalidate time.Duration
	StaleIfError         time.Duration
	SlideUpTo            time.Duration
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

// Policy says which of a route's responses are stored, under which key, and for
// how long. responsecache.Policy explains the fields that it has too.
type Policy struct {
	Lifetime
	Query, IgnoreQuery []string
	MaxSize            int64
	AllowNoCache       bool
	Patience           time.Duration

	Per                                  func(*http.Request) string
	Public, ShareAnonymous               bool
	CredentialHeaders, CredentialCookies []string
	Identified                           func(*http.Request) bool
	Vary, VaryCookies, IgnoreHeaders     []string
	Revision                             string

	CDNCacheControl, MinimalHeaders bool

	// Personal reports whether a request's Per value is one person's. With
	// IgnoreCacheControl, a copy for a Per value is stored whatever the response says.
	Personal           func(*http.Request) bool
	IgnoreCacheControl bool
	// Member splits a Public route's copies in two: for the requests that it holds for, and for the others.
	Member func(*http.Request) bool
	// OwnCookies says that Identified knows which cookies are credentials.
	OwnCookies bool

	// TagRevision stands for the tags of each Miss. Change it with them: older
	// copies then only stand in, inside StaleIfError.
	TagRevision string
	// Storable can keep a whole response out of the cache. The client gets it, and an older copy stays.
	Storable func(status int, h http.Header, body []byte) bool
	// Shadow serves no copy and changes no response. Fill.Needless counts what it would have served.
	Shadow bool
}

// A Route caches the responses of one handler, as an RFC 9111 shared cache.
// It is safe for concurrent use.
type Route struct {
	cache  *Cache
	policy Policy
	keying
	tag store.Tag
	hot *topclients.Counter
	// varied is the last response that was another variant than a request's. It finds a variant whose first one has left the cache.
	varied atomic.Pointer[head]
	listed map[string]fieldSet
	splits splits
	// hasCORS says that the handler has been seen to allow an origin.
	hasCORS atomic.Bool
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
	p.CredentialHeaders, p.IgnoreHeaders = canonical(p.CredentialHeaders), canonical(p.IgnoreHeaders)
	p.Vary, p.VaryCookies = slices.Sorted(slices.Values(canonical(p.Vary))), slices.Sorted(slices.Values(p.VaryCookies))
	return &Route{
		cache: c, policy: p, keying: newKeying(name, &p), tag: store.NewTag(store.Route, name), listed: listedFields(&p),
		hot: topclients.NewCounter(), splits: splits{counts: topclients.NewCounter(), last: map[uint64]uint64{}},
	}, nil
}

// Inherit takes over what old has seen of the same handler's traffic. Call it before the first request.
func (rt *Route) Inherit(old *Route) {
	rt.hot = old.hot
	rt.hasCORS.Store(old.hasCORS.Load())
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
