package echov4_test

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov4"
	"github.com/snowshed/snowshed/gateway/gatewaytest"
	"github.com/snowshed/snowshed/limiter"
)

type app struct {
	*echo.Echo
	t      *testing.T
	gw     *gateway.Gateway
	events []gateway.Event
	calls  int
}

func newApp(t *testing.T, yaml string) *app {
	cfg, err := gateway.ParseConfig([]byte(yaml))
	if err != nil {
		t.Fatal(err)
	}
	a := &app{Echo: echo.New(), t: t, gw: gatewaytest.New(t, cfg)}
	a.Logger.SetOutput(io.Discard)
	a.gw.Observe(func(_ *http.Request, e gateway.Event) { a.events = append(a.events, e) })
	return a
}

func (a *app) count(c echo.Context) error {
	a.calls++
	return c.String(http.StatusOK, fmt.Sprint("call ", a.calls))
}

// expect takes a request as "GET /path", the start of its answer as "200 body", and headers as name and value.
func (a *app) expect(request, want string, headers ...string) http.Header {
	a.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, path, nil)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	a.ServeHTTP(w, r)
	header, body := w.Result().Header, w.Body.Bytes()
	if header.Get("Content-Encoding") == "gzip" {
		unzipped, err := gzip.NewReader(w.Body)
		if err == nil {
			body, err = io.ReadAll(unzipped)
		}
		equal(a.t, "unzipping", err, nil)
		equal(a.t, "gzip was accepted", r.Header.Get("Accept-Encoding"), "gzip")
	}
	if got := fmt.Sprintf("%d %s", w.Code, body); !strings.HasPrefix(got, want) {
		a.t.Errorf("%s: got %q, want %q", request, got, want)
	}
	return header
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// onEitherSide mounts other outside the gateway, and then inside it.
func onEitherSide(t *testing.T, yaml string, other echo.MiddlewareFunc, test func(a *app, outside bool)) {
	for _, outside := range []bool{true, false} {
		t.Run(fmt.Sprint("outside=", outside), func(t *testing.T) {
			a := newApp(t, yaml)
			if outside {
				a.Use(other, echov4.Middleware(a.gw))
			} else {
				a.Use(echov4.Middleware(a.gw), other)
			}
			test(a, outside)
		})
	}
}

const cached = `routes: [{name: a, match: /a, cache: {ttl: 1m, stale_if_error: 1h}}, {match: /spare, fallback: {body: spare}}]`

func keyAuth() echo.MiddlewareFunc {
	return middleware.KeyAuth(func(key string, c echo.Context) (bool, error) {
		echov4.SetIdentity(c, gateway.Identity{ID: key})
		return key != "wrong", nil
	})
}

