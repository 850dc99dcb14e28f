package gateway_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redistest"
)

func TestIdentityWithRealBrowsers(t *testing.T) {
	var all []scenario
	for name, run := range map[string]func(s *site, a *accounts){
		"cookies that change on each page cost no copy": func(s *site, a *accounts) {
			const cookies = "Cookie: sid=ann.1; XSRF-TOKEN=%d; _dd_s=%[1]d; __hssc=%[1]d; ph_phc_7_posthog=%[1]d"
			s.do("/notes", fmt.Sprintf(cookies, 1))
			a.down.Store(true)
			time.Sleep(2 * time.Minute)
			s.do("/notes", fmt.Sprintf(cookies, 2)).says("for ann")
		},
		"a logout may carry a refresh token, and its cookies in any order": func(s *site, a *accounts) {
			sessions := map[string][]string{
				"Cookie: sid=ann.1":         {"Cookie: refresh_token=7; sid=ann.1"},
				as("bob.1"):                 {as("bob.1"), "X-Refresh-Token: 7"},
				"Cookie: sid=cy.1; auth=on": {"Cookie: auth=on; sid=cy.1"},
			}
			s.do("/notes", "Cookie: sid=cy.2; auth=on")
			for usual, atLogout := range sessions {
				s.do("/notes", usual).is(200)
				s.do("POST /logout", atLogout...).is(200)
			}
			a.down.Store(true)
			s.do("/notes", "Cookie: sid=cy.2; auth=on").says("for cy")
			for usual := range sessions {
				if got := s.do("/notes", usual); got.status == 200 {
					s.Errorf("%s still gets %q", usual, got.body)
				}
			}
		},
		"a credential that all users share does not log them out together": func(s *site, a *accounts) {
			s.do("/notes", as("ann.1"), "Cookie: login=1")
			s.do("/export", as("ann.1"), "Cookie: login=2")
			s.do("POST /logout", as("ann.1"), "Cookie: login=2")
			a.down.Store(true)
			s.do("/notes", as("ann.1"), "Cookie: login=1").says("for ann")
		},
		"a logout ends the earlier values of a rolling cookie": func(s *site, a *accounts) {
			s.do("/notes", "Cookie: sid=ann.1")
			s.do("POST /logout", "Cookie: sid=ann.2")
			a.revoked.Store("ann.1", true)
			s.do("/notes", "Cookie: sid=ann.1").is(401)
		},
		"a login may keep the guest's cookie": func(s *site, a *accounts) {
			a.revoked.Store("ann.1", true)
			s.do("POST /notes", "Cookie: sid=ann.1")
			a.revoked.Delete("ann.1")
			s.do("/notes", "Cookie: sid=ann.1")
			s.do("/notes", "Cookie: sid=ann.1")
			s.outcome("fresh 200")
		},
		"guests do not use up the lookups of a user at their address": func(s *site, a *accounts) {
			for range 4 {
				time.Sleep(6 * time.Second)
				for i := range 120 {
					s.do("/open", fmt.Sprint("Cookie: sid=guest", i))
				}
			}
			s.do("/notes", as("ann.1"))
			s.do("/notes", as("ann.1"))
			s.outcome("fresh 200")
		},
		"an identity ends with stale_if_error": func(s *site, a *accounts) {
			isPro := func() bool {
				return strings.Contains(s.do("/export", as("pat.1")).header.Get("RateLimit-Policy"), "q=4;")
			}
			equal(s, "known", isPro(), true)
			a.down.Store(true)
			time.Sleep(time.Hour)
			equal(s, "known after an hour", isPro(), true)
			time.Sleep(15 * time.Second)
			equal(s, "known later", isPro(), false)
		},
	} {
		for _, sc := range withAccounts(name, run) {
			sc.only = "nethttp"
			all = append(all, sc)
		}
	}
	runScenarios(t, all)
}

