// Package gatewaytest helps an application test how it behaves behind a
// gateway, with no Redis and no waiting.
package gatewaytest

import (
	"context"
	"net/http"
	"slices"
	"testing"

	"github.com/snowshed/snowshed/gateway"
)

// everyCopy is the tag that New adds to each cached route.
const everyCopy = "gatewaytest"

// New starts a gateway that keeps everything in memory, whatever cfg says of
// Redis, and adds no jitter to the TTLs of cfg's routes. It ends with the test.
func New(t testing.TB, cfg gateway.Config) *gateway.Gateway {
	t.Helper()
	cfg.Redis, cfg.Changes, cfg.Routes = nil, nil, slices.Clone(cfg.Routes)
	for i, route := range cfg.Routes {
		if route.Cache != nil {
			cache := *route.Cache
			cache.Jitter, cache.Tags = new(0.0), append(slices.Clip(cache.Tags), everyCopy)
			cfg.Routes[i].Cache = &cache
		}
	}
	gw, err := gateway.New(nil, cfg)
	must(t, err)
	t.Cleanup(func() { must(t, gw.Shutdown(context.Background())) })
	return gw
}

// Limit makes the named route answer 429, by shutting its limits, until undo
// is called. Other routes that share one of them by its name answer 429 too.
func Limit(t testing.TB, gw *gateway.Gateway, route string) (undo func()) {
	t.Helper()
	var controls []gateway.Control
	for _, rt := range gw.Status().Routes {
		if rt.Name != route {
			continue
		}
		for limit := range rt.Limits {
			controls = append(controls, gateway.Control{Kind: gateway.ControlLimitShut, Target: limit})
		}
	}
	if controls == nil {
		t.Fatalf("gatewaytest: no route with a limit is named %q", route)
	}
	return set(t, gw, controls...)
}

// Degrade sends the named route's cache misses down the ladder for that reason, until undo is called.
func Degrade(t testing.TB, gw *gateway.Gateway, route string, reason gateway.Reason) (undo func()) {
	t.Helper()
	return set(t, gw, gateway.Control{Kind: gateway.ControlRouteOff, Target: route, Reason: reason})
}

// Stale ends the freshness of every copy cached by the routes given to New.
// For a route given in code, call Expire with one of its tags.
func Stale(t testing.TB, gw *gateway.Gateway) {
	t.Helper()
	must(t, gw.Expire(t.Context(), everyCopy))
}

// CheckMux fails the test for each configured route that mux has no pattern
// for, as gw.Check finds them. For Echo, use echov4.Check or echov5.Check.
func CheckMux(t testing.TB, gw *gateway.Gateway, mux *http.ServeMux) {
	t.Helper()
	for _, err := range gw.Internal().MissingFromMux(mux) {
		t.Errorf("gatewaytest: %v", err)
	}
}

func set(t testing.TB, gw *gateway.Gateway, controls ...gateway.Control) (undo func()) {
	t.Helper()
	for _, c := range controls {
		_, err := gw.SetControl(t.Context(), c)
		must(t, err)
	}
	return func() {
		t.Helper()
		for _, c := range controls {
			_, err := gw.ClearControl(context.Background(), c.Kind, c.Target)
			must(t, err)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
