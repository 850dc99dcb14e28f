package gateway_test

import (
	"testing"

	"github.com/snowshed/snowshed/gateway"
)

func TestBrowsers(t *testing.T) {
	const app, allowed = "Origin: https://app.test", "Access-Control-Allow-Origin"
	runScenarios(t, []scenario{{
		name: "listed origins can read the gateway's own answers",
		config: `{cors: {origins: ["HTTPS://App.test:443/"], credentials: true}, routes: [
			{match: /limited, limits: [{rate: 1/h}]}, {name: a, match: /a}, {match: /spare, fallback: {body: spare}}]}`,
		run: func(s *site) {
			s.do("/limited", app).is(200).has(allowed, "")
			s.do("/limited", app).is(429).has(allowed, "https://app.test").has("Access-Control-Allow-Credentials", "true").has("Vary", "Origin").
				has("Access-Control-Expose-Headers", "Retry-After, RateLimit, RateLimit-Policy, Location, Snowshed-Degraded")
			s.do("/limited", "Origin: https://other.test").is(429).has(allowed, "")
			s.do("/spare", app, "Do: 500").says("spare").has(allowed, "https://app.test")

			s.control(gateway.Control{Kind: gateway.ControlRouteOff, Target: "a"})
			s.do("/a", app).busy("switched-off").has(allowed, "https://app.test").has("Vary", "Origin")
			preflight := []string{"Access-Control-Request-Method: PUT", "Access-Control-Request-Headers: authorization"}
			s.do("OPTIONS /a", append(preflight, app)...).is(204).has("Access-Control-Allow-Methods", "PUT").has("Access-Control-Allow-Headers", "authorization")
			s.do("OPTIONS /a", append(preflight, "Origin: https://other.test")...).is(503)
		},
	}, {
		name: "the proxy refuses CONNECT", config: `routes: [{match: "/*"}]`, only: "proxy",
		run: func(s *site) {
			s.do("CONNECT /").is(405)
			s.requests.Add(-1) // it has no route, and so no event
			s.called(0)
		},
	}})
}
