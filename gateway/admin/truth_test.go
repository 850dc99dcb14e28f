package admin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov4"
	"github.com/snowshed/snowshed/writebehind"
)

// echoSite has sixty routes behind authentication, which stands between the limits and the rest.
// A request's query says what its handler answers, and "wrong" fails authentication.
func echoSite(t *testing.T, yaml string) *rig {
	t.Helper()
	policy := parse(t, yaml)
	for i := range 60 {
		policy.Routes = append(policy.Routes, gateway.Route{Match: fmt.Sprint("GET /r", i)})
	}
	r := newRig(t, nil, policy, Config{Token: testToken})
	e := echo.New()
	e.Use(echov4.Limits(r.gw), func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			if c.QueryString() == "wrong" {
				return echo.ErrUnauthorized
			}
			return next(c)
		}
	}, echov4.Middleware(r.gw))
	for _, route := range policy.Routes {
		e.GET(strings.TrimPrefix(route.Match, "GET "), func(c echo.Context) error {
			return c.NoContent(map[string]int{"": 200, "fail": 500}[c.QueryString()])
		})
	}
	r.app = e
	return r
}

// browse sends ten requests a second to each of the sixty routes, and calls also once a second.
func (r *rig) browse(seconds int, also func()) {
	for range seconds {
		for i := range 600 {
			w, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, fmt.Sprint("/r", i%60), nil)
			req.RemoteAddr = "198.51.100.1:1"
			r.app.ServeHTTP(w, req)
		}
		also()
		nextSample()
	}
}

func (r *rig) expectText(what string, got any, parts ...string) {
	r.t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprintf("%+v", got), part) {
			r.t.Errorf("%s lacks %q: %+v", what, part, got)
		}
	}
}

func TestOneQuietRouteInTroubleIsTheHeadline(t *testing.T) {
	for target, want := range map[string]string{
		"/quiet?fail":  "quiet: 100% of its latest requests failed",
		"/quiet?wrong": "quiet: 100% of its latest requests denied with 401 or 403",
		"/quiet?block": "quiet: 100% of its latest requests blocked",
		"/tight":       "tight: 75% of its latest requests refused by the limit once",
	} {
		synctest.Test(t, func(t *testing.T) {
			r := echoSite(t, `routes: [{name: quiet, match: GET /quiet}, {name: tight, match: GET /tight, limits: [{name: once, rate: 1/h}]}]`)
			if strings.HasSuffix(target, "block") {
				r.expect(r.ask("POST /api/blocks", `{"client": "192.0.2.1", "for": "10s"}`), 200, "Applied")
			}
			r.browse(4, func() { r.visit(target) })
			v := r.live("routes=1")
			if v.Headline.Text != want || !strings.HasPrefix(want, v.Routes[0].Name) || len(v.Routes[0].Lately) != 1 {
				t.Errorf("the headline is %q, and the first route %s, with %q", v.Headline.Text, v.Routes[0].Name, v.Routes[0].Lately)
			}
			time.Sleep(hitSeconds * time.Second)
			r.browse(1, func() {})
			r.expectText("the headline afterwards", r.live("").Headline, "All clear")
		})
	}
}

func TestWrongLoginsAreCountedAmongRightOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := echoSite(t, `routes: [{name: login, match: GET /login}]`)
		for range 500 {
			for _, target := range []string{"/login?wrong", "/login", "/login"} {
				r.visit(target)
			}
		}
		nextSample()
		v := r.live("routes=1")
		r.expectText("the findings", v.Findings, "login: many requests denied", "500 in the last 30 s")
		r.expect(r.ask("GET /metrics", ""), 200, `snowshed_responses_total{code="401",route="login"} 500`, `outcome="served",reason="",route="login",shadow="false"} 1500`)
	})
}

