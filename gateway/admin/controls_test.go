package admin

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

func TestAControlIsSetListedAndCleared(t *testing.T) {
	r := newShop(t)
	r.expect(r.ask("POST /api/controls", `{"kind":"route-off","target":"product"}`), 200, `"fleet_wide":true`)
	r.expect(r.visit("/products/1"), 503)
	r.expect(r.ask("GET /api/controls", ""), 200, `[{"kind":"route-off","target":"product"}]`)
	r.expect(r.ask("GET /metrics", ""), 200, `snowshed_route_off{route="product"} 1`, `snowshed_controls{kind="route-off"} 1`)
	r.expect(r.ask("DELETE /api/controls?kind=route-off&target=product", ""), 200)
	r.expect(r.visit("/products/1"), 200)
	r.expect(r.ask("DELETE /api/controls?kind=route-off&target=product", ""), 404)
}

func TestAnOverrideLapses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newShop(t)
		r.expect(r.ask("POST /api/controls", `{"kind":"limit","target":"attempts","rate":"100/h","for":"90s"}`), 200)
		time.Sleep(89 * time.Second)
		r.expect(r.visit("/login"), 200)
		r.expect(r.visit("/login"), 200)
		time.Sleep(2 * time.Second)
		r.visit("/login")
		r.expect(r.visit("/login"), 429)
	})
}

func TestWrongRequestsAreExplained(t *testing.T) {
	r := newShop(t)
	for _, c := range []struct{ line, body, want string }{
		{"POST /api/controls", ``, "empty"},
		{"POST /api/controls", `{"kind":`, "cannot be read"},
		{"POST /api/controls", `null`, "not a kind"},
		{"POST /api/controls", `{"kind":"route-off","target":"nope"}`, "no route is named"},
		{"POST /api/controls", `{"kind":"route-off","target":"login","duration":"1m"}`, "duration"},
		{"POST /api/controls", `{"kind":"route-off","target":"login","for":"0s"}`, "positive duration"},
		{"POST /api/controls", `{"kind":"route-off","target":"login","for":"1m","until":"2999-01-01T00:00:00Z"}`, "not both"},
		{"POST /api/controls", `{"kind":"route-off","target":"login"}{}`, "goes on"},
		{"POST /api/controls", `{"kind":"limit","target":"attempts","rate":"fast"}`, "fast"},
		{"DELETE /api/controls", ``, "kind="},
		{"POST /api/purge", `{}`, "what to purge"},
		{"POST /api/purge", `{"tags":[""]}`, "empty name"},
		{"POST /api/purge", `{"urls":["products"]}`, "neither a URL"},
	} {
		r.expect(r.ask(c.line, c.body), 400, c.want)
	}
	r.expect(r.ask("POST /api/purge", `{"tags":["`+strings.Repeat("a", maxBody)+`"]}`), 413, "64 KiB")
	r.expect(r.ask("GET /api/purge", ""), 405)
	r.expect(r.ask("GET /api/controls", ""), 200, "[]")
}

func TestPurgeByTagURLAndRoute(t *testing.T) {
	r := newShop(t)
	hit := func() bool { return strings.Contains(r.visit("/products/1").Header().Get("Cache-Status"), "hit") }
	hit()
	for _, body := range []string{`{"tags":["product:1"]}`, `{"urls":["/products/1"]}`, `{"routes":["product"]}`} {
		if !hit() {
			t.Fatalf("nothing is cached before %s", body)
		}
		r.expect(r.ask("POST /api/purge", body), 200, `"fleet_wide":true`)
		if hit() {
			t.Errorf("the copy outlived %s", body)
		}
	}
}

func TestActionsReportHowTheyEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil, parse(t, shopYAML), Config{Token: testToken, Actions: []Action{
			{Label: "Works", Run: func(context.Context) error { return nil }},
			{Label: "Fails", Run: func(context.Context) error { return errors.New("no luck") }},
			{Label: "Hangs", Run: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }},
		}})
		r.expect(r.ask("POST /api/actions/0", ""), 200, "Works: done")
		r.expect(r.ask("POST /api/actions/1", ""), 500, "Fails: no luck")
		r.expect(r.ask("POST /api/actions/2", ""), 500, "deadline")
		for _, index := range []string{"3", "-1", "x"} {
			r.expect(r.ask("POST /api/actions/"+index, ""), 404)
		}
	})
}

func TestChangesSayHowFarTheyReached(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		instance := func() *rig {
			return newRig(t, redistest.Client(t, s.Addr()), parse(t, shopYAML+"redis: {timeout: 2s}\n"), Config{Token: testToken})
		}
		r, other := instance(), instance()
		r.expect(r.ask("POST /api/controls", `{"kind":"route-off","target":"login"}`), 200, `"fleet_wide":true`)
		redistest.Eventually(t, "the other instance follows", func() bool { return len(other.gw.Status().Controls) == 1 })

		s.Kill()
		redistest.Eventually(t, "the outage is seen", func() bool { return !r.gw.Status().Redis.Healthy })
		r.expect(r.ask("POST /api/purge", `{"tags":["a"]}`), 200, `"fleet_wide":false`)
		r.expect(r.ask("POST /api/controls", `{"kind":"breaker-open","target":"db"}`), 200, `"fleet_wide":false`, "this instance only")
		r.expect(r.visit("/products/1"), 503)
		r.expect(r.ask("GET /healthz", ""), 200)
		r.expect(r.ask("GET /readyz", ""), 200)
		r.expect(r.ask("GET /metrics", ""), 200, "snowshed_redis_up 0", `snowshed_breaker_state{backend="db",state="open"} 1`)
		s.Restart()
		redistest.Eventually(t, "the other instance catches up", func() bool { return len(other.gw.Status().Controls) == 2 })
	})
}
