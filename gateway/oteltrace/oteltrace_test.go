package oteltrace_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/oteltrace"
)

const policy = `
backends: {db: {}}
routes:
  - {name: product, match: /products/:id, backend: db, cache: {ttl: 1m, stale_if_error: 1h}}
  - {name: search, match: GET /search, limits: [{name: searches, rate: 1/s, wait: 2s}]}
  - {name: login, match: GET /login, limits: [{name: attempts, rate: 1/h}]}
  - {name: trial, match: GET /trial, mode: shadow}`

func TestTheSpanSaysWhatTheGatewayDid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, err := gateway.ParseConfig([]byte(policy))
		if err != nil {
			t.Fatal(err)
		}
		gw, err := gateway.New(nil, cfg)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = gw.Shutdown(context.Background()) }()
		gw.Observe(oteltrace.Annotate)
		status := http.StatusOK
		app := gw.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
		tracer := sdktrace.NewTracerProvider().Tracer("test")

		expect := func(line, want string) {
			t.Helper()
			method, target, _ := strings.Cut(line, " ")
			ctx, span := tracer.Start(t.Context(), line)
			app.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, method, target, nil))
			span.End()
			set := attribute.NewSet(span.(sdktrace.ReadOnlySpan).Attributes()...)
			if got := strings.ReplaceAll(set.Encoded(attribute.DefaultEncoder()), "snowshed.", ""); got != want {
				t.Errorf("%s:\n got %s\nwant %s", line, got, want)
			}
		}
		expect("GET /products/1", "backend=db,cache=miss,outcome=served,route=product,wait=0")
		expect("GET /products/1", "backend=db,cache=hit,outcome=fresh,route=product,wait=0")
		expect("PUT /products/2", "backend=db,outcome=served,route=product,wait=0")
		expect("GET /search", "outcome=served,route=search,wait=0")
		expect("GET /search", "outcome=served,route=search,wait=1")
		expect("GET /trial", "outcome=served,route=trial,shadow=true,wait=0")
		expect("GET /elsewhere", "")

		app.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/login", nil)) // with no span
		expect("GET /login", "limit=attempts,outcome=limited,route=login,wait=0")

		time.Sleep(2 * time.Minute)
		status = http.StatusBadGateway
		expect("GET /products/1", "backend=db,cache=stale,outcome=stale,reason=backend-error,route=product,wait=0")
	})
}
