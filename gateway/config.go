package gateway

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"log/slog"
	"math"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/snowshed/snowshed/gateway/internal/resolve"
	"github.com/snowshed/snowshed/internal/bloom"
	"github.com/snowshed/snowshed/internal/defaults"
	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/pages"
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
	// believed, and "unix" for the peers of a Unix socket. Default: none.
	TrustedProxies []string `yaml:"trusted_proxies"`
	// ClientIPHeader is the header in which the trusted proxies name the client,
	// such as CF-Connecting-IP. Default X-Forwarded-For.
	ClientIPHeader string `yaml:"client_ip_header"`
	// Exempt are the client addresses or CIDR ranges to which no route's limits apply. Default: none.
	Exempt []string `yaml:"exempt"`
	// Credentials says which requests belong to one user.
	Credentials Credentials `yaml:"credentials"`
	// Identity says who a request comes from, so that the gateway can stand in front of authentication. Default: only the application does.
	Identity *IdentitySource `yaml:"identity"`
	// Secret seals what is stored of deferred requests. The first seals and all
	// open, and each has 32 characters or more. Default: none, which rules out defer.
	Secret []string `yaml:"secret" show:"secret"`
	// ReceiptPath starts the URL of each deferred write's receipt. Default "/_snowshed/receipts/".
	ReceiptPath string `yaml:"receipt_path"`
	// Memory bounds what the gateway keeps in the process.
	Memory Memory `yaml:"memory"`
	// Busy sets the message of the "system busy" answer.
	Busy Busy `yaml:"busy"`
	// Pages sets the languages, texts and template of the gateway's own pages.
	Pages Pages `yaml:"pages"`
	// AccessLog says which requests are logged. Default: those refused or degraded, at a bounded rate.
	AccessLog AccessLog `yaml:"access_log"`
	// MinimalHeaders leaves out the headers that only inform, which makes a hit
	// cheaper: Cache-Status, the RateLimit fields except on a 429, and Age where
	// no cache downstream could use it. Default: they are sent.
	MinimalHeaders bool `yaml:"minimal_headers"`
	// CORS lets pages of other origins read the gateway's own answers. Default: off.
	CORS *CORS `yaml:"cors"`
	// Backends are what routes share and can overload, by name.
	Backends map[string]Backend `yaml:"backends"`
	// Rooms are the waiting rooms, by name. They need a Secret.
	Rooms map[string]Room `yaml:"rooms"`
	// Filters are the existence filters, by name.
	Filters map[string]Filter `yaml:"filters"`
	// Changes reads tags to invalidate from a Redis Stream. Default: off.
	Changes *Changes `yaml:"changes"`
	// Warmup lists what "snowshed serve" fetches before it reports ready.
	Warmup *Warmup `yaml:"warmup"`
	// Routes are the policies, one for each method and path template.
	Routes []Route `yaml:"routes"`

	// Logger receives state changes and warnings. Default slog.Default().
	Logger *slog.Logger `yaml:"-"`
	// Render writes the gateway's own refusals in place of problem JSON or a page.
	Render func(http.ResponseWriter, *http.Request, Refusal) `yaml:"-"`
	// Identify is a source of identities. It gets a request that has only the credentials. If they are nobody's
	// it returns the zero Identity or sql.ErrNoRows. Any other error means that it cannot tell.
	Identify func(*http.Request) (Identity, error) `yaml:"-"`
	// VerifyJWT checks the tokens of Identity.JWT. Set it to jwtauth.Verify.
	VerifyJWT func(token string, keySet []byte, issuer, audience string) (claims []byte, err error) `yaml:"-"`

	fromYAML bool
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
	Token string `yaml:"token" show:"secret"`
}

// Credentials adds to those that always count: Authorization, a TLS client
// certificate, and any header whose name says that it is one, such as X-Auth-Token.
type Credentials struct {
	// Headers are further headers that identify a user.
	Headers []string `yaml:"headers"`
	// Cookies are the cookies that identify a user. Default: every cookie does.
	Cookies []string `yaml:"cookies"`
}