func TestGzip(t *testing.T) {
	onEitherSide(t, cached, middleware.Gzip(), func(a *app, outside bool) {
		a.GET("/a", a.count)
		a.GET("/spare", func(echo.Context) error { return errors.New("down") })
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
	onEitherSide(t, cached, middleware.CORSWithConfig(middleware.CORSConfig{AllowOrigins: origins}), func(a *app, outside bool) {
		a.GET("/a", a.count)
		for _, origin := range append(origins, origins...) {
			equal(a.t, "allowed origin", a.expect("GET /a", "200", "Origin", origin).Get("Access-Control-Allow-Origin"), origin)
		}
		equal(a.t, "calls", a.calls, map[bool]int{true: 1, false: 2}[outside])
		equal(a.t, "a stranger", a.expect("GET /a", "200", "Origin", "https://three.test").Get("Access-Control-Allow-Origin"), "")
		a.expect("OPTIONS /a", "204", "Origin", origins[0], "Access-Control-Request-Method", "GET")
	})
}

func TestRequestID(t *testing.T) {
	onEitherSide(t, cached, middleware.RequestID(), func(a *app, outside bool) {
		a.GET("/a", a.count)
		first, second := a.expect("GET /a", "200 call 1")["X-Request-Id"], a.expect("GET /a", "200 call 1")["X-Request-Id"]
		equal(a.t, "ids", len(first)+len(second), 2)
		// Inside the gateway, the id is part of the handler's response.
		equal(a.t, "the hit has its own id", fmt.Sprint(first) != fmt.Sprint(second), outside)
	})
}

func TestRecover(t *testing.T) {
	onEitherSide(t, cached, middleware.Recover(), func(a *app, _ bool) {
		handler := func(c echo.Context) error {
			if c.Request().Header.Get("Do") == "panic" {
				panic("the handler broke")
			}
			return a.count(c)
		}
		a.GET("/a", handler)
		a.GET("/spare", handler)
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
	onEitherSide(t, `routes: [{match: /a, cache: {ttl: 1m}}, {match: /me, cache: {ttl: 1m, per: identity}}]`, keyAuth(), func(a *app, outside bool) {
		a.GET("/a", a.count)
		a.GET("/me", a.count)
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
	gone := echo.NewHTTPError(http.StatusNotFound, "gone")
	for _, returned := range []error{gone, fmt.Errorf("wrapped: %w", gone), echo.ErrServiceUnavailable, errors.New("plain")} {
		a := newApp(t, `{backends: {db: {}}, routes: [{match: /a, backend: db, cache: {ttl: 1m}}]}`)
		a.GET("/a", func(echo.Context) error { return returned })
		bare := httptest.NewRecorder()
		a.ServeHTTP(bare, httptest.NewRequest(http.MethodGet, "/a", nil))

		rendered, render := 0, a.HTTPErrorHandler
		a.HTTPErrorHandler = func(err error, c echo.Context) { rendered++; render(err, c) }
		a.Use(echov4.Middleware(a.gw))
		for range 2 {
			a.expect("GET /a", fmt.Sprint(bare.Code, " ", bare.Body))
		}
		equal(t, "times rendered", rendered, 2)
		equal(t, "status", a.events[1].Status, bare.Code)
		equal(t, "error", a.events[1].Err, returned)
		equal(t, "counted as a failure", a.gw.Status().Backends[0].Failures > 0, bare.Code >= 500)
	}
}

func TestHalfAResponseAndAnErrorIsNotStored(t *testing.T) {
	a := newApp(t, cached)
	a.GET("/a", func(c echo.Context) error { return errors.Join(a.count(c), io.ErrUnexpectedEOF) }, echov4.Middleware(a.gw))
	a.expect("GET /a", "503")
	a.expect("GET /a", "503")
	equal(t, "calls", a.calls, 2)
}

func TestOuterMiddlewareSeesWhatTheClientGot(t *testing.T) {
	a := newApp(t, cached)
	var status int
	a.Use(middleware.RequestLoggerWithConfig(middleware.RequestLoggerConfig{
		LogStatus: true, LogValuesFunc: func(_ echo.Context, v middleware.RequestLoggerValues) error { status = v.Status; return nil },
	}), echov4.Middleware(a.gw))
	a.GET("/spare", func(echo.Context) error { return errors.New("down") })
	a.GET("/a", func(echo.Context) error { return echo.ErrForbidden })
	a.expect("GET /spare", "200 spare")
	equal(t, "logged status", status, 200)
	a.expect("GET /a", "403")
	equal(t, "logged status", status, 403)
}

func TestLimitsInFrontOfAuthAndEachStageOnce(t *testing.T) {
	a := newApp(t, `
backends: {db: {concurrency: 1}}
routes: [{match: /api/a, backend: db, limits: [{rate: 4/h}, {key: identity, rate: 2/h}]}]`)
	a.Use(echov4.Limits(a.gw), echov4.Limits(a.gw))
	a.Group("/api", keyAuth(), echov4.Middleware(a.gw)).GET("/a", a.count, echov4.Middleware(a.gw))

	header := a.expect("GET /api/a", "200", "Authorization", "Bearer ann")
	equal(t, "RateLimit", header.Get("RateLimit"), `"ip";r=3;t=900, "identity";r=1;t=1800`)
	a.expect("GET /api/a", "200", "Authorization", "Bearer ann")
	a.expect("GET /api/a", "429", "Authorization", "Bearer ann") // the address gets its token back
	for _, status := range []string{"401", "401", "429"} {
		a.expect("GET /api/a", status, "Authorization", "Bearer wrong")
	}
	equal(t, "events", len(a.events), 4)
	equal(t, "calls of the backend", a.gw.Status().Backends[0].Calls, 2)
}

func TestShadowCountsAFloodThatFailsAuthentication(t *testing.T) {
	a := newApp(t, `{mode: shadow, routes: [{match: GET /api/a, limits: [{name: n, rate: 1/h}]}]}`)
	a.Use(echov4.Limits(a.gw))
	a.Group("/api", keyAuth(), echov4.Middleware(a.gw)).GET("/a", a.count)

	a.expect("GET /api/a", "200", "Authorization", "Bearer ann")
	a.expect("GET /api/a", "401", "Authorization", "Bearer wrong")
	a.expect("GET /api/a", "200", "Authorization", "Bearer ann")
	var outcomes []gateway.Outcome
	for _, e := range a.events {
		outcomes = append(outcomes, e.Outcome)
	}
	equal(t, "outcomes", fmt.Sprint(outcomes), "[served limited limited]")
}

func TestAnEnforcedRouteInsideAShadowedOneKeepsItsLimit(t *testing.T) {
	a := newApp(t, `{mode: shadow, routes: [{match: "/*", limits: [{name: n, rate: 1/h}]}]}`)
	a.Use(echov4.Middleware(a.gw))
	a.GET("/a", a.count, echov4.Route(a.gw, gateway.Route{
		Mode: gateway.Enforce, Limits: []gateway.Limit{{Name: "n", Rate: limiter.Rate{Count: 1, Per: time.Hour}}},
	}))
	a.expect("GET /a", "200")
	a.expect("GET /a", "429")
}

func TestRouteInCode(t *testing.T) {
	a := newApp(t, `{backends: {db: {concurrency: 1}}, routes: [{match: "/*", backend: db}]}`)
	a.Use(echov4.Middleware(a.gw))
	a.GET("/p/:id", a.count, echov4.Route(a.gw, gateway.Route{
		Backend: "db", Params: map[string]string{"id": "[0-9]"}, Cache: &gateway.Cache{TTL: time.Minute, Tags: []string{"p:{id}"}},
	}))
	a.PUT("/p/:id", a.count, echov4.Route(a.gw, gateway.Route{Name: "update", Invalidates: []string{"p:{id}"}}))
	equal(t, "Check", echov4.Check(a.gw, a.Echo), nil)

	a.expect("GET /p/x", "400")
	a.expect("GET /p/1", "200 call 1")
	equal(t, "Reload", a.gw.Reload(gateway.Config{Backends: map[string]gateway.Backend{"db": {}}}), nil)
	a.expect("GET /p/1", "200 call 1")
	undo := gatewaytest.Degrade(t, a.gw, "update", gateway.ReasonSwitch)
	a.expect("PUT /p/1", "503")
	undo()
	a.expect("PUT /p/%31", "200 call 2")
	a.expect("GET /p/1", "200 call 3")
}

func TestRouteInCodeInsideOneFromTheConfig(t *testing.T) {
	a := newApp(t, `
backends: {db: {concurrency: 1, breaker: {min_requests: 1}}}
routes: [{match: "/*", backend: db, cache: {ttl: 1m}}, {match: PUT /a}]`)
	a.Use(echov4.Middleware(a.gw))
	a.GET("/a", a.count, echov4.Route(a.gw, gateway.Route{Name: "a", Backend: "db", Cache: &gateway.Cache{Tags: []string{"a"}}}))
	a.PUT("/a", a.count, echov4.Route(a.gw, gateway.Route{Invalidates: []string{"a"}}))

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
}

func TestCheck(t *testing.T) {
	a := newApp(t, `routes: [{match: "GET /p/:id"}, {match: "PUT /p/:id"}, {match: "GET /q/:name"}, {match: "/p/*"}, {match: "/g/*"}]`)
	a.GET("/p/:id", a.count)
	a.GET("/q/:id", a.count)
	a.Group("/g", keyAuth())
	a.GET("/wrong", a.count, echov4.Route(a.gw, gateway.Route{Backend: "nothing"}))
	report := fmt.Sprint(echov4.Check(a.gw, a.Echo))
	for text, reported := range map[string]bool{
		"GET /p/:id": false, "/p/*": false, "PUT /p/:id": true, "GET /q/:name": true, "/g/*": true, "nothing": true,
	} {
		equal(t, text+" in "+report, strings.Contains(report, text), reported)
	}
	a.expect("GET /wrong", "500")
	equal(t, "calls", a.calls, 0)
}
