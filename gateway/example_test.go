package gateway_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/snowshed/snowshed/gateway"
)

func Example() {
	cfg, err := gateway.ParseConfig([]byte(`
routes:
  - match: GET /products/:id
    limits: [{key: ip, rate: 2/m}]
    cache: {ttl: 1m}
`))
	if err != nil {
		log.Fatal(err)
	}
	gw, err := gateway.New(nil, cfg) // or with a Redis client, for a fleet
	if err != nil {
		log.Fatal(err)
	}
	gw.Observe(func(_ *http.Request, e gateway.Event) { fmt.Println(e.Status, e.Outcome) })

	mux := http.NewServeMux()
	mux.HandleFunc("GET /products/{id}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "a snow shovel") })
	server := gw.Middleware(mux)
	for range 3 {
		server.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/products/1", nil))
	}

	if err := gw.Shutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// 200 served
	// 200 fresh
	// 429 limited
}
