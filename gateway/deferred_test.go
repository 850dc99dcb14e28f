package gateway_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov4"
	"github.com/snowshed/snowshed/internal/redistest"
)

const deferring = "secret: 0123456789abcdef0123456789abcdef\nredis: {timeout: 2s}\nbackends: {db: {}}\n"

// cartService is an application whose database can be down, in real time.
type cartService struct {
	*testing.T
	gw     *gateway.Gateway
	redis  redistest.Server
	server http.Handler
	// status is what the handler answers, if not 201.
	status atomic.Int32

	mu            sync.Mutex
	applied, keys []string
}

func newCartService(t *testing.T, yaml string) *cartService {
	c := &cartService{T: t, redis: redistest.Durable(t)}
	gw, err := gateway.New(redistest.Client(t, c.redis.Addr()), parse(t, deferring+yaml))
	must(t, err)
	t.Cleanup(func() { _ = gw.Shutdown(context.Background()) }) // Redis may have been killed
	redistest.Eventually(t, "Redis is reached", func() bool { return gw.Status().Redis.Healthy })
	c.gw = gw
	return c
}

func (c *cartService) mount(name string) *cartService {
	c.server = mounts[name](&site{T: c.T, gw: c.gw}, []string{"/carts/:id", "/carts/:id/items"}, c)
	c.gw.Replay(c.server)
	return c
}

func (c *cartService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.Method != http.MethodGet {
		c.keys = append(c.keys, string(body)+" "+r.Header.Get("Idempotency-Key"))
		if status := c.status.Load(); status != 0 {
			w.WriteHeader(int(status))
			return
		}
		c.applied = append(c.applied, string(body))
		w.WriteHeader(http.StatusCreated)
	}
	fmt.Fprint(w, c.applied)
}

// expect takes a request as "POST /path body", and the start of its answer as "201 body".
func (c *cartService) expect(request, want string, header ...string) http.Header {
	c.Helper()
	got, h := c.send(request, header...)
	if !strings.HasPrefix(got, want) {
		c.Errorf("%.60s: got %q, want %q", request, got, want)
	}
	return h
}

func (c *cartService) send(request string, header ...string) (string, http.Header) {
	parts := strings.SplitN(request+" ", " ", 3)
	w, r := httptest.NewRecorder(), httptest.NewRequest(parts[0], parts[1], strings.NewReader(strings.TrimSpace(parts[2])))
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	c.server.ServeHTTP(w, r)
	return fmt.Sprint(w.Code, " ", w.Body), w.Header()
}

func (c *cartService) awaitReceipt(accepted http.Header, want string) {
	c.Helper()
	redistest.Eventually(c.T, "the receipt answers "+want, func() bool {
		got, _ := c.send("GET " + cmp.Or(accepted.Get("Location"), "/none"))
		return strings.HasPrefix(got, want)
	})
}

func TestDeferredWritesAreReplayedInOrder(t *testing.T) {
	t.Parallel()
	for mount := range mounts {
		t.Run(mount, func(t *testing.T) {
			t.Parallel()
			c := newCartService(t, `routes:
			  - {match: "GET /carts/:id", backend: db, cache: {ttl: 1h, tags: ["cart:{id}"]}}
			  - {match: "POST /carts/:id/items", backend: db, params: {id: "[0-9]"}, defer: {repeatable: true, max_body: 1KiB}, invalidates: ["cart:{id}"], limits: [{rate: 5/h}]}
			  - {match: "DELETE /carts/:id", backend: db, defer: {repeatable: true, order_by: "param:id"}}`).mount(mount)
			c.expect("POST /carts/1/items a", "201 [a]")
			c.status.Store(http.StatusUnprocessableEntity)
			c.expect("POST /carts/1/items bad", "422")

			c.status.Store(http.StatusInternalServerError)
			first := c.expect("POST /carts/1/items b", "202")
			joined := c.expect("DELETE /carts/1 c", "202")
			last := c.expect("POST /carts/1/items d", "202")
			equal(t, "reasons", first.Get("Snowshed-Degraded")+" "+joined.Get("Snowshed-Degraded"), "backend-error backlog")
			c.expect("POST /carts/x/items e", "400")
			c.expect("POST /carts/1/items "+strings.Repeat("e", 1025), "413")
			c.expect("POST /carts/1/items e", "429")
			c.expect("GET "+first.Get("Location"), "202")
			c.expect("GET /_snowshed/receipts/guess", "404")
			c.expect("GET /carts/1", "200 [a]")

			c.status.Store(0)
			c.awaitReceipt(last, "201 [a b c d]")
			c.awaitReceipt(first, "201 [a b]")
			c.expect("GET /carts/1", "200 [a b c d]")
			keys := slices.Compact(slices.DeleteFunc(c.keys, func(k string) bool { return !strings.HasPrefix(k, "b ") }))
			if len(keys) != 1 || len(keys[0]) < 30 {
				t.Errorf("the attempts of one write had the keys %q", keys)
			}
		})
	}
}

