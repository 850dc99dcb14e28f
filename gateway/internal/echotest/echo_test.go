package echotest

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/gatewaytest"
	"github.com/snowshed/snowshed/limiter"
)

const cached = `routes: [{name: a, match: /a, cache: {ttl: 1m, stale_if_error: 1h}}, {match: /spare, fallback: {body: spare}}]`

func TestGzip(t *testing.T) {
	onEitherSide(t, cached, compress{}, func(a *app, outside bool) {
		a.add("GET", "/a", a.count)
		a.add("GET", "/spare", func(echoContext) error { return errors.New("down") })
		plain := map[bool]string{true: "200 call 1", false: "200 call 2"}[outside]
		for range 2 {
			header := a.expect("GET /a", "200 call 1", "Accept-Encoding", "gzip")
			equal(a.t, "encoding", header.Get("Content-Encoding"), "gzip")
			equal(a.t, "Vary", fmt.Sprint(header["Vary"]), "[Accept-Encoding]")
			a.expect("GET /a", plain)
		}
		a.expect("GET /spare", "200 spare", "Accept-Encoding", "gzip")
		gatewaytest.Degrade(a.t, a.gw, "a", gateway.ReasonQueue)
		a.expect("GET /a?other", `503 {"type"`, "Accept-Encoding", "gzip")
	})
}

func TestCORS(t *testing.T) {
	origins := []string{"https://one.test", "https://two.test"}
	onEitherSide(t, cached, cors(origins), func(a *app, outside bool) {
		a.add("GET", "/a", a.count)
		for _, origin := range append(origins, origins...) {
			equal(a.t, "allowed origin", a.expect("GET /a", "200", "Origin", origin).Get("Access-Control-Allow-Origin"), origin)
		}
		equal(a.t, "calls", a.calls, map[bool]int{true: 1, false: 2}[outside])
		equal(a.t, "a stranger", a.expect("GET /a", "200", "Origin", "https://three.test").Get("Access-Control-Allow-Origin"), "")
		a.expect("OPTIONS /a", "204", "Origin", origins[0], "Access-Control-Request-Method", "GET")
	})
}

func TestRequestID(t *testing.T) {
	onEitherSide(t, cached, requestID{}, func(a *app, outside bool) {
		a.add("GET", "/a", a.count)
		first, second := a.expect("GET /a", "200 call 1")["X-Request-Id"], a.expect("GET /a", "200 call 1")["X-Request-Id"]
		// Inside the gateway the middleware never sees a hit, which must not repeat another request's id.
		equal(a.t, "ids", fmt.Sprint(len(first), len(second)), map[bool]string{true: "1 1", false: "1 0"}[outside])
		equal(a.t, "the hit repeats the id", fmt.Sprint(first) == fmt.Sprint(second), false)
	})
}

func TestRecover(t *testing.T) {
	onEitherSide(t, cached, recovery{}, func(a *app, _ bool) {
		handler := func(c echoContext) error {
			if c.Request().Header.Get("Do") == "panic" {
				panic("the handler broke")
			}
			return a.count(c)
		}
		a.add("GET", "/a", handler)
		a.add("GET", "/spare", handler)
		a.expect("GET /a", `500 {"message":"Internal Server Error"}`, "Do", "panic")
		equal(a.t, "outcome", a.events[0].Outcome, gateway.OutcomeFailed)
		a.expect("GET /a", "200 call 1")
		gatewaytest.Stale(a.t, a.gw)
		a.expect("GET /a", "200 call 1", "Do", "panic")
		a.expect("GET /spare", "200 spare", "Do", "panic")
		equal(a.t, "events", len(a.events), 4)
	})
}

func TestKeyAuth(t *testing.T) {
	onEitherSide(t, `routes: [{match: /a, cache: {ttl: 1m}}, {match: /me, cache: {ttl: 1m, per: identity}}]`, keyAuth{}, func(a *app, outside bool) {
		a.add("GET", "/a", a.count)
		a.add("GET", "/me", a.count)
		for i, path := range []string{"GET /a", "GET /me"} {
			a.expect(path, fmt.Sprint("200 call ", 2*i+1), "Authorization", "Bearer ann")
			a.expect(path, fmt.Sprint("200 call ", 2*i+2), "Authorization", "Bearer bob")
			a.expect(path, "401", "Authorization", "Bearer wrong")
			a.expect(path, "40")
		}
		a.expect("GET /me", map[bool]string{true: "200 call 3", false: "200 call 5"}[outside], "Authorization", "Bearer ann")
	})
}

