package gatewaytest_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/gatewaytest"
	"github.com/snowshed/snowshed/limiter"
)

func shop() (gateway.Config, *http.ServeMux) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /products/{id}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "a shovel") })
	return gateway.Config{Changes: &gateway.Changes{}, Routes: []gateway.Route{{
		Name: "product", Match: "GET /products/:id",
		Limits: []gateway.Limit{{Rate: limiter.Rate{Count: 100, Per: time.Second}}},
		Cache:  &gateway.Cache{TTL: time.Hour, StaleIfError: time.Hour},
	}}}, mux
}

func get(server http.Handler, path string) string {
	w := httptest.NewRecorder()
	server.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return fmt.Sprintf("%d %q", w.Code, w.Header().Get("Snowshed-Degraded"))
}

// printer stands in for the *testing.T of a test.
type printer struct{ testing.TB }

func (printer) Helper()                           {}
func (printer) Cleanup(func())                    {}
func (printer) Context() context.Context          { return context.Background() }
func (printer) Errorf(format string, args ...any) { fmt.Printf(format+"\n", args...) }

func Example() {
	t := printer{}
	cfg, mux := shop()
	gw := gatewaytest.New(t, cfg)
	server := gw.Middleware(mux)
	fmt.Println(get(server, "/products/1"))

	gatewaytest.Stale(t, gw)
	gatewaytest.Degrade(t, gw, "product", gateway.ReasonBreaker)
	fmt.Println(get(server, "/products/1"))
	fmt.Println(get(server, "/products/2"))

	gatewaytest.Limit(t, gw, "product")
	fmt.Println(get(server, "/products/1"))
	// Output:
	// 200 ""
	// 200 "breaker-open"
	// 503 "breaker-open"
	// 429 ""
}

func ExampleCheckMux() {
	t := printer{}
	cfg, mux := shop()
	mux.Handle("/", http.NotFoundHandler())
	cfg.Routes = append(cfg.Routes, gateway.Route{Match: "GET /product/:id"}, gateway.Route{Match: "PUT /products/:id"}, gateway.Route{Match: "/*"})
	gatewaytest.CheckMux(t, gatewaytest.New(t, cfg), mux)
	// Output:
	// gatewaytest: the server has no route for "GET /product/:id"
	// gatewaytest: the server has no route for "PUT /products/:id"
}

func TestEachStateCanBeForcedAndUndone(t *testing.T) {
	cfg, mux := shop()
	gw := gatewaytest.New(t, cfg)
	server := gw.Middleware(mux)
	expect := func(want string) {
		t.Helper()
		if got := get(server, "/products/1"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	for _, reason := range []gateway.Reason{
		gateway.ReasonSwitch, gateway.ReasonBreaker, gateway.ReasonRate, gateway.ReasonQueue, gateway.ReasonTimeout, gateway.ReasonError,
	} {
		undo := gatewaytest.Degrade(t, gw, "product", reason)
		expect(fmt.Sprintf("503 %q", reason))
		undo()
	}
	undo := gatewaytest.Limit(t, gw, "product")
	expect(`429 ""`)
	undo()
	expect(`200 ""`)

	if cache := cfg.Routes[0].Cache; cache.Jitter != nil || cache.Tags != nil {
		t.Errorf("the caller's config was changed to %+v", cache)
	}
}
