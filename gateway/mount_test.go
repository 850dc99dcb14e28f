package gateway_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/gatewaytest"
)

func ask(h http.Handler, method, path, token string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
	r.Header.Set("X-Auth-Token", token)
	h.ServeHTTP(w, r)
	return w
}

func TestLimitsStandBeforeAuthenticationInNetHTTP(t *testing.T) {
	gw := gatewaytest.New(t, parse(t, `routes:
		- {match: GET /notes, limits: [{key: ip, rate: 20/h}, {key: identity, rate: 3/h}]}
		- {match: POST /login, limits: [{key: ip, rate: 2/h, count: [401]}]}`))
	outcomes := map[gateway.Outcome]int{}
	gw.Observe(func(_ *http.Request, e gateway.Event) { outcomes[e.Outcome]++ })
	lookups, app := 0, gw.Middleware(http.HandlerFunc(obey))
	server := gw.Limits(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		lookups++
		if _, ok := w.(http.Hijacker); !ok && r.URL.Path != "/other" {
			t.Error("a WebSocket could not take the connection")
		}
		switch r.Header.Get("X-Auth-Token") {
		case "ann":
			app.ServeHTTP(w, r.WithContext(gateway.WithIdentity(r.Context(), gateway.Identity{ID: "ann"})))
		case "down":
			w.WriteHeader(http.StatusInternalServerError)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))

	for _, want := range []int{200, 200, 200, 429} {
		equal(t, "a user", ask(server, "GET", "/notes", "ann").Code, want)
	}
	ask(server, "GET", "/notes", "down")
	equal(t, "failures of authentication", outcomes[gateway.OutcomeFailed], 1)
	lookups = 0
	for i := range 60 {
		ask(server, "GET", []string{"/notes", "/notes/"}[i%2], fmt.Sprint("bad", i))
	}
	equal(t, "lookups in a flood", lookups, 20-4)

	for i, want := range []int{200, 200, 200, 401, 401, 429} {
		equal(t, "a login", ask(server, "POST", "/login", []string{"ann", "guess"}[i/3]).Code, want)
	}
	equal(t, "a path with no route", ask(server, "GET", "/other", "").Code, 401)
}

func TestARouteInGoUnderAServeMux(t *testing.T) {
	gw, mux, calls := gatewaytest.New(t, parse(t, "{}")), http.NewServeMux(), 0
	count := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		calls++
		fmt.Fprint(w, calls)
	})
	cached := &gateway.Cache{TTL: time.Hour, Public: true, Tags: []string{"product:{id}"}}
	mux.Handle("GET /products/{id}", gw.Route(gateway.Route{Cache: cached})(count))
	mux.Handle("PUT /products/{key}", gw.Route(gateway.Route{Match: "PUT /products/:id", Invalidates: cached.Tags})(count))
	mux.Handle("/v2/", http.StripPrefix("/v2", mux))
	mux.Handle("PUT /stock/{id}", gw.Route(gateway.Route{Match: "PUT /v2/stock/:id", Invalidates: cached.Tags})(count))
	mux.Handle("GET /wrong/{name}", gw.Route(gateway.Route{Cache: cached})(count))
	must(t, gw.Check(mux))

	for _, step := range []string{
		"GET /products/7 1", "GET /products/8 2", "GET /products/7 1", "PUT /products/7 3",
		"GET /products/7 4", "GET /products/8 2", "PUT /v2/stock/8 5", "GET /products/8 6",
	} {
		words := strings.Fields(step)
		equal(t, step, ask(mux, words[0], words[1], "").Body.String(), words[2])
	}
	equal(t, "a route whose tag names no parameter", ask(mux, "GET", "/wrong/1", "").Code, 500)
	if err := gw.Check(mux); err == nil || !strings.Contains(err.Error(), "id") {
		t.Errorf("Check found %v", err)
	}
}

func TestCheckFindsRoutesThatTheServerLacks(t *testing.T) {
	gw := gatewaytest.New(t, parse(t, `routes: [{match: "GET /products/:id"}, {match: /login}, {match: GET /}, {match: "/*"},
		{match: "PUT /products/:id"}, {match: "GET /product/:id"}]`))
	const want = "the server has no route for \"PUT /products/:id\"\nthe server has no route for \"GET /product/:id\""
	mux := http.NewServeMux()
	patterns := []string{"GET /products/{key}", "POST /login", "GET /{$}", "GET /files/{path...}"}
	for _, pattern := range patterns {
		mux.Handle(pattern, http.NotFoundHandler())
	}
	for router, err := range map[string]error{
		"ServeMux": gw.Check(mux),
		"patterns": gw.CheckRoutes(patterns...),
		"chi":      gw.CheckRoutes("GET /products/{key:[0-9]{1,9}}", "/login", "GET /", "GET /*"),
		"Gin":      gw.CheckRoutes("GET /products/:key", "POST /login", "GET /", "GET /files/*path"),
	} {
		equal(t, router, fmt.Sprint(err), want)
	}
}
