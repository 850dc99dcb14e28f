package gateway_test

import (
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

// accounts is an application whose sessions are in its database. The token "ann.2" is the second one of the user ann.
type accounts struct {
	revoked      sync.Map
	down, frozen atomic.Bool
	lookups      atomic.Int32
}

var errDatabaseDown = errors.New("the database is down")

func (a *accounts) find(r *http.Request) (gateway.Identity, error) {
	token := r.Header.Get("X-Auth-Token")
	if cookie, err := r.Cookie("sid"); err == nil {
		token = cookie.Value
	}
	user, _, known := strings.Cut(token, ".")
	_, revoked := a.revoked.Load(token)
	switch {
	case a.frozen.Load():
		time.Sleep(10 * time.Second) // whatever the context says
		return gateway.Identity{}, errDatabaseDown
	case a.down.Load():
		return gateway.Identity{}, errDatabaseDown
	case !known || revoked:
		return gateway.Identity{}, sql.ErrNoRows
	}
	return gateway.Identity{ID: user, Plan: map[string]string{"pat": "pro"}[user]}, nil
}

func (a *accounts) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/me" {
		a.lookups.Add(1)
	}
	switch who, err := a.find(r); {
	case errors.Is(err, errDatabaseDown):
		w.WriteHeader(http.StatusInternalServerError)
	case err != nil && r.URL.Path != "/open":
		w.WriteHeader(http.StatusUnauthorized)
	case r.URL.Path == "/me":
		fmt.Fprintf(w, `{"user": {"name": %q, "plan": %q}}`, who.ID, who.Plan)
	default:
		fmt.Fprint(w, "for ", who.ID)
	}
}

const behindLogin = `
	backends: {db: {timeout: 2s, breaker: {min_requests: 5}}}
	routes:
	- {match: /me}
	- {match: GET /notes, backend: db, cache: {ttl: 1m, stale_if_error: 10m, per: identity, tags: ["notes:{identity}"]}}
	- {match: POST /notes, backend: db, invalidates: ["notes:{identity}"]}
	- {match: GET /news, backend: db, cache: {ttl: 1m, public: true}}
	- {match: GET /open, backend: db, cache: {ttl: 1m, public: true}}
	- {match: GET /export, backend: db, limits: [{key: identity, rate: 2/h, plans: {pro: 4/h}}, {key: ip, rate: 999/h}]}
	- {match: GET /guarded, backend: db, limits: [{key: ip, rate: 3/h}]}
	- {match: POST /logout, backend: db, logout: true}
`

// withAccounts makes a scenario for each source that looks up.
func withAccounts(name string, run func(s *site, a *accounts)) []scenario {
	var current atomic.Pointer[accounts]
	play := func(s *site) {
		a := new(accounts)
		current.Store(a)
		s.handle(a.ServeHTTP)
		s.gw.Replay(s.server) // past the rig's count of requests
		run(s, a)
	}
	return []scenario{
		{name: name + "/ask", config: behindLogin + "identity: {ask: /me, id: user.name, plan: user.plan}", run: play},
		{name: name + "/func", config: behindLogin, only: "echov4", run: play, adjust: func(cfg *gateway.Config) {
			cfg.Identify = func(r *http.Request) (gateway.Identity, error) {
				current.Load().lookups.Add(1)
				return current.Load().find(r)
			}
		}},
	}
}

func as(token string) string { return "X-Auth-Token: " + token }

