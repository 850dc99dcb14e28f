package browsertest

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov4"
)

// shopWith serves the routes on Echo, with an API key that is looked up in db before the gateway's middleware.
func shopWith(gw *gateway.Gateway, query func(context.Context) error) http.Handler {
	authenticate := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			if err := gw.Guard("db", 0)(c.Request().Context(), true, query); err != nil {
				return echo.NewHTTPError(http.StatusServiceUnavailable).SetInternal(err)
			}
			return next(c)
		}
	}
	handle := func(c echo.Context) error {
		if err := query(c.Request().Context()); err != nil {
			return err
		}
		return c.String(http.StatusOK, "ok")
	}
	e := echo.New()
	e.Use(echov4.Limits(gw))
	e.GET("/product", handle, echov4.Middleware(gw))
	e.GET("/about", handle, echov4.Middleware(gw))
	e.POST("/checkout", handle, authenticate, echov4.Middleware(gw))
	return e
}

func outage(b *tab) {
	s := newSite(b.t, nil, parse(b.t, `
backends: {db: {timeout: 500ms, breaker: {min_requests: 3, window: 2s, open_for: 500ms}}}
routes:
  - {name: product, match: GET /product, backend: db, limits: [{name: browsing, rate: 1000/s}], cache: {ttl: 100ms, stale_if_error: 1h}}
  - {name: about, match: GET /about, cache: {ttl: 1h}}
  - {name: checkout, match: POST /checkout, backend: db}`))
	var failing, hanging atomic.Bool
	s.app = shopWith(s.gw, func(ctx context.Context) error {
		if hanging.Load() {
			<-ctx.Done()
		} else if failing.Load() {
			return errors.New(hostile)
		}
		return ctx.Err()
	})
	set := func(kind gateway.ControlKind, target string) (undo func()) {
		if _, err := s.gw.SetControl(b.t.Context(), gateway.Control{Kind: kind, Target: target}); err != nil {
			b.t.Fatal(err)
		}
		return func() { _, _ = s.gw.ClearControl(b.t.Context(), kind, target) }
	}
	browse := func() {
		for range 10 {
			s.send(shopper, "GET /product")
		}
		s.send(shopper, "GET /about")
	}
	browse()

	b.t.Log("a shut limit is the headline, and its requests do not count as answered")
	reopen := set(gateway.ControlLimitShut, "browsing")
	s.every(200*time.Millisecond, browse)
	b.open(s)
	b.see("#headline", "91% of requests are refused", "shut the limit browsing")
	b.waitFor(`/Answered9(\.\d)?%/.test(document.querySelector("#figures").textContent)`)
	reopen()

	b.t.Log("a held breaker is not taken for a failure")
	release := set(gateway.ControlBreakerOpen, "db")
	b.see("#overview", "An operator holds the breaker of db open")
	b.see(".backend .pill", "held open by an operator")
	release()

	b.t.Log("a failing backend is named, with the stale share, the routes and its last error")
	failing.Store(true)
	b.see("#headline", "db is failing", "% of requests get stale copies")
	b.see("#headline-detail", "Routes hit: product", hostile)
	b.see(".backend", "Last error", hostile)

	b.t.Log("writes that fail in authentication show as busy")
	stopWrites := s.every(200*time.Millisecond, func() { s.send(shopper, "POST /checkout") })
	b.see(".route", "checkout", "busy")
	stopWrites()

	b.t.Log("a purge of what stands in needs a second word")
	b.choose("#purge-kind", "routes")
	b.typeIn("#purge-name", "product\r")
	b.see("#warning", "db is failing", "product")
	b.click("#warning button")
	b.seeNo("#warning")

	b.t.Log("a slow backend is told from a failing one")
	hanging.Store(true)
	b.see("#headline", "db is slow", "stale copies")
	s.expect(shopper, "GET /product", http.StatusOK)
	b.typeIn("#purge-name", "product\r")
	b.click("#go-on")
	b.see("#toast", "Purged the route product")
	s.expect(shopper, "GET /product", http.StatusServiceUnavailable)
}

func sparseFailures(b *tab) {
	s := newSite(b.t, nil, parse(b.t, `
backends: {legacy: {}, carrier: {breaker: {min_requests: 3, open_for: 1s}}}
routes: [{match: /legacy, backend: legacy}, {match: /shipping, backend: carrier}]`))
	s.status.Store(http.StatusBadGateway)
	for range 5 {
		s.send(shopper, "GET /shipping")
	}
	b.open(s)

	b.t.Log("a dead backend with no breaker is failing between its rare calls too")
	s.every(1500*time.Millisecond, func() { s.send(shopper, "GET /legacy") })
	b.see(".verdict", "legacy is failing")
	for range 16 {
		time.Sleep(250 * time.Millisecond)
		if text := b.text(".verdict"); !strings.Contains(text, "legacy is failing") {
			b.t.Fatalf("in between the page says %q", text)
		}
	}

	b.t.Log("a breaker that nobody tries any more becomes a footnote")
	b.see(`#findings [data-tone="note"]`, "carrier failed when it was last called")
	b.see("#headline", "legacy is failing")
}
