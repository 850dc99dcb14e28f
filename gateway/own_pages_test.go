package gateway_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestAUserSeesTheirOwnWrite(t *testing.T) {
	const config = `routes:
	- {match: GET /a, cache: {ttl: 1m, stale_while_revalidate: 1m, stale_if_error: 1h, per: credentials}}
	- {match: GET /tagged, cache: {ttl: 1m, per: credentials, tags: [t]}}
	- {match: POST /save}
	- {match: POST /search, read_only: true}`
	seesWrite := func(write string) func(*site) {
		return func(s *site) {
			s.do("/a", as("ann")).says("call 1")
			s.do("/a", as("bob")).says("call 2")
			s.do("/tagged", as("ann")).says("call 3")
			s.do(write, as("ann"), "Do: 303")
			s.do("/a", as("ann")).says("call 5")
			s.do("/a", as("bob")).says("call 2")
			s.do("/tagged", as("ann")).says("call 3")

			s.do(write, as("ann"), "Do: 400")
			s.do("POST /search", as("ann"))
			s.do("/a", as("ann")).says("call 5")

			s.do(write, as("ann"))
			s.do("/a", as("ann"), "Do: 500").says("call 5").has("Snowshed-Degraded", "backend-error")
		}
	}
	runScenarios(t, []scenario{
		{name: "on a route", config: config, run: seesWrite("POST /save")},
		{name: "with no route", config: config, only: "nethttp", run: func(s *site) {
			seesWrite("POST /other")(s)
			s.requests.Add(-3) // they have no event
		}},
		{
			name: "on each of their devices",
			config: `{trusted_proxies: [10.0.0.1], identity: {header: x-email},
				routes: [{match: GET /a, cache: {ttl: 1m, per: identity}}, {match: POST /save}]}`,
			run: func(s *site) {
				s.do("/a", "Peer: 10.0.0.1:1", "X-Email: ann", as("phone")).says("call 1")
				s.do("/a", "Peer: 10.0.0.1:1", "X-Email: ann", as("phone")).says("call 1")
				s.do("POST /save", "Peer: 10.0.0.1:1", "X-Email: ann", as("laptop"))
				s.do("/a", "Peer: 10.0.0.1:1", "X-Email: ann", as("phone")).says("call 3")
			},
		},
	})
}

func TestAnApplicationThatTurnsUsersAwayWhenItsDatabaseFails(t *testing.T) {
	play := func(denial int, healthHangs bool) func(*site) {
		return func(s *site) {
			var down, revoked atomic.Bool
			var checkups atomic.Int32
			s.handle(func(w http.ResponseWriter, r *http.Request) {
				user := r.Header.Get("X-Auth-Token")
				switch {
				case r.URL.Path == "/up":
					if checkups.Add(1); down.Load() && healthHangs {
						time.Sleep(5 * time.Second)
					}
					if down.Load() {
						w.WriteHeader(http.StatusServiceUnavailable)
					}
				case down.Load(), user == "made-up", user == "bob" && revoked.Load():
					w.WriteHeader(denial)
				default:
					fmt.Fprintf(w, `{"id": %q}`, user)
				}
			})
			s.gw.Replay(s.server)
			s.do("/a", as("ann"))
			s.do("/a", as("bob"))
			s.do("/a", as("made-up")).is(denial)
			equal(s, "requests to the health path for a stranger", checkups.Load(), 0)
			revoked.Store(true)
			time.Sleep(time.Minute)
			s.do("/a", as("bob")).is(denial)

			down.Store(true)
			for range 3 {
				if took := s.do("/a", as("ann")).says(`{"id": "ann"}`).has("Snowshed-Degraded", "backend-error").took; took > 2*time.Second {
					s.Errorf("a read took %v", took)
				}
				if denial == http.StatusUnauthorized {
					s.do("POST /a", as("ann")).is(503)
				}
				s.do("/a", as("bob")).is(denial)
				time.Sleep(time.Minute)
			}
			if got := s.backend().LastError; !strings.Contains(got, "health path") {
				s.Errorf("the backend's last error is %q", got)
			}
		}
	}
	var all []scenario
	for per, identity := range map[string]string{"credentials": "", "identity": "identity: {ask: /me},"} {
		config := fmt.Sprintf(`{%s backends: {db: {timeout: 3s, health: /up}},
			routes: [{match: /me}, {match: /up}, {match: /a, backend: db, cache: {ttl: 5s, stale_if_error: 1h, per: %s}}]}`, identity, per)
		for _, denial := range []int{302, 401, 404} {
			all = append(all, scenario{name: fmt.Sprint(per, "/", denial), config: config, run: play(denial, false)})
		}
		all = append(all, scenario{name: per + "/hung health path", config: config, run: play(401, true)})
	}
	runScenarios(t, all)
}

func TestASessionThatTheAskedPathDoesNotTake(t *testing.T) {
	runScenarios(t, []scenario{{
		name: "has its own copies all the same",
		config: `{identity: {ask: /me}, routes: [{match: /me}, {match: POST /logout, logout: true},
			{match: /a, cache: {ttl: 5s, stale_if_error: 1h, per: identity}},
			{match: /tagged, cache: {ttl: 5s, stale_if_error: 1h, per: identity, tags: ["user:{identity}"]}}]}`,
		run: func(s *site) {
			var asked, page atomic.Int32
			asked.Store(http.StatusUnauthorized)
			page.Store(http.StatusOK)
			s.handle(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/me" {
					w.WriteHeader(int(asked.Load()))
					return
				}
				w.WriteHeader(int(page.Load()))
				fmt.Fprint(w, r.Header.Get("Cookie"))
			})
			s.gw.Replay(s.server)
			for _, cookie := range []string{"sid=ann", "sid=bob", "sid=cy", "theme=dark"} {
				s.do("/a", "Cookie: "+cookie).says(cookie)
			}
			s.do("/tagged", "Cookie: sid=ann")
			s.do("POST /logout", "Cookie: sid=cy")
			asked.Store(http.StatusInternalServerError)
			s.do("/a", "Cookie: sid=dee").is(200) // may be a user's, whose copy Forget could not find

			page.Store(http.StatusInternalServerError)
			time.Sleep(time.Minute)
			s.do("/a", "Cookie: sid=ann").is(200).says("sid=ann")
			s.do("/a", "Cookie: sid=bob").is(200).says("sid=bob")
			for _, cookie := range []string{"sid=cy", "sid=dee", "theme=dark"} {
				s.do("/a", "Cookie: "+cookie).is(500)
			}
			s.do("/tagged", "Cookie: sid=ann").is(500)
		},
	}})
}
