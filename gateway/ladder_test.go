package gateway_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

func TestLadder(t *testing.T) { runScenarios(t, ladderScenarios) }
func TestModes(t *testing.T)  { runScenarios(t, modeScenarios) }

const rungs = `{busy: {message: "系统繁忙 <b>&"}, backends: {db: {timeout: 1s}}, routes: [
	{name: bare, match: /bare, backend: db, limits: [{rate: 50/m}]},
	{name: all, match: /all, backend: db, cache: {ttl: 1s, stale_if_error: 1m}, fallback: {content_type: application/json, body: "[]"}},
	{name: uncached, match: /uncached, backend: db, fallback: {status: 503, body: later}}]}`

var failures = map[string]string{"Do: 500": "backend-error", "Do: panic": "backend-error", "Do: cut off": "backend-error", "Take: 1h": "timeout"}

var ladderScenarios = []scenario{{
	name: "a stale copy, then the fallback", config: rungs,
	run: func(s *site) {
		s.do("/all")
		time.Sleep(2 * time.Second)
		for failure, reason := range failures {
			s.do("/all", failure).says("call 1").degraded(reason)
			s.outcome("stale " + reason + " 200")
		}
		time.Sleep(time.Minute)
		for failure, reason := range failures {
			s.do("/all", failure).says("[]").degraded(reason).has("Content-Type", "application/json").has("Call", "")
			s.outcome("fallback " + reason + " 200")
		}
		s.do("/all", "Do: 404").is(404)
		s.do("/uncached", "Do: 500").busy("backend-error").mentions("later").has("Call", "")
	},
}, {
	name: "with neither, the handler's failure is its own", config: rungs,
	run: func(s *site) {
		s.do("/bare", "Do: 502").is(502).mentions("call 1").has("Snowshed-Degraded", "")
		s.outcome("failed 502")
		s.do("/bare", "Do: cut off").broken()
		s.outcome("failed 200")
		if got := s.do("/bare", "Do: panic"); s.proxied {
			got.busy("backend-error")
		} else {
			got.broken()
			s.outcome("failed 0")
		}
	},
}, {
	name: "a write gets no 2xx fallback", config: rungs,
	run: func(s *site) {
		s.do("POST /all", "Do: 500").is(500)
		s.do("POST /all", "Take: 1h").busy("timeout")
	},
}, {
	name: "busy", config: rungs,
	run: func(s *site) {
		s.control(gateway.Control{Kind: gateway.ControlRouteOff, Target: "bare"})
		s.do("/bare", "Accept: application/json, text/html").busy("switched-off").has("Content-Type", "application/problem+json").
			mentions(`{"type":"about:blank","title":"Service Unavailable","status":503,"detail":"系统繁忙 \u003cb\u003e\u0026","kind":"busy","reason":"switched-off","retry_after":`).
			has("RateLimit-Policy", `"ip";q=50;w=60`)
		s.do("/bare", "Accept: text/html,*/*;q=0.8").is(503).has("Content-Type", "text/html; charset=utf-8").mentions("系统繁忙 &lt;b&gt;&amp;")
		retries := map[string]bool{}
		for range 30 {
			retries[s.do("/bare").header.Get("Retry-After")] = true
		}
		if len(retries) < 2 || retries["0"] || retries[""] {
			s.Errorf("Retry-After took the values %v", retries)
		}
		s.called(0)
	},
}, {
	name: "Render", config: rungs,
	adjust: func(c *gateway.Config) {
		c.Render = func(w http.ResponseWriter, _ *http.Request, r gateway.Refusal) {
			w.WriteHeader(r.Status)
			fmt.Fprint(w, "ours: ", r.Reason, " ", r.Message)
		}
	},
	run: func(s *site) {
		s.do("/bare", "Take: 1h").busy("timeout").mentions("ours: timeout 系统繁忙")
		s.control(gateway.Control{Kind: gateway.ControlLimitShut, Target: "bare#ip"})
		s.do("/bare").is(429).has("Retry-After", "1").mentions("ours:  请求过于频繁")
	},
}, {
	name: "a catch-all takes what no other route does", config: `routes: [{name: a, match: GET /a}, {name: rest, match: "/*"}]`,
	run: func(s *site) {
		for line, route := range map[string]string{"/a": "a", "HEAD /a": "a", "POST /a": "rest", "/a/b": "rest", "/": "rest"} {
			s.do(line).is(200)
			equal(s, line, s.lastEvent().Route, route)
		}
	},
}}

const strict = `{mode: MODE, backends: {db: {timeout: 1s, concurrency: 1, breaker: {min_requests: 2}}}, routes: [
	{match: "/limited/:id", params: {id: "1"}, limits: [&l {name: n, rate: 1/m, wait: 2m}]},
	{match: /enforced, mode: enforce, backend: db, limits: [*l]},
	{match: /db, backend: db, fallback: {body: spare}},
	{match: /cached, cache: {ttl: 1m}}]}`

// inMode sends what Enforce would refuse, delay or cache, and takes the events that it should give.
func inMode(mode string, events ...string) scenario {
	return scenario{name: mode, config: strings.Replace(strict, "MODE", mode, 1), run: func(s *site) {
		for i, line := range []string{"/limited/2", "/limited/1", "/limited/1", "/cached", "/cached", "/db"} {
			if line == "/db" {
				s.start("/db", "Take: 2s")
			}
			s.do(line).says(fmt.Sprint("call ", s.calls.Load())).after(0).has("RateLimit", "").has("Cache-Status", "")
			s.outcome(events[i])
			equal(s, "Shadow", s.lastEvent().Shadow, mode == "shadow")
		}
		s.do("/enforced").is(200).after(0) // neither its token nor its slot was used up
		time.Sleep(3 * time.Second)
		for range 3 {
			s.do("/db", "Do: 500").is(500)
		}
		s.do("/db").says("call 12")
		s.outcome(events[6])
		s.breakerIs("closed")
	}}
}

var modeScenarios = []scenario{
	inMode("shadow", "rejected 200", "served 200", "limited 200", "served 200", "fresh 200", "fallback queue 200", "fallback breaker-open 200"),
	inMode("off", "served 200", "served 200", "served 200", "served 200", "served 200", "served 200", "served 200"),
	{
		name: "a write in shadow still invalidates", config: strings.Replace(products, "invalidates:", "mode: shadow, invalidates:", 1),
		run: func(s *site) {
			s.do("/p/1")
			s.do("PUT /p/1")
			s.do("/p/1").says("call 3")
		},
	}, {
		name: "Spend refuses nothing in shadow", config: `{mode: shadow, routes: [{match: /a, limits: [{name: n, rate: 1/h}]}]}`,
		run: func(s *site) {
			for range 2 {
				d, err := s.gw.Spend(s.Context(), "n", "ann")
				equal(s, "allowed", d.Allowed && err == nil, true)
			}
		},
	},
}
