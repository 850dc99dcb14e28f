package gateway_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestAWriteWhoseHandlerIgnoresItsTimeout(t *testing.T) {
	const routes = `, routes: [{match: /a, backend: db}, {match: /up}]}`
	// hang makes every handler take 15 s, but for the health path if that works.
	hang := func(s *site, pathWorks bool) {
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/up" || !pathWorks {
				time.Sleep(15 * time.Second)
			}
			_, _ = io.WriteString(w, "saved")
		})
		s.gw.Replay(s.server)
	}
	post := func(s *site) pending {
		r := newRequest(s.Context(), "POST /a")
		r.Body, r.ContentLength = io.NopCloser(strings.NewReader("saved")), 5
		return s.send(r)
	}
	refused := func(s *site, p pending, within time.Duration) {
		if got := p.wait().is(503); got.took > within || !strings.Contains(got.body, `"maybe_applied":true`) {
			s.Errorf("got %q after %v", got.body, got.took)
		}
	}
	runScenarios(t, []scenario{{
		name: "gets its answer while the backend works", inProcess: true,
		config: `{backends: {db: {timeout: 1s, breaker: {}, health: /up}}` + routes,
		run: func(s *site) {
			hang(s, true)
			post(s).wait().is(200).says("saved")
		},
	}, {
		name: "is answered when the health path fails", inProcess: true,
		config: `{backends: {db: {timeout: 1s, health: /up}}` + routes,
		run: func(s *site) {
			hang(s, false)
			refused(s, post(s), 2100*time.Millisecond)
		},
	}, {
		name: "is answered when the breaker opens", inProcess: true,
		config: `{backends: {db: {timeout: 1s, breaker: {min_requests: 3}}}` + routes,
		run: func(s *site) {
			hang(s, false)
			write := post(s)
			for range 3 {
				s.do("/a").is(503)
			}
			refused(s, write, 5*time.Second)
		},
	}})
}
