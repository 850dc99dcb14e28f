package gateway_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	echo4 "github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov4"
	"github.com/snowshed/snowshed/gateway/echov5"
)

// mounts put the gateway in front of app, whose routes are templates.
var mounts = map[string]func(s *site, templates []string, app http.Handler) http.Handler{
	"echov4": func(s *site, templates []string, app http.Handler) http.Handler {
		e := echo4.New()
		e.Logger.SetOutput(io.Discard)
		e.Use(echov4.Middleware(s.gw))
		for _, template := range templates {
			e.Any(template, echo4.WrapHandler(app))
		}
		return e
	},
	"echov5": func(s *site, templates []string, app http.Handler) http.Handler {
		e := echo5.New()
		e.Use(echov5.Middleware(s.gw))
		for _, template := range templates {
			e.Any(template, echo5.WrapHandler(app))
		}
		return e
	},
	"nethttp": func(s *site, _ []string, app http.Handler) http.Handler { return s.gw.Middleware(app) },
	"proxy": func(s *site, _ []string, app http.Handler) http.Handler {
		transport := serveInMemory(s.T, app)
		return s.gw.Proxy(func(w http.ResponseWriter, r *http.Request, to *url.URL) (err error) {
			proxy := httputil.ReverseProxy{
				Rewrite: func(p *httputil.ProxyRequest) { p.SetURL(to) }, Transport: transport, ErrorLog: silent,
				ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, cause error) { err = cause },
			}
			proxy.ServeHTTP(w, r)
			return err
		})
	},
}

var silent = log.New(io.Discard, "", 0)

// A scenario runs against every mount, in fake time, over connections in memory.
type scenario struct {
	name, config string
	adjust       func(*gateway.Config)
	inProcess    bool   // it needs the handler to be in the gateway's process
	only         string // the one mount for a long scenario that no mount could change
	// startsAt is the time of day, in UTC. Time passes at no cost before there is a gateway.
	startsAt time.Duration
	run      func(s *site)
}

func runScenarios(t *testing.T, scenarios []scenario) {
	t.Parallel()
	for _, sc := range scenarios {
		for mount := range mounts {
			if sc.inProcess && mount == "proxy" || sc.only != "" && mount != sc.only {
				continue
			}
			t.Run(sc.name+"/"+mount, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					time.Sleep(sc.startsAt)
					s := newSite(t, mount, sc)
					sc.run(s)
					s.checkSettled()
				})
			})
		}
	}
}

// site is a gateway, an application behind it, and a client.
type site struct {
	*testing.T
	gw        *gateway.Gateway
	proxied   bool
	server    http.Handler
	transport *http.Transport

	app             atomic.Pointer[http.HandlerFunc]
	calls, requests atomic.Int32

	mu     sync.Mutex
	events []gateway.Event
}