// ByteSize is a number of bytes, written in YAML as 64MiB or 512kB.
type ByteSize int64

// UnmarshalText reads a size such as 64MiB, 512 kB or 4096.
func (b *ByteSize) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	// humanize drops commas, and would read 1,5MiB as 15MiB.
	if err != nil || n > math.MaxInt64 || strings.Contains(string(text), ",") {
		return fmt.Errorf("%q is not a size; write one such as 512KiB, 64MiB or 1.5GB", text)
	}
	*b = ByteSize(n)
	return nil
}

// Memory bounds the gateway's two large tables.
type Memory struct {
	// Cache bounds the cached responses. Default 64MiB.
	Cache ByteSize `yaml:"cache"`
	// LimiterKeys bounds the buckets held in memory. Default 100000.
	LimiterKeys int `yaml:"limiter_keys"`
}

// CORS is for the gateway's refusals and fallbacks where no middleware further
// out adds CORS headers, as in the proxy. A backend's own answers are left alone.
type CORS struct {
	// Origins are such as https://app.example.com, or "*" for any.
	Origins []string `yaml:"origins"`
	// Credentials lets a page read the answers to requests with cookies.
	Credentials bool `yaml:"credentials"`
}

// Filter is a Bloom filter of the ids that exist. It needs IDs or URL.
type Filter struct {
	// Capacity is how many ids it is sized for. Default 1000000.
	Capacity int `yaml:"capacity"`
	// FalsePositives is the share of missing ids that it lets through. Default 0.03.
	FalsePositives float64 `yaml:"false_positives"`
	// URL answers a GET with every id, one to a line.
	URL string `yaml:"url" show:"origin"`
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
	URLs []string `yaml:"urls" show:"origin"`
	// Timeout is how long readiness waits for them. Default 1m.
	Timeout time.Duration `yaml:"timeout"`
}

func (r *resolver) config(c Config) Config {
	c.Listen = r.Listen("listen", c.Listen, "127.0.0.1:8080")
	c.Admin = resolve.Optional(c.Admin, func(a Admin) Admin { return r.admin("admin", a, c.Listen) })
	c.Mode = r.knownMode("mode", c.Mode, Enforce)
	c.Redis = new(r.redis("redis", *cmp.Or(c.Redis, &Redis{})))
	c.TrustedProxies, c.ClientIPHeader, c.Exempt = r.clients(c.TrustedProxies, c.ClientIPHeader, c.Exempt)
	c.Credentials.Headers = resolve.Each("credentials.headers", c.Credentials.Headers, r.HeaderName)
	c.Credentials.Cookies = resolve.Each("credentials.cookies", c.Credentials.Cookies, r.Token)
	c.Secret = resolve.Each("secret", c.Secret, r.secret)
	if len(c.Secret) > 0 || c.ReceiptPath != "" {
		c.ReceiptPath = r.receiptPath("receipt_path", c.ReceiptPath)
	}
	c.Memory = r.memory("memory", c.Memory)
	c.Busy.Message = cmp.Or(strings.TrimSpace(c.Busy.Message), pages.DefaultBusyMessage)
	c.Pages = r.pages(c.Pages, c.Busy.Message)
	c.AccessLog = r.accessLog("access_log", c.AccessLog)
	c.CORS = resolve.Optional(c.CORS, func(cors CORS) CORS { return r.cors("cors", cors) })
	c.Backends = resolve.EachNamed(&r.Checker, "backends", c.Backends, r.backend)
	if c.Identify != nil {
		c.Identity = cmp.Or(c.Identity, &IdentitySource{})
	}
	c.Identity = resolve.Optional(c.Identity, func(s IdentitySource) IdentitySource { return r.identity("identity", s, c) })
	c.Rooms = r.waitingRooms("rooms", c.Rooms, len(c.Secret) > 0)
	c.Filters = resolve.EachNamed(&r.Checker, "filters", c.Filters, r.filter)
	c.Changes = resolve.Optional(c.Changes, func(ch Changes) Changes { return r.changes("changes", ch) })
	c.Warmup = resolve.Optional(c.Warmup, func(w Warmup) Warmup { return r.warmup("warmup", w) })
	r.know(c)
	c.Routes = r.routes("routes", c.Routes)
	return c
}

