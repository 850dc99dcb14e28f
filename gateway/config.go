package gateway

import (
	"context"
	"iter"
	"log/slog"
	"net/http"
	"time"

	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/queue"
)

// Config is the whole policy of a gateway. A nil section turns its stage off,
// and a pointer to an empty one turns it on with defaults.
type Config struct {
	// Listen is the address that "snowshed serve" listens on. Default 127.0.0.1:8080.
	Listen string `yaml:"listen"`
	// Admin is the admin listener of "snowshed serve". Default: none.
	Admin *Admin `yaml:"admin"`
	// Mode applies to every route that has none of its own. Default Enforce.
	Mode Mode `yaml:"mode"`
	// Redis says how to reach Redis and how to treat it. With neither this nor
	// a client, the gateway is one instance with everything in memory.
	Redis *Redis `yaml:"redis"`
	// TrustedProxies are the addresses or CIDR ranges whose X-Forwarded-For is
	// believed. Default: none.
	TrustedProxies []string `yaml:"trusted_proxies"`
	// Credentials says which requests belong to one user.
	Credentials Credentials `yaml:"credentials"`
	// Memory bounds what the gateway keeps in the process.
	Memory Memory `yaml:"memory"`
	// Busy words the "system busy" answer.
	Busy Busy `yaml:"busy"`
	// Backends are what routes share and can overload, by name.
	Backends map[string]Backend `yaml:"backends"`
	// Filters are the existence filters, by name.
	Filters map[string]Filter `yaml:"filters"`
	// Changes reads tags to invalidate from a Redis Stream. Default: off.
	Changes *Changes `yaml:"changes"`
	// Warmup lists what "snowshed serve" fetches before it reports ready.
	Warmup *Warmup `yaml:"warmup"`
	// Routes are the policies, one for each method and path template.
	Routes []Route `yaml:"routes"`

	// Logger receives state changes. Default: nothing is logged.
	Logger *slog.Logger `yaml:"-"`
	// Render writes the gateway's own refusals in place of problem JSON or a page.
	Render func(http.ResponseWriter, *http.Request, Refusal) `yaml:"-"`
}

// Mode says how much of a policy takes effect.
type Mode string

const (
	// Enforce applies the policy.
	Enforce Mode = "enforce"
	// Shadow refuses, delays and caches nothing, and counts what Enforce would have done.
	Shadow Mode = "shadow"
	// Off passes requests straight to the handler.
	Off Mode = "off"
)

// Admin is where the dashboard, the metrics and the controls are served.
type Admin struct {
	// Listen is the address. Default 127.0.0.1:9090; beyond loopback it needs a Token.
	Listen string `yaml:"listen"`
	// Token authorises changes. Without one, nothing can be changed.
	Token string `yaml:"token"`
}

// Redis holds one of URL, Sentinel and Cluster, or none when the application
// passes its own client to New.
type Redis struct {
	// URL names a single server, as redis://host:port/db or rediss://host:port/db.
	URL string `yaml:"url"`
	// Sentinel names a master that Sentinel watches.
	Sentinel *Sentinel `yaml:"sentinel"`
	// Cluster lists nodes of a Redis Cluster, as host:port.
	Cluster []string `yaml:"cluster"`
	// Username is the ACL user. It replaces one in URL.
	Username string `yaml:"username"`
	// Password is that user's password. It replaces one in URL.
	Password string `yaml:"password"`
	// SentinelPassword is the password of the sentinels themselves.
	SentinelPassword string `yaml:"sentinel_password"`
	// TLS encrypts the connections.
	TLS *TLS `yaml:"tls"`
	// Prefix starts every key and channel. Default "snowshed".
	Prefix string `yaml:"prefix"`
	// Timeout bounds each call. Default 50ms.
	Timeout time.Duration `yaml:"timeout"`
	// Instances is the fleet size to assume until Redis has told the real one. Default 1.
	Instances int `yaml:"instances"`
	// MaxRate is the fleet's budget of Redis calls. Default: unlimited.
	MaxRate limiter.Rate `yaml:"max_rate"`
}

// Sentinel finds the current master.
type Sentinel struct {
	// Master is the name under which the sentinels know it.
	Master string `yaml:"master"`
	// Addrs lists the sentinels, as host:port.
	Addrs []string `yaml:"addrs"`
}