func TestShadowShowsWhatClientsGotAndClaimsNoEffect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := echoSite(t, `
mode: shadow
backends: {db: {breaker: {min_requests: 3}}}
routes: [{name: tight, match: GET /tight, backend: db, limits: [{name: few, rate: 20/h}]}]`)
		for range 100 {
			r.expect(r.visit("/tight?fail"), 500)
		}
		nextSample()
		v := r.live("routes=1")
		if want := trafficOf(map[gateway.Outcome]float32{gateway.OutcomeFailed: 100}); v.Rates != want {
			t.Errorf("every request got a 500, yet the rates are %v", v.Rates)
		}
		r.expectText("the headline", v.Headline, "db is failing", "100% of requests get an error")
		r.expectText("the findings", v.Findings, "In shadow", "80% of requests would be refused by the limit few")
		r.expectText("the route", v.Routes[0].Lately, "100 failed", "80 would be refused by the limit few")
		r.expectText("the clients", v.Clients, " Refused:0 ", "Limit:few")

		r.expect(r.ask("POST /api/controls", `{"kind":"route-off","target":"tight"}`), 200, `"message":"Nothing changes for tight`, "Sent to the whole fleet.")
		r.expect(r.ask("POST /api/blocks", `{"client": "192.0.2.1", "for": "1h"}`), 200, `"caveat":"Nothing changes for tight`)
		r.expectText("the controls", r.live("").Controls, "Nothing changes")
		r.expect(r.ask("GET /metrics", ""), 200, `snowshed_route_off{route="tight"} 0`, `snowshed_responses_total{code="5xx",route="tight"} 100`)
	})
}

func TestNoRouteRestsAloneWhileTheBreakerIsOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := echoSite(t, `{backends: {db: {breaker: {}}}, routes: [{match: GET /bad, backend: db}, {match: GET /good, backend: db}]}`)
		for range 30 {
			r.visit("/good")
			r.visit("/good")
			r.visit("/bad?fail")
		}
		const rests = `snowshed_route_resting{backend="db",route="GET /bad",shadow="false"} `
		r.expect(r.ask("GET /metrics", ""), 200, rests+"1")
		for range 100 {
			r.visit("/good?fail")
		}
		r.expect(r.ask("GET /metrics", ""), 200, rests+"0", `snowshed_breaker_state{backend="db",state="open"} 1`)
	})
}

func TestDegradedRequestsOfAHealthyBackendNameTheirReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := echoSite(t, `routes: [{match: GET /poll, timeout: 1s}]`)
		r.app = r.gw.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() }))
		r.expect(r.visit("/poll"), 503)
		nextSample()
		r.expectText("the headline", r.live("").Headline, "Requests are degraded (timeout)", "GET /poll")
	})
}

func TestAnIdleInstanceWhoseBackendFailedIsNotWell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := echoSite(t, `{backends: {db: {}}, routes: [{match: GET /db, backend: db}]}`)
		for range 5 {
			r.visit("/db?fail")
		}
		time.Sleep(2 * historyLength * time.Second)
		r.browse(1, func() {})
		if health := r.live("").Instances[0].Health; health.Tone != "" || health.Text != "db failed when it was last called" {
			t.Errorf("its health is %+v", health)
		}
		r.browse(1, func() { r.visit("/db") })
		time.Sleep(2 * historyLength * time.Second)
		r.browse(1, func() {})
		r.expectText("its health after a call that worked", r.live("").Instances[0].Health, "All clear")
	})
}

func TestOverloadNamesItsBackend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := echoSite(t, `{backends: {db: {rate: 10/s}, other: {}}, routes: [{match: GET /db, backend: db}]}`)
		for range 100 {
			r.visit("/db")
		}
		nextSample()
		v := r.live("")
		if v.Headline.Text != "db is overloaded" || v.Backends[0].Condition != overloaded || v.Backends[1].Condition != healthy {
			t.Errorf("the headline is %+v, and the backends are %s and %s", v.Headline, v.Backends[0].Condition, v.Backends[1].Condition)
		}
	})
}

func TestARouteAtItsOwnBoundIsNoOverloadOfItsBackend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil, parse(t, `{backends: {db: {}}, routes: [{name: report, match: /report, backend: db, concurrency: 1}]}`), Config{Token: testToken})
		r.app = r.gw.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(50 * time.Millisecond) }))
		for range 10 {
			go r.visit("/report")
		}
		nextSample()
		v := r.live("")
		r.expectText("the headline", v.Headline, "Shedding load", "Routes hit: report")
		r.expectText("the backend", v.Backends[0].Condition, "healthy")
	})
}