func TestReturnedErrorsAreSeenAsTheClientSeesThem(t *testing.T) {
	for name, newError := range map[string]func(server) error{
		"HTTPError": func(s server) error { return s.httpError(http.StatusNotFound, "gone") },
		"wrapped":   func(s server) error { return fmt.Errorf("wrapped: %w", s.httpError(http.StatusNotFound, "gone")) },
		"sentinel":  func(s server) error { return s.sentinel(http.StatusServiceUnavailable) },
		"plain":     func(server) error { return errors.New("plain") },
	} {
		t.Run(name, func(t *testing.T) {
			onEachVersion(t, `{backends: {db: {}}, routes: [{match: /a, backend: db, cache: {ttl: 1m}}]}`, func(t *testing.T, a *app) {
				returned := newError(a)
				a.add("GET", "/a", func(echoContext) error { return returned })
				// The addition does not ask whether the response is committed.
				a.afterErrorHandler(func(c echoContext) error { return c.String(http.StatusTeapot, "rendered") })
				bare := httptest.NewRecorder()
				a.ServeHTTP(bare, httptest.NewRequest(http.MethodGet, "/a", nil))

				a.use(protect{})
				for range 2 {
					w := httptest.NewRecorder()
					a.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/a", nil))
					equal(t, "answer", fmt.Sprint(w.Code, " ", w.Body), fmt.Sprint(bare.Code, " ", bare.Body))
					equal(t, "times rendered", strings.Count(w.Body.String(), "rendered"), 1)
				}
				equal(t, "status", a.events[1].Status, bare.Code)
				equal(t, "error", a.events[1].Err, returned)
				equal(t, "counted as a failure", a.gw.Status().Backends[0].Failures > 0, bare.Code >= 500)
			})
		})
	}
}

func TestHalfAResponseAndAnErrorIsNotStored(t *testing.T) {
	onEachVersion(t, cached, func(t *testing.T, a *app) {
		a.add("GET", "/a", func(c echoContext) error { return errors.Join(a.count(c), io.ErrUnexpectedEOF) }, protect{})
		a.expect("GET /a", "503")
		a.expect("GET /a", "503")
		equal(t, "calls", a.calls, 2)
	})
}

func TestOuterMiddlewareSeesWhatTheClientGot(t *testing.T) {
	onEachVersion(t, cached, func(t *testing.T, a *app) {
		var status int
		a.use(logger(func(logged int, _ error) { status = logged }), protect{})
		a.add("GET", "/spare", func(echoContext) error { return errors.New("down") })
		a.add("GET", "/a", func(echoContext) error { return a.sentinel(http.StatusForbidden) })
		a.expect("GET /spare", "200 spare")
		equal(t, "logged status", status, 200)
		a.expect("GET /a", "403")
		equal(t, "logged status", status, 403)
	})
}

func TestLimitsInFrontOfAuthAndEachStageOnce(t *testing.T) {
	onEachVersion(t, `
backends: {db: {concurrency: 1}}
routes: [{match: /api/a, backend: db, limits: [{rate: 4/h}, {key: identity, rate: 2/h}]}]`, func(t *testing.T, a *app) {
		a.use(limits{}, limits{})
		a.group("/api", keyAuth{}, protect{})("GET", "/a", a.count, protect{})

		header := a.expect("GET /api/a", "200", "Authorization", "Bearer ann")
		equal(t, "RateLimit", header.Get("RateLimit"), `"ip";r=3;t=900, "identity";r=1;t=1800`)
		a.expect("GET /api/a", "200", "Authorization", "Bearer ann")
		a.expect("GET /api/a", "429", "Authorization", "Bearer ann") // the address gets its token back
		for _, status := range []string{"401", "401", "429"} {
			a.expect("GET /api/a", status, "Authorization", "Bearer wrong")
		}
		equal(t, "events", len(a.events), 6)
		equal(t, "calls of the backend", a.gw.Status().Backends[0].Calls, 2)
	})
}

func TestLimitsInFrontOfAuthHoldForEverySpelling(t *testing.T) {
	onEachVersion(t, `routes: [{match: "/admin/*", limits: [{rate: 2/h, count: [401]}]}, {match: /health}]`, func(_ *testing.T, a *app) {
		a.use(limits{})
		a.group("/admin", keyAuth{}, protect{})("GET", "/*", a.count)
		a.add("GET", "/health", a.count)
		for _, status := range []string{"401", "401", "429"} {
			a.expect("GET /admin/x/../../health", status, "Authorization", "Bearer wrong")
		}
	})
}