func TestIdentityInFrontOfAuthentication(t *testing.T) {
	var all []scenario
	for name, run := range map[string]func(s *site, a *accounts){
		"plans and limits cover all of a user's tokens": func(s *site, _ *accounts) {
			for user, want := range map[string]int{"ann": 2, "pat": 4} {
				for i := range 6 {
					s.do("/export", as(fmt.Sprint(user, ".", i))).is(map[bool]int{true: 200, false: 429}[i < want])
				}
			}
		},
		"a copy is for its credentials, and a tag for all of the user's": func(s *site, _ *accounts) {
			s.do("/notes", as("ann.1")).says("for ann")
			s.do("/notes", as("ann.2")).says("for ann")
			s.outcome("served 200")
			s.do("/notes", as("ann.1"), "Cookie: _ga=7").says("for ann")
			s.outcome("fresh 200")
			s.do("POST /notes", as("ann.2"))
			s.do("/notes", as("ann.1"))
			s.outcome("served 200")
		},
		"an answer is remembered for the ttl, with one lookup at a time": func(s *site, a *accounts) {
			s.do("/notes", as("ann.1"))
			time.Sleep(9 * time.Second)
			s.do("/notes", as("ann.1"))
			equal(s, "lookups", a.lookups.Load(), 1)
			a.revoked.Store("ann.1", true)
			time.Sleep(2 * time.Second)
			s.do("/notes", as("ann.1")).is(401)
			a.down.Store(true)
			time.Sleep(time.Minute)
			s.do("/notes", as("ann.1")).is(500)

			a.lookups.Store(0)
			a.frozen.Store(true)
			waiting := []pending{s.start("/notes", as("bob.1")), s.start("/notes", as("bob.1")), s.start("/notes", as("bob.1"))}
			equal(s, "lookups at once", a.lookups.Load(), 1)
			for _, p := range waiting {
				p.wait().is(503)
			}
		},
		"users outlast the database, until stale_if_error": func(s *site, a *accounts) {
			s.do("/notes", as("ann.1"))
			s.do("/notes", "Cookie: sid=bob.1")
			for _, fault := range []*atomic.Bool{&a.frozen, &a.down} {
				fault.Store(true)
				time.Sleep(2 * time.Minute)
				for range 10 {
					if took := s.do("/notes", as("ann.1")).says("for ann").took; took > 3*time.Second {
						s.Errorf("a read took %v", took)
					}
					s.do("/notes", "Cookie: sid=bob.1").says("for bob")
				}
				s.do("/notes", as("ann.9")).is(503)
				s.do("/notes").is(503)
				fault.Store(false)
			}
		},
		"a logout, a 401 and Forget end what is remembered at once": func(s *site, a *accounts) {
			for _, token := range []string{"ann.1", "ann.2", "bob.1", "cy.1"} {
				s.do("/notes", "Cookie: sid="+token)
			}
			s.do("POST /logout", "Cookie: theme=dark; sid=ann.1", "X-Csrf-Token: 7").is(200)
			a.revoked.Store("bob.1", true)
			s.do("/export", "Cookie: sid=bob.1").is(401)
			_, err := s.gw.Forget(s.Context(), "cy")
			must(s.T, err)
			a.down.Store(true)
			s.do("/notes", "Cookie: sid=ann.2").says("for ann")
			for _, token := range []string{"ann.1", "bob.1", "cy.1"} {
				if got := s.do("/notes", "Cookie: sid="+token); got.status == 200 {
					s.Errorf("%s still gets %q", token, got.body)
				}
			}
		},
		"a public copy that was made for a user goes only to users": func(s *site, a *accounts) {
			s.do("/news", as("ann.1")).says("for ann")
			s.do("/news", as("bob.1")).says("for ann")
			s.do("/news").is(401)
			s.do("/news", as("made-up")).is(401)

			// A guest logs in with the cookie that was refused a moment ago.
			a.revoked.Store("cy.1", true)
			s.do("/news?b", "Cookie: sid=cy.1").is(401)
			a.revoked.Delete("cy.1")
			s.do("/news?b", "Cookie: sid=cy.1").says("for cy")
			s.do("/news?b").is(401)

			s.do("/open", "Cookie: sid=guest").says("for ")
			s.do("/open", "Cookie: sid=another").says("for ")
			s.outcome("fresh 200")
		},
		"invented tokens are looked up after the limits by address, and only so often": func(s *site, a *accounts) {
			for i := range 10 {
				s.do("/guarded", as(fmt.Sprint("x", i)), "Peer: 192.0.2.7:1")
			}
			equal(s, "lookups under a limit", a.lookups.Load(), 3)
			s.do("/notes", as("ann.1"))
			for i := range 150 {
				s.do("/notes", as(fmt.Sprint("y", i))).is(401)
			}
			equal(s, "lookups in a flood", a.lookups.Load(), 3+1+100)
			s.do("/notes", as("ann.1")).says("for ann")
			s.outcome("fresh 200")
		},
		"a blocked user is refused": func(s *site, _ *accounts) {
			_, err := s.gw.Block(s.Context(), "identity:ann", time.Hour)
			must(s.T, err)
			s.do("/news", as("ann.1")).is(403)
			s.do("/news", as("bob.1")).is(200)
		},
	} {
		all = append(all, withAccounts(name, run)...)
	}
	runScenarios(t, all)
}

func TestIdentityFromAHeader(t *testing.T) {
	runScenarios(t, []scenario{{
		name: "is believed only from a trusted proxy",
		config: `{trusted_proxies: [10.0.0.1], identity: {header: x-email, plan: x-plan},
			routes: [{match: /a, limits: [{key: identity, rate: 1/h, plans: {pro: 2/h}}]}]}`,
		run: func(s *site) {
			const proxy = "Peer: 10.0.0.1:1"
			for _, want := range []int{200, 200, 429} {
				s.do("/a", proxy, "X-Email: ann", "X-Plan: pro").is(want)
			}
			s.do("/a", proxy, "X-Email: bob").is(200)
			s.do("/a", "X-Email: cy").is(200)
			s.do("/a", "X-Email: dee", "X-Plan: pro").is(429)
		},
	}})
}

