package gateway_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redistest"
)

const onceOnly = `routes: [{name: cart, match: "POST /carts/:id", backend: db, defer: {}}, {name: note, match: POST /notes, backend: db, defer: {}}]`

// whileOff runs send with the route switched off, so that its writes are deferred.
func (c *cartService) whileOff(route string, send func()) {
	_, err := c.gw.SetControl(c.Context(), gateway.Control{Kind: gateway.ControlRouteOff, Target: route})
	must(c.T, err)
	send()
	_, err = c.gw.ClearControl(c.Context(), gateway.ControlRouteOff, route)
	must(c.T, err)
}

func (c *cartService) awaitState(accepted http.Header, want string) {
	c.Helper()
	redistest.Eventually(c.T, "the write is "+want, func() bool {
		_, h := c.send("GET " + accepted.Get("Location"))
		return h.Get("Snowshed-Write") == want
	})
}

func (c *cartService) attempts() (bodies []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range c.keys {
		bodies = append(bodies, strings.Fields(key)[0])
	}
	return bodies
}

func TestAWriteRunsAtMostOnce(t *testing.T) {
	t.Parallel()
	for mount := range mounts {
		t.Run(mount, func(t *testing.T) {
			t.Parallel()
			c := newCartService(t, `routes: [{name: cart, match: "POST /carts/:id", backend: db, defer: {}}]`).mount(mount)
			c.expect("POST /carts/1 first", "201")
			c.status.Store(http.StatusInternalServerError)
			failed := time.Now()
			c.expect("POST /carts/1 failed", "500")
			var risked, next http.Header
			c.whileOff("cart", func() { risked, next = c.expect("POST /carts/1 risked", "202"), c.expect("POST /carts/1 next", "202") })
			c.awaitState(risked, "set-aside")
			if time.Since(failed) < time.Second {
				t.Error("a write was risked just after a failure")
			}
			c.status.Store(0)
			c.awaitReceipt(next, "201 [first next]")

			aside, err := c.gw.Journal("cart").SetAside(t.Context(), "", 10)
			must(t, err)
			equal(t, "attempts, and the reason", fmt.Sprint(c.attempts(), " ", aside[0].Reason), "[first failed risked next] uncertain")
		})
	}
}

func TestTheHealthPathIsRiskedInPlaceOfWrites(t *testing.T) {
	t.Parallel()
	c := newCartService(t, onceOnly)
	config := strings.Replace(deferring, "db: {}", "db: {health: /healthz, breaker: {min_requests: 3, open_for: 200ms}}", 1)
	must(t, c.gw.Reload(parse(t, config+strings.TrimSuffix(onceOnly, "]")+`, {match: "GET /*", backend: db, cache: {ttl: 1h}}]`)))
	var asked atomic.Int32
	c.server = c.gw.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/healthz" {
			c.ServeHTTP(w, r)
		} else if asked.Add(1); c.status.Load() != 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	c.gw.Replay(c.server)
	c.expect("GET /healthz", "200") // a cached copy is no answer
	c.status.Store(http.StatusInternalServerError)
	for n := 0; asked.Load() < 2 && n < 1000; n++ {
		c.send(fmt.Sprint("POST /carts/", n, " early"))
		time.Sleep(10 * time.Millisecond)
	}

	before := len(c.attempts())
	var last http.Header
	for n := 0; asked.Load() < 4 && n < 500; n++ {
		last = c.expect(fmt.Sprint("POST /carts/x", n, " late"), "202")
		time.Sleep(20 * time.Millisecond)
	}
	equal(t, "writes risked while the path failed", len(c.attempts())-before, 0)
	c.status.Store(0)
	c.awaitState(last, "applied")
	equal(t, "set aside", c.gw.Journal("cart").Backlog().SetAside, 0)
}

func TestARedirectCountsOnlyAfterAuthentication(t *testing.T) {
	t.Parallel()
	setsIdentity := func(ctx context.Context) context.Context {
		return gateway.WithIdentity(ctx, gateway.Identity{ID: "ann"})
	}
	for name, test := range map[string]struct {
		atReplay func(context.Context) context.Context
		want     string
	}{
		"the session has ended": {func(ctx context.Context) context.Context { return ctx }, "set-aside"},
		"the session lasts":     {setsIdentity, "applied"},
		"the stored identity is believed": {func(ctx context.Context) context.Context {
			gateway.ReplayedIdentity(ctx)
			return ctx
		}, "applied"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCartService(t, onceOnly)
			c.status.Store(http.StatusSeeOther)
			protected := c.gw.Middleware(c)
			c.server = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				protected.ServeHTTP(w, r.WithContext(setsIdentity(r.Context())))
			})
			c.gw.Replay(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				protected.ServeHTTP(w, r.WithContext(test.atReplay(r.Context())))
			}))
			c.awaitState(c.expect("POST /carts/1 a", "202", "Prefer", "respond-async"), test.want)
		})
	}
}

