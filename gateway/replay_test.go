package gateway_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redistest"
)

const deferredCart = `routes: [{name: cart, match: "POST /carts/:id", backend: db, defer: {}}, {name: audit, match: /audit}]`

func (c *cartService) switchOff(route string) (on func()) {
	_, err := c.gw.SetControl(c.Context(), gateway.Control{Kind: gateway.ControlRouteOff, Target: route})
	must(c.T, err)
	return func() {
		_, err := c.gw.ClearControl(c.Context(), gateway.ControlRouteOff, route)
		must(c.T, err)
	}
}

func (c *cartService) awaitJournal(waiting, setAside int) {
	c.Helper()
	redistest.Eventually(c.T, fmt.Sprintf("%d wait and %d are set aside", waiting, setAside), func() bool {
		b := c.gw.Journal("cart").Backlog()
		return b.Waiting == waiting && b.SetAside == setAside
	})
}

func (c *cartService) wantApplied(want string) {
	c.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	equal(c, "applied", fmt.Sprint(c.applied), want)
}

func TestAReplayThatALoginPageAnswersIsKept(t *testing.T) {
	t.Parallel()
	c := newCartService(t, deferredCart)
	var loggedOut atomic.Bool
	protected := c.gw.Middleware(c)
	c.server = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if loggedOut.Load() {
			fmt.Fprint(w, "please log in")
			return
		}
		protected.ServeHTTP(w, r)
	})
	c.gw.Replay(c.server)
	on := c.switchOff("cart")
	accepted := c.expect("POST /carts/1 a", "202")
	loggedOut.Store(true)
	on()
	c.awaitJournal(0, 1)
	c.wantApplied("[]")

	loggedOut.Store(false)
	aside, err := c.gw.Journal("cart").SetAside(t.Context(), "", 1)
	must(t, err)
	_, err = c.gw.Journal("cart").Retry(t.Context(), aside[0].ID)
	must(t, err)
	c.awaitReceipt(accepted, "201 [a]")
}

func TestABacklogIsAppliedOnceInShadow(t *testing.T) {
	t.Parallel()
	c := newCartService(t, deferredCart).mount("echov4")
	c.switchOff("cart")
	var receipts []http.Header
	for _, item := range []string{"a", "b", "c"} {
		receipts = append(receipts, c.expect("POST /carts/1 "+item, "202"))
	}
	overRate := strings.Replace(deferring, "db: {}", "db: {rate: 1/h}", 1)
	must(t, c.gw.Reload(parse(t, "mode: shadow\n"+overRate+deferredCart)))
	c.awaitReceipt(receipts[2], "201 [a b c]")
}

func TestARequestThatAReplayMakesIsNoReplay(t *testing.T) {
	t.Parallel()
	for name, derive := range map[string]func(*http.Request) *http.Request{
		"new": func(r *http.Request) *http.Request {
			return httptest.NewRequestWithContext(r.Context(), http.MethodPost, "/audit", nil)
		},
		"cloned": func(r *http.Request) *http.Request {
			r = r.Clone(r.Context())
			r.URL.Path, r.Body, r.ContentLength = "/audit", http.NoBody, 0
			return r
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCartService(t, deferredCart)
			var audits atomic.Int32
			c.gw.Observe(func(_ *http.Request, e gateway.Event) {
				if e.Route == "audit" {
					audits.Add(1)
				}
			})
			c.server = c.gw.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				c.server.ServeHTTP(httptest.NewRecorder(), derive(r))
				c.ServeHTTP(w, r)
			}))
			c.gw.Replay(c.server)
			c.switchOff("audit")
			on := c.switchOff("cart")
			accepted := c.expect("POST /carts/1 a", "202")
			on()
			c.awaitReceipt(accepted, "201 [a]")
			equal(t, "events of the inner request", audits.Load(), 1)
		})
	}
}

func TestAReplayHasTheServersContext(t *testing.T) {
	t.Parallel()
	type key string
	c := newCartService(t, deferredCart)
	server := httptest.NewUnstartedServer(c.gw.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		fmt.Fprintln(w, ctx.Value(key("pool")), ctx.Value(key("connection")), ctx.Value(http.ServerContextKey) != nil, ctx.Value(http.LocalAddrContextKey))
	})))
	server.Config.BaseContext = func(net.Listener) context.Context { return context.WithValue(context.Background(), key("pool"), "db") }
	server.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		return context.WithValue(ctx, key("connection"), "somebody's")
	}
	server.Start()
	defer server.Close()
	c.server = server.Config.Handler

	on := c.switchOff("cart")
	res, err := server.Client().Post(server.URL+"/carts/1", "text/plain", nil)
	must(t, err)
	must(t, res.Body.Close())
	on()
	c.awaitReceipt(res.Header, fmt.Sprint("200 db <nil> true ", server.Listener.Addr()))
}

func TestTheChain(t *testing.T) {
	runScenarios(t, []scenario{{
		name: "runs a write with a key to its end on a route with no timeout", config: `routes: [{match: POST /orders, idempotency: {}}]`,
		run: func(s *site) {
			ctx, hangUp := context.WithTimeout(s.Context(), time.Second)
			defer hangUp()
			if res, err := s.transport.RoundTrip(newRequest(ctx, "POST /orders", "Idempotency-Key: k", "Take: 2s")); err == nil {
				s.Errorf("the client that left got %s", res.Status)
			}
			time.Sleep(5 * time.Second)
			s.do("POST /orders", "Idempotency-Key: k", "Take: 2s").says("call 1").has("Idempotent-Replayed", "true")
			s.called(1)
		},
	}, {
		name: "leaves a guard its route and caller after the request has ended", inProcess: true,
		config: `{backends: {db: {rate: 1/h}}, routes: [{match: /shadowed, mode: shadow}, {match: /enforced}]}`,
		run: func(s *site) {
			var kept []context.Context
			s.handle(func(w http.ResponseWriter, r *http.Request) {
				kept = append(kept, context.WithoutCancel(r.Context()))
				obey(w, r)
			})
			s.do("/shadowed", "Peer: 192.0.2.7:1")
			s.do("/enforced")
			equal(s, "address", s.gw.AddressFrom(kept[0]).String(), "192.0.2.7")
			for i, ctx := range []context.Context{kept[0], kept[0], kept[1], kept[1]} {
				err := s.gw.Guard("db", 0)(ctx, false, func(context.Context) error { return nil })
				equal(s, fmt.Sprint("call ", i, " is refused"), err != nil, i == 3)
			}
		},
	}, {
		name: "is shallow on a miss", config: `{backends: {db: {}}, routes: [{match: /a, backend: db, cache: {ttl: 1m}}]}`, inProcess: true,
		run: func(s *site) {
			var ours []string
			s.handle(func(http.ResponseWriter, *http.Request) {
				callers := make([]uintptr, 64)
				for frames, more := runtime.CallersFrames(callers[:runtime.Callers(0, callers)]), true; more; {
					var f runtime.Frame
					if f, more = frames.Next(); strings.HasPrefix(f.Function, module) && !strings.HasSuffix(f.File, "_test.go") {
						ours = append(ours, strings.TrimPrefix(f.Function, module))
					}
				}
			})
			s.do("/a")
			if len(ours) == 0 || len(ours) > 10 || strings.Contains(fmt.Sprint(ours), "cache") {
				s.Errorf("above the handler: %q", ours)
			}
		},
	}})
}
