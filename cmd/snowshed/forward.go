package main

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"

	"github.com/snowshed/snowshed/gateway"
)

// A forwarder sends requests on as they came, apart from the hop-by-hop and forwarding headers and Via.
type forwarder struct {
	base       httputil.ReverseProxy
	transports transports
	trusted    atomic.Pointer[[]netip.Prefix]
}

func newForwarder(log *slog.Logger) *forwarder {
	f := &forwarder{}
	f.configure(gateway.Config{})
	f.base = httputil.ReverseProxy{
		Transport:  &f.transports,
		BufferPool: &bufferPool{},
		// It would log each cut-off body, which a failing backend makes by the thousand.
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	return f
}

// configure takes an effective config.
func (f *forwarder) configure(cfg gateway.Config) {
	f.transports.configure(cfg.Backends)
	f.trust(cfg.TrustedProxies)
}

func (f *forwarder) trust(ranges []string) {
	var prefixes []netip.Prefix
	for _, text := range ranges {
		if prefix, err := netip.ParsePrefix(text); err == nil { // the rest is "unix", and we listen on TCP
			prefixes = append(prefixes, prefix)
		}
	}
	f.trusted.Store(&prefixes)
}

func (f *forwarder) trusts(remoteAddr string) bool {
	peer, _ := netip.ParseAddrPort(remoteAddr)
	addr := peer.Addr().Unmap().WithZone("")
	return slices.ContainsFunc(*f.trusted.Load(), func(p netip.Prefix) bool { return p.Contains(addr) })
}

// forward returns an error, having written nothing, if the backend gave no response.
func (f *forwarder) forward(w http.ResponseWriter, r *http.Request, to *url.URL) (err error) {
	proxy := f.base
	proxy.Rewrite = func(p *httputil.ProxyRequest) {
		p.Out.URL.Scheme, p.Out.URL.Host = to.Scheme, to.Host
		keepTarget(p.Out.URL, p.In)
		f.setForwarded(p)
		p.Out.Header.Add("Via", strings.TrimPrefix(cmp.Or(p.In.Proto, "1.1"), "HTTP/")+" snowshed")
	}
	proxy.ErrorHandler = func(_ http.ResponseWriter, _ *http.Request, cause error) { err = cause }
	// ReverseProxy reports a cut-off body only to a server, and warm-ups and refreshes have none.
	if r.Context().Value(http.ServerContextKey) == nil {
		r = r.WithContext(context.WithValue(r.Context(), http.ServerContextKey, &http.Server{}))
	}
	proxy.ServeHTTP(w, r)
	return err
}

// keepTarget undoes the tidying that ReverseProxy and net/url do to a query and a path.
func keepTarget(out *url.URL, in *http.Request) {
	out.RawQuery = in.URL.RawQuery
	// An opaque that starts with two slashes would be sent as a host.
	if path, _, _ := strings.Cut(in.RequestURI, "?"); strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "//") {
		out.Opaque = path
	}
}

// faithful makes the chain see the path that the backend will, and keeps
// net/http from guessing a Content-Type where the backend sent none.
func faithful(chain http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Forwarding would fail, and the breaker would hold that against the backend.
		if !forwardable(r) {
			http.Error(w, "The Upgrade or Trailer header is malformed.", http.StatusBadRequest)
			return
		}
		// One unescaped symbol such as "|" makes EscapedPath turn every %2F into a slash.
		if raw := r.URL.RawPath; raw != "" && raw != r.URL.EscapedPath() {
			parts := strings.Split(raw, "%")
			for i, part := range parts {
				parts[i] = (&url.URL{Path: part}).EscapedPath()
			}
			r.URL.RawPath = strings.Join(parts, "%")
		}
		w.Header()["Content-Type"] = nil
		chain.ServeHTTP(w, r)
	})
}

func forwardable(r *http.Request) bool {
	for name := range r.Trailer {
		if !httpguts.ValidHeaderFieldName(name) {
			return false
		}
	}
	return !strings.ContainsFunc(r.Header.Get("Upgrade"), func(c rune) bool { return c < ' ' || c > '~' })
}

// setForwarded passes on what a trusted proxy says about the client, and nothing that anyone else does.
func (f *forwarder) setForwarded(p *httputil.ProxyRequest) {
	if !f.trusts(p.In.RemoteAddr) {
		for name := range p.Out.Header {
			if strings.HasPrefix(name, "X-Forwarded-") || name == "X-Real-Ip" {
				delete(p.Out.Header, name)
			}
		}
		p.SetXForwarded()
		return
	}
	keep := func(names ...string) {
		for _, name := range names {
			if values := p.In.Header[name]; len(values) > 0 {
				p.Out.Header[name] = values
			}
		}
	}
	keep("X-Forwarded-For")
	p.SetXForwarded()
	keep("X-Forwarded-Host", "X-Forwarded-Proto", "Forwarded")
}

type copyBuffer = [32 << 10]byte

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*copyBuffer); ok {
		return buffer[:]
	}
	return new(copyBuffer)[:]
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*copyBuffer)(buffer)) }
