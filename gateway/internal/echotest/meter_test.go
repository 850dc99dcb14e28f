package echotest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/limiter"
)

func (a *app) expectUsed(limit string, want int) {
	a.t.Helper()
	if u, err := a.gw.Usage(a.t.Context(), limit, "192.0.2.1"); err != nil || u.Used != want {
		a.t.Errorf("%s: got %+v, %v; want %d used", limit, u, err, want)
	}
}

func TestLimitsInFrontOfAuthCountItsRefusals(t *testing.T) {
	onEachVersion(t, `routes: [{match: /a, limits: [{rate: 2/h, count: [401], ban: 1h}, {name: slots, concurrency: 1}]}]`, func(_ *testing.T, a *app) {
		a.use(limits{}, keyAuth{}, protect{})
		a.add("GET", "/a", a.count)
		for range 4 {
			a.expect("GET /a", "200", "Authorization", "Bearer ann")
		}
		for _, want := range []string{"401", "401", "429"} {
			a.expect("GET /a", want, "Authorization", "Bearer wrong")
		}
		a.expect("GET /a", "429", "Authorization", "Bearer ann")
		a.expectUsed("slots", 0)
	})
}

func TestNestedMountsSettleOnceAtTheInnermostCost(t *testing.T) {
	onEachVersion(t, `routes: [{match: "/*", limits: [{name: tokens, quota: 900/day, cost: 50, cost_from: handler}, {rate: 9/h}]}]`, func(t *testing.T, a *app) {
		a.use(limits{}, protect{})
		a.add("GET", "/a", func(c echoContext) error {
			a.gw.SetCost(c.Request().Context(), 7)
			return a.count(c)
		}, route{Cache: &gateway.Cache{TTL: time.Hour}, Limits: []gateway.Limit{{Rate: limiter.Rate{Count: 2, Per: time.Hour}}}})

		if got := a.expect("GET /a", "200 call 1").Get("Ratelimit-Policy"); got != `"tokens";q=900;w=86400, "ip";q=9;w=3600, "ip-2";q=2;w=3600` {
			t.Errorf("the policies are %s", got)
		}
		a.expect("GET /a", "200 call 1")
		a.expect("GET /a", "429")
		a.expectUsed("tokens", 7+1)
	})
}

func TestAFailureBetweenTheMountsIsCountedOnce(t *testing.T) {
	for _, limit := range []string{"{rate: 9/s}", "{rate: 9/s, count: [401]}"} {
		onEachVersion(t, `routes: [{match: "/*", limits: [`+limit+`]}]`, func(t *testing.T, a *app) {
			fails := func(status int) handler { return func(echoContext) error { return a.httpError(status, "no") } }
			a.use(limits{})
			a.add("GET", "/busy", fails(503))
			a.add("GET", "/broken", fails(500))
			a.add("GET", "/unknown", fails(401))
			a.add("GET", "/handler", fails(502), protect{})
			var outcomes []string
			for _, path := range []string{"/busy", "/broken", "/unknown", "/handler"} {
				a.expect("GET "+path, "")
			}
			for _, e := range a.events {
				outcomes = append(outcomes, fmt.Sprint(e.Outcome, " ", e.Status))
			}
			equal(t, "events", strings.Join(outcomes, ", "), "busy 503, failed 500, served 401, failed 502")
		})
	}
}
