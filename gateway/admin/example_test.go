package admin_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/admin"
)

func Example() {
	gw, err := gateway.New(nil, gateway.Config{Routes: []gateway.Route{{Name: "search", Match: "GET /search"}}})
	if err != nil {
		log.Fatal(err)
	}
	handler, err := admin.New(gw, admin.Config{Token: "a long random string"})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = gw.Shutdown(context.Background()) }()
	defer handler.Close()

	mux := http.NewServeMux()
	mux.Handle("/admin/", http.StripPrefix("/admin", handler))

	r := httptest.NewRequest(http.MethodPost, "/admin/api/controls", strings.NewReader(`{"kind": "route-off", "target": "search", "for": "15m"}`))
	r.Header.Set("Authorization", "Bearer a long random string")
	w := httptest.NewRecorder()
	mux.ServeHTTP(w, r)
	fmt.Print(w.Body)
	// Output: {"fleet_wide":true,"message":"Applied to the whole fleet."}
}

func ExampleNewCollector() {
	gw, err := gateway.New(nil, gateway.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = gw.Shutdown(context.Background()) }()
	collector := admin.NewCollector(gw)
	defer collector.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(collector)

	families, _ := registry.Gather()
	fmt.Println(families[0].GetName())
	// Output: snowshed_cache_bytes
}