func TestOnlyKnownCallersWritesAreDeferred(t *testing.T) {
	t.Parallel()
	c := newCartService(t, `identity: {ask: /me}
		routes: [{name: cart, match: "POST /carts/:id", backend: db, defer: {}}, {name: note, match: POST /notes, backend: db, defer: {anonymous: true}}]`)
	users := new(accounts)
	c.status.Store(http.StatusSeeOther) // after a form, and also to the login page
	c.server = c.gw.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/me" {
			c.ServeHTTP(w, r)
		} else if who, err := users.find(r); err == nil {
			fmt.Fprintf(w, `{"id": %q}`, who.ID)
		} else {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	c.gw.Replay(c.server)

	var stayed, left http.Header
	c.whileOff("cart", func() {
		c.expect("POST /carts/1 guest", "503")
		c.expect("POST /carts/1 stranger", "503", "X-Auth-Token", "invented")
		stayed, left = c.expect("POST /carts/2 ann", "202", "X-Auth-Token", "ann.1"), c.expect("POST /carts/3 bob", "202", "X-Auth-Token", "bob.1")
		users.revoked.Store("bob.1", true)
	})
	c.awaitState(stayed, "applied")
	c.awaitState(left, "set-aside")
	var note http.Header
	c.whileOff("note", func() { note = c.expect("POST /notes guest", "202") })
	c.awaitState(note, "applied")
}

func TestOnlyAReplaySaysWhenItWasAccepted(t *testing.T) {
	t.Parallel()
	c := newCartService(t, onceOnly)
	c.server = c.gw.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		accepted, err := http.ParseTime(r.Header.Get("Snowshed-Accepted"))
		fmt.Fprint(w, len(r.Header["Snowshed-Accepted"])+len(r.Header["Snowshed_accepted"]), err == nil && time.Since(accepted) < time.Minute)
	}))
	c.gw.Replay(c.server)
	forged := []string{"Snowshed-Accepted", "Mon, 01 Jan 2001 00:00:00 GMT", "SNOWSHED_ACCEPTED", "1"}
	c.expect("POST /carts/1", "200 0 false", forged...)
	c.expect("GET /no/route", "200 0 false", forged...)
	c.awaitReceipt(c.expect("POST /carts/1", "202", append(forged, "Prefer", "respond-async")...), "200 1 true")
}

func TestUsersBehindOneAddressHaveAnOrderEach(t *testing.T) {
	t.Parallel()
	c := newCartService(t, onceOnly)
	c.server = c.gw.Middleware(c)
	c.gw.Replay(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) }))
	c.whileOff("note", func() {
		c.expect("POST /notes a", "202", "Authorization", "ann")
		c.expect("POST /notes b", "202", "Cookie", "session=bob; _ga=1")
		c.expect("POST /notes c", "202")
	})
	c.expect("POST /notes d", "202", "Authorization", "ann", "Cookie", "theme=dark")
	c.expect("POST /notes e", "202", "Cookie", "session=bob; _ga=2")
	c.expect("POST /notes f", "201", "Authorization", "cy")
	c.expect("POST /notes g", "201")
}

func TestAConflictWithTheFirstAttemptIsWaitedOut(t *testing.T) {
	t.Parallel()
	c := newCartService(t, strings.ReplaceAll(onceOnly, "defer: {}", "defer: {repeatable: true}")).mount("nethttp")
	c.status.Store(http.StatusGatewayTimeout)
	tried := c.expect("POST /carts/1 tried", "202")
	c.status.Store(http.StatusConflict)
	c.awaitState(c.expect("POST /carts/2 untried", "202", "Prefer", "respond-async"), "set-aside")
	redistest.Eventually(t, "the other has had a 409 too", func() bool { return len(c.attempts()) >= 3 })
	c.status.Store(0)
	c.awaitReceipt(tried, "201 [tried]")
}

func TestNoWriteIsAcceptedThatRedisCouldLose(t *testing.T) {
	t.Parallel()
	c := &cartService{T: t}
	var err error
	c.gw, err = gateway.New(redistest.Client(t, redistest.Real(t).Addr()), parse(t, deferring+strings.Replace(onceOnly, "defer: {}", "defer: {volatile: true}", 1)))
	must(t, err)
	defer func() { must(t, c.gw.Shutdown(context.Background())) }()
	c.server = c.gw.Middleware(c)
	c.gw.Replay(c.server)
	redistest.Eventually(t, "the status says why", func() bool {
		return strings.Contains(fmt.Sprint(c.gw.Journal("note").Backlog().Warnings), "appendonly")
	})
	c.whileOff("note", func() { c.expect("POST /notes a", "503") })
	c.whileOff("cart", func() { c.expect("POST /carts/1 a", "202") })
	equal(t, "warnings of the volatile route", len(c.gw.Journal("cart").Backlog().Warnings), 0)
}
