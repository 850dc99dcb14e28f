package browsertest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/admin"
)

const (
	token   = "c2Vj+cmV0/=="
	hostile = `<img/src=x/onerror=alert(1)>"'&#`
)

// site is an application with 1,000 routes and the admin handler under /ops.
type site struct {
	*httptest.Server
	app     http.Handler
	calls   atomic.Int32
	pressed atomic.Int32
	down    atomic.Bool
}

func newSite(t *testing.T) *site {
	t.Helper()
	routes := []gateway.Route{{Name: "shadowed", Match: "GET /shadowed", Mode: gateway.Shadow}}
	for i := range 998 {
		routes = append(routes, gateway.Route{Match: fmt.Sprintf("GET /idle/%d", i)})
	}
	routes = append(routes, gateway.Route{Name: hostile, Match: "GET /items/*", Backend: "db", Cache: &gateway.Cache{TTL: time.Hour, Tags: []string{"items"}}})
	gw, err := gateway.New(nil, gateway.Config{Backends: map[string]gateway.Backend{"db": {Breaker: &gateway.Breaker{}}}, Routes: routes})
	if err != nil {
		t.Fatal(err)
	}
	s := &site{}
	press := func(context.Context) error { s.pressed.Add(1); return nil }
	h, err := admin.New(gw, admin.Config{Token: token, Actions: []admin.Action{{Group: hostile, Label: hostile, Run: press}}})
	if err != nil {
		t.Fatal(err)
	}
	s.app = gw.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		s.calls.Add(1)
		_, _ = io.WriteString(w, "item")
	}))
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.down.Load() {
			panic(http.ErrAbortHandler)
		}
		http.StripPrefix("/ops", h).ServeHTTP(w, r)
	}))
	t.Cleanup(func() {
		s.Close()
		h.Close()
		_ = gw.Shutdown(context.Background())
	})
	return s
}

func (s *site) get(target string) int {
	w := httptest.NewRecorder()
	s.app.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w.Code
}

func shows(selector, text string) string {
	return fmt.Sprintf("document.querySelector(%q).checkVisibility() && document.querySelector(%[1]q).textContent.includes(%s)", selector, strconv.Quote(text))
}

func TestAnOperatorSeesAndSteers(t *testing.T) {
	s := newSite(t)
	b := openTab(t)
	const hostileKey = "/items/1?q=<img/src=x/onerror=alert(1)>"
	for range 2000 {
		s.get(hostileKey)
	}
	b.do(chromedp.Navigate(s.URL + "/ops#token=" + token))
	b.waitFor(shows("#connection", "Live"))
	b.waitFor(`location.pathname === "/ops/" && location.hash === ""`)

	t.Log("the busiest route comes first, and users' text stays text")
	b.waitFor(shows(".route h3", hostile))
	b.waitFor(shows("#route-count", "12 of 1,000"))
	b.waitFor(shows("#hot-keys code", "onerror"))
	b.waitFor(`document.querySelector('.route path[data-series="fresh"]').getAttribute("d")`)
	b.waitFor(`document.querySelectorAll("main img").length === 0`)

	t.Log("a switch takes effect, and is cleared")
	b.click(".route button")
	b.waitFor(shows("#controls", hostile))
	if code := s.get("/items/2"); code != http.StatusServiceUnavailable {
		t.Errorf("a route that was switched off answered %d", code)
	}
	b.click("#controls button")
	b.waitFor(`document.querySelector("#controls").children.length === 0`)
	if code := s.get("/items/2"); code != http.StatusOK {
		t.Errorf("a route that was switched on again answered %d", code)
	}

	t.Log("the breaker is held and released")
	b.click(".backend button")
	b.waitFor(shows("#headline", "Degraded"))
	b.click(".backend button")
	b.waitFor(shows(".backend .pill", "closed"))

	t.Log("an action runs, and a purge empties the cache")
	b.click("#actions button")
	b.waitFor(shows("#toast", hostile+": done"))
	before := s.calls.Load()
	b.typeIn("#purge-name", "items\r")
	b.waitFor(shows("#toast", "whole fleet"))
	s.get(hostileKey)
	if pressed, calls := s.pressed.Load(), s.calls.Load()-before; pressed != 1 || calls != 1 {
		t.Errorf("the action ran %d times and the handler %d times, want once each", pressed, calls)
	}

	t.Log("the form sets a control that lapses, and the filter finds a quiet route")
	b.typeIn("#control-for", "For 15")
	b.typeIn("#control-target", "GET /idle/7\r")
	b.waitFor(shows("#controls", "15 min left"))
	b.typeIn("#filter", "SHADOWED")
	b.waitFor(shows("#route-count", "1 route,"))
	b.waitFor(shows(".route .pill", "shadow"))

	t.Log("it fits a phone")
	b.do(chromedp.EmulateViewport(360, 740))
	b.waitFor(`innerWidth === 360 && document.documentElement.scrollWidth <= 360`)

	console, requests := b.record()
	if len(console) > 0 || len(requests) == 0 {
		t.Errorf("after %d requests the console says %q", len(requests), console)
	}
	for _, url := range requests {
		if !strings.HasPrefix(url, s.URL+"/ops") {
			t.Errorf("the page asked for %s", url)
		}
	}

	t.Log("it says when it has lost its server, and recovers")
	s.down.Store(true)
	b.waitFor(shows("#trouble", "not answering"))
	s.down.Store(false)
	b.waitFor(shows("#connection", "Live"))
}

func TestThePageAsksForTheToken(t *testing.T) {
	s := newSite(t)
	b := openTab(t)
	b.do(chromedp.Navigate(s.URL + "/ops/"))
	b.waitFor(shows("#sign-in", "this tab only"))
	b.typeIn("#token", "wrong\r")
	b.waitFor(shows("#sign-in", "refused"))
	b.typeIn("#token", token+"\r")
	b.waitFor(shows("#headline", "Quiet"))
	b.do(chromedp.Reload())
	b.waitFor(shows("#headline", "Quiet"))
	b.waitFor(`document.cookie === "" && localStorage.length === 0`)
}