// TLS says whom to trust and, if Redis asks, who we are. In YAML, "tls: true"
// means the same as "tls: {}".
type TLS struct {
	// CAFile holds the trusted certificates, as PEM. Default: the system's.
	CAFile string `yaml:"ca_file"`
	// CertFile holds the client certificate, as PEM.
	CertFile string `yaml:"cert_file"`
	// KeyFile holds the client certificate's key, as PEM.
	KeyFile string `yaml:"key_file"`
	// ServerName is the name to expect in the certificate. Default: the host dialled.
	ServerName string `yaml:"server_name"`
}

// Credentials adds to Authorization and X-Api-Key, which always count.
type Credentials struct {
	// Headers are further headers that identify a user.
	Headers []string `yaml:"headers"`
	// Cookies are the cookies that identify a user. Default: every cookie does.
	Cookies []string `yaml:"cookies"`
}

// ByteSize is a number of bytes, written in YAML as 64MiB or 512kB.
type ByteSize int64

// Memory bounds the gateway's two large tables.
type Memory struct {
	// Cache bounds the cached responses. Default 64MiB.
	Cache ByteSize `yaml:"cache"`
	// LimiterKeys bounds the buckets held in memory. Default 100000.
	LimiterKeys int `yaml:"limiter_keys"`
}

// Busy words the last rung of the ladder.
type Busy struct {
	// Message is plain text in any language. Default "System busy, please try again shortly."
	Message string `yaml:"message"`
}

// Backend protects one thing that can be overloaded, usually a database.
type Backend struct {
	// URL is where "snowshed serve" sends requests, as http://host:port.
	URL string `yaml:"url"`
	// Timeout bounds one whole response. Default 10s.
	Timeout time.Duration `yaml:"timeout"`
	// Rate bounds the calls of the whole fleet. Default: unlimited.
	Rate limiter.Rate `yaml:"rate"`
	// Burst is how many calls Rate lets through at once. Default: its count.
	Burst int `yaml:"burst"`
	// Concurrency bounds this instance's calls in flight. Default: unlimited.
	Concurrency int `yaml:"concurrency"`
	// Queue lets the excess over Rate and Concurrency wait. Default: it is refused.
	Queue *Queue `yaml:"queue"`
	// Breaker stops calling a backend that fails. Default: off.
	Breaker *Breaker `yaml:"breaker"`
	// ReplicaLag is how long after an invalidation it fires again. Default: never.
	ReplicaLag time.Duration `yaml:"replica_lag" zero:"ok"`

	// Failed reports whether an answer counts against the breaker; err is what
	// the handler returned, if anything. Default: a 5xx does. Panics, timeouts
	// and slow calls always do.
	Failed func(status int, err error) bool `yaml:"-"`
}

// Queue bounds the line in front of a backend.
type Queue struct {
	// Size is how many requests may wait. Default 256.
	Size int `yaml:"size"`
	// Wait is how long one may wait. Default 500ms.
	Wait time.Duration `yaml:"wait"`
}

// Breaker says when a backend is given a rest.
type Breaker struct {
	// FailureRatio is the share of failed calls that opens the breaker. Default 0.5.
	FailureRatio float64 `yaml:"failure_ratio"`
	// MinRequests is how many calls Window must hold first. Default 20.
	MinRequests int `yaml:"min_requests"`
	// Window is how far back calls are counted. Default 10s.
	Window time.Duration `yaml:"window"`
	// OpenFor is how long the breaker stays open before it probes. Default 5s.
	OpenFor time.Duration `yaml:"open_for"`
	// Slow makes a call that takes longer a failure. Default: off.
	Slow time.Duration `yaml:"slow" zero:"ok"`
	// Probes is how many trial calls must succeed to close it. Default 1.
	Probes int `yaml:"probes"`
}

// Filter is a Bloom filter of the ids that exist. It needs IDs or URL.
type Filter struct {
	// Capacity is how many ids it is sized for. Default 1000000.
	Capacity int `yaml:"capacity"`
	// FalsePositives is the share of missing ids that it lets through. Default 0.03.
	FalsePositives float64 `yaml:"false_positives"`
	// URL answers a GET with every id, one to a line.
	URL string `yaml:"url"`
	// RebuildEvery is how often it is built anew, which drops deleted ids. Default 1h.
	RebuildEvery time.Duration `yaml:"rebuild_every"`

	// IDs lists every id. An error ends the listing and discards it.
	IDs func(ctx context.Context) iter.Seq2[string, error] `yaml:"-"`
}

// Changes names the Redis Stream that reports writes made behind the API's back.
type Changes struct {
	// Stream is its key, after the prefix and a colon. Default "changes".
	Stream string `yaml:"stream"`
	// Group is the consumer group that the fleet shares. Default "snowshed".
	Group string `yaml:"group"`
}