func (r *resolver) knownMode(at resolve.Field, m, inherited Mode) Mode {
	m = cmp.Or(Mode(strings.ToLower(strings.TrimSpace(string(m)))), inherited)
	if m != Enforce && m != Shadow && m != Off {
		r.Unknown(at, "mode", string(m), []string{string(Enforce), string(Shadow), string(Off)})
		return inherited
	}
	return m
}

func (r *resolver) admin(at resolve.Field, a Admin, mainListen string) Admin {
	a.Listen = r.Listen(at.Key("listen"), a.Listen, "127.0.0.1:9090")
	a.Token = strings.TrimSpace(a.Token)
	if !resolve.IsPrintableASCII(a.Token) {
		r.Fail(at.Key("token"), "travels in a header, so it must be printable ASCII")
	}
	host, port, err := net.SplitHostPort(a.Listen)
	if err != nil {
		return a
	}
	if a.Listen == mainListen && port != "0" {
		r.Fail(at.Key("listen"), "is also the gateway's own address; give it another port")
	}
	loopback := strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
	if !loopback && a.Token == "" && !r.Unread(at.Key("token")) {
		r.Fail(at.Key("listen"), "reaches beyond loopback, which needs admin.token; set one, or listen on 127.0.0.1")
	}
	return a
}

func (r *resolver) memory(at resolve.Field, m Memory) Memory {
	m.Cache = resolve.Amount(&r.Checker, at.Key("cache"), m.Cache, httpcache.DefaultMaxBytes)
	if m.Cache < 1<<10 {
		r.Fail(at.Key("cache"), "is under 1KiB, which holds no response; give it a unit, as in 64MiB")
	}
	m.LimiterKeys = r.Count(at.Key("limiter_keys"), m.LimiterKeys, defaults.LimiterKeys)
	return m
}

func (r *resolver) cors(at resolve.Field, c CORS) CORS {
	c.Origins = resolve.Each(at.Key("origins"), c.Origins, r.Origin)
	if len(c.Origins) == 0 {
		r.Fail(at.Key("origins"), "lists no origin; write one such as https://app.example.com")
	}
	if c.Credentials && slices.Contains(c.Origins, "*") {
		r.Fail(at.Key("credentials"), `is refused by browsers beside the origin "*"; list the origins`)
	}
	return c
}

func (r *resolver) filter(at resolve.Field, f Filter) Filter {
	f.Capacity = resolve.Amount(&r.Checker, at.Key("capacity"), f.Capacity, 1_000_000)
	f.FalsePositives = cmp.Or(f.FalsePositives, 0.03)
	if valid := f.FalsePositives > 0 && f.FalsePositives < 1; !valid {
		r.Fail(at.Key("false_positives"), "must lie between 0 and 1, such as 0.03")
	} else if err := bloom.CheckSize(f.Capacity, f.FalsePositives); err != nil {
		r.Fail(at.Key("capacity"), "%v", err)
	}
	f.URL = strings.TrimSpace(f.URL)
	if f.URL != "" {
		r.HTTPURL(at.Key("url"), f.URL)
	}
	f.RebuildEvery = r.Duration(at.Key("rebuild_every"), f.RebuildEvery, time.Hour)
	return f
}

func (r *resolver) changes(at resolve.Field, c Changes) Changes {
	c.Stream = r.Name(at.Key("stream"), c.Stream, "changes")
	c.Group = r.Name(at.Key("group"), c.Group, "snowshed")
	return c
}

func (r *resolver) warmup(at resolve.Field, w Warmup) Warmup {
	w.URLs = resolve.Each(at.Key("urls"), w.URLs, func(at resolve.Field, text string) string {
		text = strings.TrimSpace(text)
		r.HTTPURL(at, text)
		return text
	})
	w.Timeout = r.Duration(at.Key("timeout"), w.Timeout, time.Minute)
	return w
}