func TestNothingIsAcknowledgedThatIsNotStored(t *testing.T) {
	t.Parallel()
	c := newCartService(t, `routes: [{match: "POST /carts/:id", backend: db, defer: {repeatable: true, max: 1}}]`).mount("nethttp")
	c.status.Store(http.StatusInternalServerError)
	accepted := c.expect("POST /carts/1 a", "202")
	c.expect("POST /carts/2 b", "503")

	c.redis.Kill()
	c.expect("POST /carts/2 b", "503")
	c.expect("GET "+accepted.Get("Location"), "503")
	c.status.Store(0)
	equal(t, "reason", c.expect("POST /carts/1 c", "503").Get("Snowshed-Degraded"), "backlog")
	c.expect("POST /carts/2 d", "201", "Prefer", "respond-async")
}

func TestDeferWithIdempotencyAndRespondAsync(t *testing.T) {
	t.Parallel()
	c := newCartService(t, `routes: [{match: "POST /carts/:id", backend: db, defer: {repeatable: true}, idempotency: {}}]`).mount("echov5")
	first := c.expect("POST /carts/1 a", "202", "Prefer", "respond-async", "Idempotency-Key", "k")
	equal(t, "headers", first.Get("Preference-Applied")+first.Get("Snowshed-Degraded"), "respond-async")
	c.awaitReceipt(first, "201 [a]")
	equal(t, "the repeat's receipt", c.expect("POST /carts/1 a", "202", "Idempotency-Key", "k").Get("Location"), first.Get("Location"))
	equal(t, "attempts", fmt.Sprint(c.keys), "[a k]")
}

func TestRespondAsyncLeavesRoomForAnOutage(t *testing.T) {
	t.Parallel()
	c := newCartService(t, `routes: [{match: "POST /carts/:id", name: cart, backend: db, defer: {repeatable: true, max: 2}}]`).mount("nethttp")
	c.status.Store(http.StatusBadRequest)
	c.expect("POST /carts/1 bad", "202", "Prefer", "respond-async")
	redistest.Eventually(t, "it is set aside", func() bool { return c.gw.Journal("cart").Backlog().SetAside == 1 })
	c.expect("POST /carts/1 bad", "400", "Prefer", "respond-async")
	c.status.Store(http.StatusInternalServerError)
	c.expect("POST /carts/2 good", "202")
}

func TestAReplayPassesAuthenticationAsItsFirstCaller(t *testing.T) {
	t.Parallel()
	c := newCartService(t, "receipt_path: /api/receipts")
	var expired atomic.Bool
	e := echo.New()
	api := e.Group("/api", func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(ec echo.Context) error {
			if _, ok := gateway.ReplayedIdentity(ec.Request().Context()); !ok && expired.Load() {
				return echo.ErrUnauthorized
			} else if !ok {
				echov4.SetIdentity(ec, gateway.Identity{ID: ec.Request().Header.Get("User")})
			}
			return next(ec)
		}
	})
	api.POST("/carts/:id", func(ec echo.Context) error {
		if !expired.Load() {
			return echo.ErrServiceUnavailable
		}
		who, _ := gateway.ReplayedIdentity(ec.Request().Context())
		return ec.String(http.StatusCreated, who.ID+" at "+ec.RealIP())
	}, echov4.Route(c.gw, gateway.Route{Backend: "db", Defer: &gateway.Defer{Repeatable: true}}))
	c.server = e

	if err := echov4.Check(c.gw, e); err == nil || !strings.Contains(err.Error(), "Replay") || !strings.Contains(err.Error(), "GET /api/receipts/:token") {
		t.Errorf("Check: %v", err)
	}
	c.expect("POST /api/carts/1", "503") // nothing could replay it
	path, receipts := c.gw.Receipts()
	e.GET(path+":token", echo.WrapHandler(receipts))
	c.gw.Replay(e)
	must(t, echov4.Check(c.gw, e))

	known, anonymous := c.expect("POST /api/carts/1", "202", "User", "ann"), c.expect("POST /api/carts/2", "202")
	expired.Store(true)
	c.awaitReceipt(known, "201 ann at 192.0.2.1")
	c.awaitReceipt(anonymous, "401")
}