func TestShadowCountsAFloodThatFailsAuthentication(t *testing.T) {
	onEachVersion(t, `{mode: shadow, routes: [{match: GET /api/a, limits: [{name: n, rate: 1/h}]}]}`, func(t *testing.T, a *app) {
		a.use(limits{})
		a.group("/api", keyAuth{}, protect{})("GET", "/a", a.count)

		a.expect("GET /api/a", "200", "Authorization", "Bearer ann")
		a.expect("GET /api/a", "401", "Authorization", "Bearer wrong")
		a.expect("GET /api/a", "200", "Authorization", "Bearer ann")
		var outcomes []gateway.Outcome
		for _, e := range a.events {
			outcomes = append(outcomes, e.Outcome)
		}
		equal(t, "outcomes", fmt.Sprint(outcomes), "[served limited limited]")
	})
}

func TestAnEnforcedRouteInsideAShadowedOneKeepsItsLimit(t *testing.T) {
	onEachVersion(t, `{mode: shadow, routes: [{match: "/*", limits: [{name: n, rate: 1/h}]}]}`, func(t *testing.T, a *app) {
		a.use(protect{})
		a.add("GET", "/a", a.count, route{
			Mode: gateway.Enforce, Limits: []gateway.Limit{{Name: "n", Rate: limiter.Rate{Count: 1, Per: time.Hour}}},
		})
		a.expect("GET /a", "200")
		a.expect("GET /a", "429")
	})
}

func TestRouteInCode(t *testing.T) {
	onEachVersion(t, `{backends: {db: {concurrency: 1}}, routes: [{match: "/*", backend: db}]}`, func(t *testing.T, a *app) {
		a.use(protect{})
		a.add("GET", "/p/:id", a.count, route{
			Backend: "db", Params: map[string]string{"id": "[0-9]"}, Cache: &gateway.Cache{TTL: time.Minute, Tags: []string{"p:{id}"}},
		})
		a.add("PUT", "/p/:id", a.count, route{Name: "update", Invalidates: []string{"p:{id}"}})
		equal(t, "Check", a.check(), nil)

		a.expect("GET /p/x", "400")
		a.expect("GET /p/1", "200 call 1")
		equal(t, "Reload", a.gw.Reload(gateway.Config{Backends: map[string]gateway.Backend{"db": {}}}), nil)
		a.expect("GET /p/1", "200 call 1")
		undo := gatewaytest.Degrade(t, a.gw, "update", gateway.ReasonSwitch)
		a.expect("PUT /p/1", "503")
		undo()
		a.expect("PUT /p/%31", "200 call 2")
		a.expect("GET /p/1", "200 call 3")
	})
}

func TestRouteInCodeInsideOneFromTheConfig(t *testing.T) {
	onEachVersion(t, `
backends: {db: {concurrency: 1, breaker: {min_requests: 1}}}
routes: [{match: "/*", backend: db, cache: {ttl: 1m}}, {match: PUT /a}]`, func(t *testing.T, a *app) {
		a.use(protect{})
		a.add("GET", "/a", a.count, route{Name: "a", Backend: "db", Cache: &gateway.Cache{Tags: []string{"a"}}})
		a.add("PUT", "/a", a.count, route{Invalidates: []string{"a"}})

		undo := gatewaytest.Degrade(t, a.gw, "a", gateway.ReasonSwitch)
		a.expect("GET /a", "503")
		equal(t, "event", fmt.Sprintln(a.events[0].Route, a.events[0].Outcome), "a busy\n")
		equal(t, "the breaker after our own refusal", a.gw.Status().Backends[0].Breaker, "closed")
		undo()
		a.expect("GET /a", "200 call 1")
		a.expect("GET /a", "200 call 1")
		a.expect("PUT /a", "200 call 2")
		a.expect("GET /a", "200 call 3")
		equal(t, "events", len(a.events), 5)
	})
}

func TestCheck(t *testing.T) {
	onEachVersion(t, `routes: [{match: "GET /p/:id"}, {match: "PUT /p/:id"}, {match: "GET /q/:name"}, {match: "/p/*"}, {match: "/g/*"}]`, func(t *testing.T, a *app) {
		a.add("GET", "/p/:id", a.count)
		a.add("GET", "/q/:id", a.count)
		a.group("/g", keyAuth{})
		a.add("GET", "/wrong", a.count, route{Backend: "nothing"})
		report := fmt.Sprint(a.check())
		for text, reported := range map[string]bool{
			"GET /p/:id": false, "/p/*": false, "PUT /p/:id": true, "GET /q/:name": true, "/g/*": true, "nothing": true,
		} {
			equal(t, text+" in "+report, strings.Contains(report, text), reported)
		}
		a.expect("GET /wrong", "500")
		equal(t, "calls", a.calls, 0)
	})
}