func TestWhateverAskAnswers(t *testing.T) {
	var all []scenario
	for name, answer := range map[string]struct {
		status int
		body   string
	}{
		"a redirect": {301, ""}, "a page": {200, "<html>"}, "401": {401, ""}, "403": {403, ""}, "404": {404, ""}, "429": {429, ""},
		"another field": {200, `{"name": "ann"}`}, "the id 0": {200, `{"id": 0}`}, "the id -1": {200, `{"id": -1}`},
	} {
		all = append(all, scenario{name: name, config: behindLogin + "identity: {ask: /me}", only: "proxy", run: func(s *site) {
			a := new(accounts)
			s.handle(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path != "/me" {
					a.ServeHTTP(w, r)
					return
				}
				w.WriteHeader(answer.status)
				fmt.Fprint(w, answer.body)
			})
			s.do("/news", "Cookie: sid=ann.1").says("for ann")
			s.do("/news").is(401)
			s.do("/news", "Cookie: sid=guest").is(401)
			for i := range 20 {
				s.do("/notes", as(fmt.Sprint("user", i, ".1")), fmt.Sprintf("Peer: 192.0.2.%d:1", i)).is(200)
			}
		}})
	}
	runScenarios(t, all)
}

func TestIdentityAtTheEdges(t *testing.T) {
	a := new(accounts)
	identify := func(cfg *gateway.Config) { cfg.Identify = a.find }
	runScenarios(t, []scenario{{
		name: "a write that shadow would have refused still ends its user's copies", adjust: identify, only: "nethttp",
		config: `routes: [{match: GET /a, cache: {ttl: 1h, per: identity, tags: ["a:{identity}"]}},
			{match: POST /b, mode: shadow, limits: [{key: ip, rate: 1/h}], invalidates: ["a:{identity}"]}]`,
		run: func(s *site) {
			s.do("POST /b", as("ann.1"))
			s.do("/a", as("ann.1")).says("call 2")
			s.do("POST /b", as("ann.1"))
			s.do("/a", as("ann.1")).says("call 4")
		},
	}, {
		name: "a limit stops a flood of logouts", only: "nethttp",
		config: `routes: [{match: /a, cache: {ttl: 1h, per: credentials}}, {match: /logout, logout: true, limits: [{key: ip, rate: 1/h}]}]`,
		run: func(s *site) {
			s.do("/a", as("ann")).says("call 1")
			s.do("POST /logout", as("x"))
			s.do("POST /logout", as("ann")).is(429)
			s.do("/a", as("ann")).says("call 1")
		},
	}, {
		name: "a signature and a guest's XSRF cookie keep copies apart", only: "nethttp",
		config: `routes: [{match: /a, cache: {ttl: 1h, per: credentials}}]`,
		run: func(s *site) {
			s.do("/a", "X-Api-Key: known to all", "X-Signature: good").says("call 1")
			s.do("/a", "X-Api-Key: known to all", "X-Signature: forged").says("call 2")
			s.do("/a", "Cookie: XSRF-TOKEN=1").says("call 3")
			s.do("/a", "Cookie: XSRF-TOKEN=2").says("call 4")
		},
	}, {
		name: "a lookup that swallows its timeout logs nobody out", only: "nethttp", config: behindLogin,
		adjust: func(cfg *gateway.Config) {
			began := time.Now()
			cfg.Identify = func(r *http.Request) (gateway.Identity, error) {
				if time.Since(began) > 0 {
					<-r.Context().Done()
					return gateway.Identity{}, nil
				}
				return a.find(r)
			}
		},
		run: func(s *site) {
			s.do("/notes", as("ann.1")).says("call 1")
			for range 2 {
				time.Sleep(time.Minute)
				s.do("/notes", as("ann.1"), "Do: 500").says("call 1")
			}
		},
	}})
}

func TestANewInstanceDoesNotWaitForAFrozenLookup(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		whoIs := func(find func(*http.Request) (gateway.Identity, error)) string {
			cfg := parse(t, `{redis: {prefix: shop, timeout: 2s}, identity: {ttl: 1ms}, backends: {db: {timeout: 1m}}, routes: [{match: /a}]}`)
			cfg.Redis.URL, cfg.Logger, cfg.Identify = "redis://"+server.Addr(), slog.New(slog.DiscardHandler), find
			gw, err := gateway.New(nil, cfg)
			must(t, err)
			defer func() { must(t, gw.Shutdown(t.Context())) }()
			return record(t, gw.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, gateway.IdentityFrom(r.Context()).ID)
			})), "/a", as("ann.1")).body
		}
		equal(t, "at first", whoIs(new(accounts).find), "ann")
		time.Sleep(5 * time.Millisecond)
		equal(t, "at a new instance", whoIs(func(r *http.Request) (gateway.Identity, error) {
			select {
			case <-r.Context().Done():
			case <-time.After(5 * time.Second):
			}
			return gateway.Identity{ID: "waited for"}, nil
		}), "ann")
	})
}