func TestDeferredWritesOutlastAReload(t *testing.T) {
	t.Parallel()
	const removed = `{match: "DELETE /carts/:id", name: removed, backend: db, defer: {repeatable: true, order_by: none}}`
	c := newCartService(t, `routes: [{match: "POST /carts/:id", name: old, backend: db, defer: {repeatable: true}}, `+removed+`]`).mount("proxy")
	c.status.Store(http.StatusServiceUnavailable)
	renamed, orphan := c.expect("POST /carts/1 a", "202"), c.expect("DELETE /carts/1 b", "202")

	const kept = `routes: [{match: "POST /carts/:cart", name: new, backend: db, defer: {repeatable: true}}`
	must(t, c.gw.Reload(parse(t, deferring+kept+"]")))
	c.status.Store(0)
	behind := c.expect("POST /carts/1 c", "202")
	c.awaitReceipt(renamed, "201 [a]")
	c.awaitReceipt(behind, "201 [a c]")
	c.awaitReceipt(orphan, "502")
	list, err := c.gw.Journal("removed").SetAside(t.Context(), "", 10)
	if err != nil || len(list) != 1 || list[0].Reason != "no-route" || list[0].Target != "DELETE /carts/1" {
		t.Fatalf("set aside: %+v, %v", list, err)
	}

	must(t, c.gw.Reload(parse(t, deferring+kept+", "+removed+"]")))
	_, err = c.gw.Journal("removed").Retry(t.Context(), list[0].ID)
	must(t, err)
	c.awaitReceipt(orphan, "201 [a c b]")
}

func TestShadowAndOffDeferNothing(t *testing.T) {
	t.Parallel()
	c := newCartService(t, `routes: [{match: "POST /carts/:id", mode: shadow, defer: {repeatable: true}}, {match: "PUT /carts/:id", mode: off, defer: {repeatable: true}}]`).mount("echov4")
	var outcomes []gateway.Outcome
	c.gw.Observe(func(_ *http.Request, e gateway.Event) { outcomes = append(outcomes, e.Outcome) })
	c.status.Store(http.StatusInternalServerError)
	c.expect("POST /carts/1 a", "500", "Prefer", "respond-async")
	c.expect("PUT /carts/1 b", "500")
	equal(t, "outcomes and keys", fmt.Sprintf("%s %q", outcomes, c.keys), `[deferred failed] ["a " "b "]`)
}

func TestAWriteThatTimedOutIsGivenTimeToCommit(t *testing.T) {
	t.Parallel()
	c := newCartService(t, `routes: [{match: "POST /carts/:id", timeout: 500ms, defer: {repeatable: true}}]`)
	var firstEnded atomic.Pointer[time.Time]
	c.server = c.gw.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if ended := firstEnded.Load(); ended != nil {
			fmt.Fprint(w, time.Since(*ended) > 900*time.Millisecond)
			return
		}
		<-r.Context().Done()
		firstEnded.Store(new(time.Now()))
	}))
	c.gw.Replay(c.server)
	c.awaitReceipt(c.expect("POST /carts/1", "202"), "200 true")
}

func TestWhatDeferNeeds(t *testing.T) {
	t.Parallel()
	const route = "\nroutes: [{match: POST /a, defer: {}}]"
	for yaml, want := range map[string]string{
		route:                      "needs a secret",
		"secret: tooshort" + route: "needs 32",
		deferring + route:          "there is no Redis",
		deferring + "routes: [{match: GET /a, defer: {}}]":                      "is for writes",
		deferring + `routes: [{match: POST /a, defer: {order_by: "param:id"}}]`: "no parameter",
		"routes: [{match: POST /a, idempotency: {max_body: 1GiB}}]":             "above 4MiB",
		"receipt_path: /":                   "not a plain path",
		"backends: {db: {health: healthz}}": "such as /healthz",
	} {
		cfg, err := gateway.ParseConfig([]byte(yaml))
		if err == nil {
			_, err = gateway.New(nil, cfg)
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "tooshort") {
			t.Errorf("%s: got %v, want %q", yaml, err, want)
		}
	}
}
