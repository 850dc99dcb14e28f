package admin

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

func bearer(token string) func(*http.Request) { return header("Authorization", "Bearer "+token) }

// from sets the peer, and X-Forwarded-For unless that is empty.
func from(peer, forwarded string) func(*http.Request) {
	return func(r *http.Request) {
		r.RemoteAddr = peer
		if forwarded != "" {
			r.Header.Set("X-Forwarded-For", forwarded)
		}
	}
}

func TestAWeakTokenWorksOnlyOnThisMachine(t *testing.T) {
	const purge, tags = "POST /api/purge", `{"tags":["a"]}`
	for token, remote := range map[string]int{
		"x": 403, "fifteen-letters": 403, "aaaaaaaaaaaaaaab": 403, "passwordpassword": 403, "3f9c1b7e5a2d8c40": 200,
	} {
		r := newRig(t, nil, parse(t, shopYAML), Config{Token: token})
		r.expect(r.ask(purge, tags, bearer(token)), 200)
		for _, elsewhere := range []func(*http.Request){
			from("192.0.2.7:1", ""), from("127.0.0.1:1", "192.0.2.7"), header("X-Real-Ip", "192.0.2.7"),
		} {
			r.expect(r.ask(purge, tags, bearer(token), elsewhere), remote)
			r.expect(r.ask("GET /api/status", "", bearer(token), elsewhere), remote)
			r.expect(r.ask("GET /healthz", "", elsewhere), 200)
			if remote == 403 { // a wrong token looks the same
				r.expect(r.ask(purge, tags, bearer("wrong"), elsewhere), 403, "openssl rand")
			}
		}
	}
}

func TestGuessesAreLimitedAndTheOperatorStillGetsIn(t *testing.T) {
	for name, c := range map[string]struct {
		guesser  func(n int) func(*http.Request)
		operator func(*http.Request)
		judged   int
	}{
		"from new ports": {
			func(n int) func(*http.Request) { return from(fmt.Sprint("192.0.2.7:", n+1), "") },
			from("192.0.2.8:1", ""), 10,
		},
		"with forged headers": {
			func(n int) func(*http.Request) { return from("192.0.2.7:1", fmt.Sprint("198.51.100.", n)) },
			from("198.51.100.1:1", ""), 30,
		},
		"from many IPv6 networks": {
			func(n int) func(*http.Request) { return from(fmt.Sprintf("[2001:db8:1:%x::1]:1", n), "") },
			from("[2001:db8:2::1]:1", ""), 30,
		},
		"through the operator's load balancer": {
			func(n int) func(*http.Request) { return from("10.0.0.1:1", fmt.Sprintf("198.51.100.%d, 192.0.2.7", n)) },
			from("10.0.0.1:1", "198.51.100.1"), 10,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, statuses := newShop(t), map[int]int{}
				for n := range 100 {
					statuses[r.ask("GET /api/controls", "", c.guesser(n), bearer(fmt.Sprint("guess", n))).Code]++
				}
				if statuses[401] != c.judged || statuses[429] != 100-c.judged {
					t.Errorf("got %v, want %d judged", statuses, c.judged)
				}
				r.expect(r.ask("GET /api/controls", "", c.operator), 200)

				lucky := r.ask("POST /api/purge", `{"tags":["a"]}`, c.guesser(100))
				r.expect(lucky, 429)
				wait, _ := time.ParseDuration(lucky.Header().Get("Retry-After") + "s")
				time.Sleep(wait)
				r.expect(r.ask("GET /api/controls", "", c.guesser(100)), 200)
			})
		})
	}
}

func TestAMissingOrRepeatedTokenIsNoGuess(t *testing.T) {
	r := newShop(t)
	for range 50 {
		r.expect(r.ask("GET /api/controls", "", header("Authorization", "")), 401)
		r.expect(r.ask("GET /api/controls", "", bearer("outdated")), 401)
		r.expect(r.ask("GET /api/controls", ""), 200)
	}
}

func TestManyGuessersTakeBoundedMemory(t *testing.T) {
	a, req := newAccess(testToken), httptest.NewRequest(http.MethodGet, "/", nil)
	bearer("wrong")(req)
	for n := range maxGuessers {
		req.RemoteAddr = fmt.Sprintf("10.0.%d.%d:1", n/256, n%256)
		_ = a.mayRead(req)
	}
	req.RemoteAddr = "192.0.2.8:1"
	bearer(testToken)(req)
	if err := a.mayRead(req); err != nil || len(a.guesses.guessers) != maxGuessers {
		t.Errorf("with %d sources remembered, the operator got %v", len(a.guesses.guessers), err)
	}
}