// Warmup fills the cache at start.
type Warmup struct {
	// URLs are fetched in order, each with the host that clients use.
	URLs []string `yaml:"urls"`
	// Timeout is how long readiness waits for them. Default 1m.
	Timeout time.Duration `yaml:"timeout"`
}

// Route is a method and path template with its policy.
type Route struct {
	// Name labels the route in metrics, switches and Redis. Default: Match.
	Name string `yaml:"name"`
	// Match is "GET /products/:id", in Echo's syntax. No method means any, and
	// a final "*" takes the rest of the path.
	Match string `yaml:"match"`
	// Mode replaces the gateway's mode for this route.
	Mode Mode `yaml:"mode"`
	// Backend names the backend that the handler calls. Default: none.
	Backend string `yaml:"backend"`
	// Priority orders the backend's line: low, normal, high or critical. Default normal.
	Priority queue.Priority `yaml:"priority" zero:"ok"`
	// Timeout replaces the backend's for this route.
	Timeout time.Duration `yaml:"timeout"`
	// Slow replaces the breaker's for this route.
	Slow time.Duration `yaml:"slow"`
	// Concurrency bounds this route's own calls in flight. Default: only the backend's does.
	Concurrency int `yaml:"concurrency"`
	// Params holds a regular expression for a path parameter, which must match it whole.
	Params map[string]string `yaml:"params"`
	// Limits must all admit a request.
	Limits []Limit `yaml:"limits"`
	// Cache stores the route's GET responses. Default: off.
	Cache *Cache `yaml:"cache"`
	// Exists answers 404 for an id that a filter knows to be missing.
	Exists *Exists `yaml:"exists"`
	// Creates adds the id that a write creates to a filter.
	Creates *Creates `yaml:"creates"`
	// Invalidates lists tags whose copies are never served again, such as "product:{id}".
	Invalidates []string `yaml:"invalidates"`
	// Expires lists tags whose copies become stale.
	Expires []string `yaml:"expires"`
	// Fallback is served when the backend gives no answer and there is no stale copy.
	Fallback *Fallback `yaml:"fallback"`
}

// Limit is a token bucket for each value of a key.
type Limit struct {
	// Name labels the limit, and limits of one name share their buckets.
	// Default: buckets of this route's own.
	Name string `yaml:"name"`
	// Key is global, ip, identity, header:NAME, cookie:NAME, query:NAME or
	// param:NAME. A request without the value counts by its address. Default ip.
	Key string `yaml:"key"`
	// Rate is how fast tokens come, such as 100/s.
	Rate limiter.Rate `yaml:"rate"`
	// Burst is how many tokens a bucket holds. Default: the rate's count.
	Burst int `yaml:"burst"`
	// Plans replaces Rate for the identities on a plan, and scales Burst with it.
	Plans map[string]limiter.Rate `yaml:"plans"`
	// Wait is how long a request may wait for a token. Default: it is refused at once.
	Wait time.Duration `yaml:"wait" zero:"ok"`
	// OnOutage is what happens without Redis: share, allow or deny. Default share.
	OnOutage limiter.Outage `yaml:"on_outage" zero:"ok"`

	// KeyFunc replaces Key. An empty result counts by the client's address.
	KeyFunc func(*http.Request) string `yaml:"-"`
}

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
	// Per keeps a copy for each identity, header:NAME or cookie:NAME.
	Per string `yaml:"per"`
	// Public shares copies among all users, even those with credentials.
	Public bool `yaml:"public"`
	// Tags name what a response was made from, such as "product:{id}".
	Tags []string `yaml:"tags"`
	// MaxSize is the largest body stored. Default 1MiB.
	MaxSize ByteSize `yaml:"max_size"`
	// AllowNoCache lets a client's no-cache and max-age reach the backend.
	AllowNoCache bool `yaml:"allow_no_cache"`
}

// Exists ties a path parameter to a filter.
type Exists struct {
	// Filter names the filter.
	Filter string `yaml:"filter"`
	// Param names the parameter that holds the id.
	Param string `yaml:"param"`
}

// Creates says where a write's new id is found.
type Creates struct {
	// Filter names the filter.
	Filter string `yaml:"filter"`
	// From is param:NAME, header:NAME (of the response), or location for the
	// last segment of the Location header. Default location.
	From string `yaml:"from"`
}

// Fallback is a fixed response.
type Fallback struct {
	// Status is its status; a write cannot have a 2xx. Default 200.
	Status int `yaml:"status"`
	// ContentType is its media type. Default "text/plain; charset=utf-8".
	ContentType string `yaml:"content_type"`
	// Body is its text.
	Body string `yaml:"body"`
}
