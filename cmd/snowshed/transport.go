package main

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/httpx"
)

// transports keeps the connections to each backend's URL.
type transports struct {
	byServer atomic.Pointer[map[server]*transport] // replaced, never changed
}

type server struct{ scheme, host string }

// configure takes the backends of an effective config. Those whose setting stays the same keep their connections.
func (t *transports) configure(backends map[string]gateway.Backend) {
	keepAlive := map[server]time.Duration{}
	for _, b := range backends {
		if u, err := url.Parse(b.URL); err == nil {
			at, wanted := server{u.Scheme, u.Host}, cmp.Or(b.KeepAlive, defaultKeepAlive)
			keepAlive[at] = min(cmp.Or(keepAlive[at], wanted), wanted)
		}
	}
	old, next := *cmp.Or(t.byServer.Load(), new(map[server]*transport)), map[server]*transport{}
	for at, d := range keepAlive {
		next[at] = old[at]
		if next[at] == nil || next[at].configured != d {
			next[at] = newTransport(d)
		}
	}
	t.byServer.Store(&next) // the connections of the others end as they idle
}

func (t *transports) RoundTrip(r *http.Request) (*http.Response, error) {
	if to := (*t.byServer.Load())[server{r.URL.Scheme, r.URL.Host}]; to != nil {
		return to.RoundTrip(r)
	}
	return newTransport(defaultKeepAlive).RoundTrip(r) // a reload has just removed its backend
}

// defaultKeepAlive is below that of common servers: 2 s in Gunicorn, 5 s in Node.js, Uvicorn and Apache.
const defaultKeepAlive = time.Second

// transport retires an idle connection before the backend does. A write that
// is sent just as the backend closes it fails, and cannot be sent again.
type transport struct {
	configured time.Duration
	current    atomic.Pointer[http.Transport]

	connect  func(ctx context.Context, network, address string) (net.Conn, error)
	lookUp   func(ctx context.Context, network, name string) ([]netip.Addr, error)
	started  time.Time
	lookedUp atomic.Int64 // since started
	mu       sync.Mutex
	peers    map[netip.Addr]bool // where the connections of current have gone
}

func newTransport(keepAlive time.Duration) *transport {
	t := &transport{
		configured: keepAlive, started: time.Now(), peers: map[netip.Addr]bool{},
		connect: (&net.Dialer{Timeout: 5 * time.Second}).DialContext, lookUp: net.DefaultResolver.LookupNetIP,
	}
	// The route's timeout bounds the wait for a response, through the request's context.
	t.current.Store(&http.Transport{
		DialContext:           t.dial,
		TLSHandshakeTimeout:   5 * time.Second,
		ExpectContinueTimeout: time.Second,
		IdleConnTimeout:       keepAlive,
		MaxIdleConnsPerHost:   1024,
		DisableCompression:    true,
	})
	return t
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	t.follow(r.URL.Host)
	used := t.current.Load()
	res, err := used.RoundTrip(sentOnce(r))
	if err != nil {
		return nil, err
	}
	if safe := safeIdleTime(res.Header.Get("Keep-Alive")); safe > 0 && safe < used.IdleConnTimeout {
		shorter := used.Clone()
		shorter.IdleConnTimeout = safe
		t.current.CompareAndSwap(used, shorter)
	}
	return res, nil
}

// sentOnce keeps net/http from sending a write again when a reused connection
// breaks. It does that if the write has no body and one of these headers, though
// the backend may have committed and may know nothing of keys. It looks for the
// canonical names alone, and to a backend a header's name has no case.
func sentOnce(r *http.Request) *http.Request {
	if httpx.IsSafe(r.Method) {
		return r
	}
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		if values, ok := r.Header[name]; ok {
			r = r.WithContext(r.Context()) // not Clone: the server has yet to fill in the trailers
			r.Header = r.Header.Clone()
			delete(r.Header, name)
			r.Header[strings.ToLower(name)] = values
		}
	}
	return r
}

var keepAliveTimeout = regexp.MustCompile(`(?i)\btimeout *= *"?(\d{1,6})\b`)

// safeIdleTime reads a Keep-Alive header, and returns 0 if it gives no timeout.
// Some servers count in whole seconds, and so close up to one early.
func safeIdleTime(header string) time.Duration {
	found := keepAliveTimeout.FindStringSubmatch(header)
	if found == nil {
		return 0
	}
	seconds, _ := strconv.Atoi(found[1])
	return max(time.Duration(seconds-1)*time.Second, 250*time.Millisecond)
}