func parse(t *testing.T, yaml string) gateway.Config {
	t.Helper()
	cfg, err := gateway.ParseConfig([]byte(strings.ReplaceAll(yaml, "\t", "")))
	must(t, err)
	if cfg.Backends == nil {
		cfg.Backends = map[string]gateway.Backend{"db": {}}
	}
	cfg.Logger = slog.New(slog.DiscardHandler)
	for name, b := range cfg.Backends {
		b.URL = "http://backend.test"
		cfg.Backends[name] = b
	}
	for _, route := range cfg.Routes {
		if route.Cache != nil {
			route.Cache.Jitter = new(0.0)
			route.Cache.IgnoreHeaders = append(route.Cache.IgnoreHeaders, "Take", "Do", "Peer", "User", "Plan", "Rank", "Deadline", "Ignore", "Row")
		}
	}
	return cfg
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func newSite(t *testing.T, mount string, sc scenario) *site {
	cfg := parse(t, sc.config)
	if sc.adjust != nil {
		sc.adjust(&cfg)
	}
	gw, err := gateway.New(nil, cfg)
	must(t, err)
	t.Cleanup(func() { must(t, gw.Shutdown(context.Background())) })
	s := &site{T: t, gw: gw, proxied: mount == "proxy"}
	gw.Observe(func(_ *http.Request, e gateway.Event) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.events = append(s.events, e)
	})

	var templates []string
	for _, route := range cfg.Routes {
		templates = append(templates, route.Match[strings.Index(route.Match, "/"):])
	}
	slices.Sort(templates)
	s.handle(obey)
	s.server = mounts[mount](s, slices.Compact(templates), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Call", fmt.Sprint(s.calls.Add(1)))
		(*s.app.Load())(w, r)
	}))
	s.transport = serveInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		r.RemoteAddr = cmp.Or(r.Header.Get("Peer"), "192.0.2.1:1000")
		ctx := r.Context()
		if user := r.Header.Get("User"); user != "" {
			who := gateway.Identity{ID: user, Plan: r.Header.Get("Plan")}
			_ = who.Priority.UnmarshalText([]byte(r.Header.Get("Rank"))) // normal if there is none
			ctx = gateway.WithIdentity(ctx, who)
		}
		if limit, err := time.ParseDuration(r.Header.Get("Deadline")); err == nil {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, limit)
			defer cancel()
		}
		s.server.ServeHTTP(w, r.WithContext(ctx))
	}))
	return s
}

func (s *site) handle(app http.HandlerFunc) { s.app.Store(&app) }

// obey is the usual application. It takes as long as the header Take says,
// then does what Do says, and otherwise answers with the number of the call.
func obey(w http.ResponseWriter, r *http.Request) {
	if take, err := time.ParseDuration(r.Header.Get("Take")); err == nil && !pause(r.Context(), take) {
		http.Error(w, "cancelled", http.StatusInternalServerError)
		return
	}
	status := http.StatusOK
	switch do := r.Header.Get("Do"); do {
	case "panic":
		panic("the handler broke")
	case "cut off", "stall":
		w.Header().Set("Content-Length", "100")
		fmt.Fprint(w, "half")
		_ = http.NewResponseController(w).Flush()
		if do == "stall" {
			<-r.Context().Done()
		}
		panic(http.ErrAbortHandler)
	case "stream":
		w.Header().Set("Content-Type", "text/event-stream")
		for range 3 {
			fmt.Fprint(w, "data: x\n\n")
			if http.NewResponseController(w).Flush() != nil || !pause(r.Context(), 5*time.Second) {
				return
			}
		}
		return
	default:
		_, _ = fmt.Sscan(do, &status)
	}
	w.WriteHeader(status)
	fmt.Fprint(w, "call ", w.Header().Get("Call"))
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// checkSettled holds after every scenario.
func (s *site) checkSettled() {
	time.Sleep(20 * time.Second)
	synctest.Wait()
	equal(s, "events", len(s.seen()), int(s.requests.Load()))
	for _, b := range s.gw.Status().Backends {
		equal(s, "in flight at the end", b.InFlight, 0)
		equal(s, "waiting at the end", b.Waiting, 0)
	}
}

func (s *site) seen() []gateway.Event {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.events)
}

func (s *site) lastEvent() gateway.Event {
	all := s.seen()
	return all[len(all)-1]
}

// outcome checks the last event, written as "stale timeout 200".
func (s *site) outcome(want string) {
	s.Helper()
	e := s.lastEvent()
	equal(s, "event", strings.Join(strings.Fields(fmt.Sprintln(e.Outcome, e.Reason, e.Status)), " "), want)
}

func (s *site) backend() gateway.BackendStatus {
	synctest.Wait()
	return s.gw.Status().Backends[0]
}

func (s *site) called(want int32) {
	s.Helper()
	synctest.Wait()
	equal(s, "calls of the handler", s.calls.Load(), want)
}

func (s *site) control(c gateway.Control) {
	s.Helper()
	_, err := s.gw.SetControl(s.Context(), c)
	must(s.T, err)
}