func TestCopiesPerCredentials(t *testing.T) {
	const config = `routes: [{match: /a, cache: {ttl: 1m, stale_if_error: 1h, per: credentials}}, {match: POST /logout, logout: true},
		{match: /despite, cache: {ttl: 1m, per: credentials, ignore_cache_control: true}}]`
	sending := func(headers ...string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			for _, header := range headers {
				name, value, _ := strings.Cut(header, ": ")
				w.Header().Add(name, value)
			}
			obey(w, r)
		}
	}
	runScenarios(t, []scenario{{
		name: "each set has its own, and guests share one", config: config,
		run: func(s *site) {
			sets := [][]string{{as("ann")}, {as("bob")}, {as("ann"), "X-Tenant: b"}, {"Cookie: any=ann"}, {"Cookie: any=bob"}, {"Cookie: _ga=1,any=cy"}, {}}
			for _, do := range []string{"Do: 200", "Do: 500"} {
				for i, set := range sets {
					s.do("/a", append(set, do)...).says(fmt.Sprint("call ", i+1))
					s.do("/a", append(set, do, "Cookie: _gid=2")...).says(fmt.Sprint("call ", i+1))
				}
				time.Sleep(2 * time.Minute)
			}
		},
	}, {
		name: "a logout or a 401 ends them all", config: config,
		run: func(s *site) {
			for _, token := range []string{"ann", "bob", "cy"} {
				s.do("/a?1", as(token))
				s.do("/a?2", as(token))
			}
			time.Sleep(2 * time.Minute)
			s.do("POST /logout", as("ann"))
			s.do("/a?1", as("bob"), "Do: 401").is(401)
			s.do("/a?2", as("ann"), "Do: 500").is(500)
			s.do("/a?2", as("bob"), "Do: 500").is(500)
			s.do("/a?2", as("cy"), "Do: 500").says("call 6")
		},
	}, {
		name: "private forbids only a copy that people share", config: config,
		run: func(s *site) {
			s.handle(sending("Cache-Control: private"))
			s.do("/a", "Cookie: session=ann").says("call 1")
			s.do("/a", "Cookie: session=ann").says("call 1")
			for i, header := range []string{"Cookie: theme=dark", "Cookie: theme=dark", "Accept: */*", "Accept: */*"} {
				s.do("/a", header).says(fmt.Sprint("call ", i+2))
			}
		},
	}, {
		name: "ignore_cache_control", config: config,
		run: func(s *site) {
			s.handle(sending("Cache-Control: no-store, max-age=0, must-revalidate", "Expires: 0", "Set-Cookie: seen=1"))
			s.do("/despite", as("ann")).says("call 1").has("Set-Cookie", "seen=1")
			s.do("/despite", as("ann")).says("call 1").has("Set-Cookie", "").has("Cache-Control", "no-store, max-age=0, must-revalidate")
			for i, header := range []string{"Cookie: theme=dark", "Cookie: theme=dark", "Accept: */*", "Accept: */*"} {
				s.do("/despite", header).says(fmt.Sprint("call ", i+2)).has("Set-Cookie", "seen=1")
			}
			s.do("/a", as("ann")).says("call 6")
			s.do("/a", as("ann")).says("call 7")
		},
	}})
}

func TestALookupSeesOnlyTheCredentials(t *testing.T) {
	var got *http.Request
	runScenarios(t, []scenario{{
		name: "so that one answer fits all requests that have them", config: `routes: [{match: "/*"}]`, only: "nethttp",
		adjust: func(cfg *gateway.Config) {
			cfg.Identify = func(r *http.Request) (gateway.Identity, error) {
				got = r
				panic("a lookup may panic")
			}
		},
		run: func(s *site) {
			s.do("PUT /a?user=bob", as("ann"), "X-Tenant: t", "X-Flavor: bob", "X-Original-Url: /users/bob", "Cookie: _ga=1; a=b", "User-Agent: x").is(200)
			equal(s, "request", fmt.Sprint(got.Method, got.URL, got.Header),
				"GET/ map[Accept:[application/json] Cookie:[a=b] User-Agent:[x] X-Auth-Token:[ann] X-Tenant:[t]]")
		},
	}})
}

func TestIdentityMistakes(t *testing.T) {
	for config, want := range map[string]string{
		"identity: {}":                                               "has no source",
		"identity: {ask: me}":                                        "must be a path",
		"identity: {ask: /me, header: X-User}":                       "more than one source",
		"identity: {header: X-User}":                                 "trusted_proxies",
		"{identity: {ask: /me}, backends: {a: {}, b: {}}}":           "identity.backend: is missing",
		`identity: {jwt: {keys: "https://id.test"}}`:                 "issuer: is missing",
		`identity: {jwt: {keys: "https://id.test", issuer: a}}`:      "jwtauth.Verify",
		"routes: [{match: /a, cache: {ignore_cache_control: true}}]": "needs per",
		"routes: [{match: /a, logout: true, cache: {}}]":             "would keep a logout",
	} {
		cfg, err := gateway.ParseConfig([]byte(config))
		if err == nil {
			err = cfg.Validate()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", config, err, want)
		}
	}
}