func TestAnOlderInstanceIsShownWithWhatItDoesNotSay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newShop(t)
		older := summary{Name: "old", Now: trafficOf(map[gateway.Outcome]float32{gateway.OutcomeServed: 5})}
		members := []member{{ID: "new", Alive: true, Summary: new(r.admin.summarize(r.admin.snapshot()))}, {ID: "old", Alive: true, Summary: &older}}
		r.expectText("the findings", viewOverview(members, nil).Findings, "unknown on 1 of 2 instances")
		for _, v := range viewInstances(members) {
			if v.ID == "old" && (v.Rate != 5 || v.Health.Tone != "" || !strings.Contains(v.Health.Text, "unknown")) {
				t.Errorf("it is shown as %+v", v)
			}
		}
		older.Now = only(gateway.OutcomeFailed, 5)
		r.expectText("the headline while it fails", viewOverview(members, nil).Headline, "100% of requests get an error")
	})
}

func TestTheFindingsOfAFleetAreToldAsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var members []member
		for i, target := range []string{"/a?fail", "/b?fail", "/a", "/a"} {
			r := echoSite(t, `{backends: {db: {}}, routes: [{name: a, match: GET /a, backend: db}, {name: b, match: GET /b, backend: db}]}`)
			for range 10 {
				r.visit(target)
			}
			nextSample()
			var shared summary
			sent, _ := json.Marshal(r.admin.summarize(r.admin.snapshot()))
			if err := json.Unmarshal(sent, &shared); err != nil {
				t.Fatal(err)
			}
			members = append(members, member{ID: fmt.Sprint(i), Alive: true, Summary: &shared})
		}
		want := news{Text: "db is failing on 2 of 4 instances", Effect: "50% of requests get an error", Detail: "Routes hit: a, b. Last error: status 500", Tone: bad}
		if v := viewOverview(members, nil); v.Headline != want || len(v.Findings) > 0 {
			t.Errorf("the headline is %+v, and the rest %+v", v.Headline, v.Findings)
		}
	})
}

func TestAPurgeSaysWhetherItFoundACopy(t *testing.T) {
	r := newShop(t)
	hit := func() bool { return strings.Contains(r.visit("/products/42").Header().Get("Cache-Status"), "hit") }
	hit()
	for body, want := range map[string]string{
		`{"tags":["product:*"]}`: "not as a pattern", `{"tags":["product:{id}"]}`: "not as a pattern", `{"urls":["/products/:id"]}`: "not as a pattern",
		`{"tags":["product: 42"]}`: "held no copy", `{"urls":["/products/4o"]}`: "held no copy", `{"tags":["products"]}`: "Nothing can match",
	} {
		r.expect(r.ask("POST /api/purge", body), 200, `"copies":0`, `"caveat"`, want)
	}
	for _, body := range []string{`{"urls":["https://shop.example/products/42#reviews"]}`, `{"urls":["/products/42#reviews"]}`, `{"tags":["product:42"]}`, `{"routes":["product"]}`} {
		if !hit() {
			t.Fatalf("nothing is cached before %s", body)
		}
		r.expect(r.ask("POST /api/purge", body), 200, `"copies":1`, "held 1 copy. Applied")
		r.expect(r.ask("POST /api/purge", body), 200, `"copies":0`)
		if hit() {
			t.Errorf("the copy outlived %s", body)
		}
	}
}

func TestWritesOnTheirWayAreNoNews(t *testing.T) {
	for want, b := range map[string]writebehind.Backlog{
		"[]":                   {Waiting: 1, Age: time.Second},
		"1 waiting":            {Waiting: 1, Age: lateAfter},
		"Last seen: 7 waiting": {Waiting: 7, Unknown: true},
	} {
		if got := fmt.Sprint(sharedNews(gateway.Status{Journals: []writebehind.Backlog{b}}, 0)); !strings.Contains(got, want) || want == "[]" && got != want {
			t.Errorf("the news of %+v is %s", b, got)
		}
	}
}
