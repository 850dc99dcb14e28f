package gateway_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

// gets checks that exactly n more requests for /a are served.
func (s *site) gets(n int, headers ...string) {
	s.Helper()
	s.repeat(n, 200, "/a", headers...)
	s.do("/a", headers...).is(429)
}

func TestLimits(t *testing.T) { runScenarios(t, append(limitScenarios, keyScenarios()...)) }

// keyScenarios have two clients that differ only in the key's value.
func keyScenarios() (all []scenario) {
	for key, clients := range map[string][2][]string{
		"ip":           {{"/a/1"}, {"/a/1", "Peer: 192.0.2.2:1"}},
		"identity":     {{"/a/1", "User: ann"}, {"/a/1", "User: bob"}},
		"header:x-key": {{"/a/1", "X-Key: " + strings.Repeat("k", 1<<16) + "1"}, {"/a/1", "X-Key: " + strings.Repeat("k", 1<<16) + "2"}},
		"cookie:c":     {{"/a/1", "Cookie: z=1; c=1"}, {"/a/1", "Cookie: z=1; c=2"}},
		"query:q":      {{"/a/1?q=1"}, {"/a/1?q=2"}},
		"param:id":     {{"/a/1"}, {"/a/2"}},
	} {
		all = append(all, scenario{
			name: "key " + key, config: `routes: [{match: "/a/:id", limits: [{key: "` + key + `", rate: 1/m}]}]`,
			run: func(s *site) {
				for _, status := range []int{200, 429} {
					for _, c := range clients {
						s.do(c[0], c[1:]...).is(status)
					}
				}
			},
		})
	}
	return all
}

var limitScenarios = []scenario{{
	name: "params match whole", config: `routes: [{match: "/a/:id", params: {id: "[1-9]|x"}}]`,
	run: func(s *site) {
		s.do("/a/1").is(200)
		for _, id := range []string{"0", "11", "1x", "1%0A"} {
			s.do("/a/"+id).is(400).has("Content-Type", "application/problem+json").mentions(`\"id\"`)
			s.outcome("rejected 400")
		}
		s.called(1)
	},
}, {
	name:   "params are decoded exactly once",
	config: `routes: [{match: "/a/:id", params: {id: "A|a/b|a b|%42"}, limits: [{key: "param:id", rate: 1/m}]}]`,
	run: func(s *site) {
		s.do("/a/%41").is(200)
		s.do("/a/A").is(429)
		s.do("/a/%2541").is(400)
		s.do("/a/%2542").is(200)
		s.do("/a/%25%34%32").is(429)
		s.do("/a/a%2Fb").is(200)
		s.do("/a/a%2fb").is(429)
		s.do("/a/a%20b").is(200)
	},
}, {
	name: "exact fields", config: `routes: [{name: a, match: /a, limits: [{rate: 6/m, burst: 2}]}]`,
	run: func(s *site) {
		s.do("/a").is(200).has("RateLimit-Policy", `"ip";q=6;w=60`).has("RateLimit", `"ip";r=1;t=10`).has("Retry-After", "")
		s.do("/a").is(200).has("RateLimit", `"ip";r=0;t=10`)
		time.Sleep(2500 * time.Millisecond)
		s.do("/a").is(429).has("RateLimit", `"ip";r=0;t=8`).has("Retry-After", "8").has("Cache-Control", "no-store")
		s.outcome("limited 429")
		equal(s, "limit", s.lastEvent().Limit, "a#ip")
		time.Sleep(7499 * time.Millisecond)
		s.do("/a").is(429).has("Retry-After", "1")
		time.Sleep(time.Millisecond)
		s.do("/a").is(200)
	},
}, {
	name: "global", config: `routes: [{match: /a, limits: [{key: global, rate: 1/m}]}]`,
	run: func(s *site) {
		s.do("/a").is(200)
		s.do("/a", "Peer: 192.0.2.2:1").is(429)
	},
}, {
	name: "a function's key, or else the address", config: `routes: [{match: /a, limits: [{rate: 1/m}]}]`,
	adjust: func(c *gateway.Config) { c.Routes[0].Limits[0].KeyFunc = (*http.Request).Referer },
	run: func(s *site) {
		s.do("/a", "Referer: 192.0.2.1").is(200)
		s.do("/a", "Referer: 192.0.2.1", "Peer: 192.0.2.2:1").is(429)
		s.do("/a").is(200) // a value cannot pose as an address
		s.do("/a").is(429)
		s.do("/a", "Peer: 192.0.2.2:1").is(200)
	},
}, {
	name: "plans", config: `routes: [{match: /a, limits: [{name: plan, key: identity, rate: 1/m, plans: {pro: 3/m}}]}]`,
	run: func(s *site) {
		for _, status := range []int{200, 200, 200, 429} {
			s.do("/a", "User: ann", "Plan: pro").is(status).has("RateLimit-Policy", `"plan";q=3;w=60`)
		}
		for _, status := range []int{200, 429} {
			s.do("/a", "User: bob", "Plan: unheard-of").is(status).has("RateLimit-Policy", `"plan";q=1;w=60`)
		}
	},
}, {
	name: "a change of plan keeps what was spent", config: `routes: [{match: /a, limits: [{key: identity, rate: 5/m, plans: {pro: 20/m, max: 30/m}}]}]`,
	run: func(s *site) {
		s.gets(20, "User: ann", "Plan: pro")
		s.gets(0, "User: ann")
		s.gets(10, "User: ann", "Plan: max")
		s.gets(5, "User: bob")
		s.gets(15, "User: bob", "Plan: pro")
		s.gets(0, "User: bob")
		time.Sleep(12 * time.Second)
		s.gets(1, "User: bob")
	},
}, {
	name: "a change of plan under the default key", config: `routes: [{match: /a, limits: [{rate: 5/m, plans: {pro: 20/m}}]}]`,
	run: func(s *site) {
		s.gets(5, "User: ann")
		s.gets(15, "User: ann", "Plan: pro")
		s.gets(0, "User: ann")
	},
}, {
	name: "a change of plan under a quota", config: `routes: [{match: /a, limits: [{key: identity, quota: 5/day, plans: {pro: 20/day}}]}]`,
	run: func(s *site) {
		s.gets(20, "User: ann", "Plan: pro")
		s.gets(0, "User: ann")
		s.gets(5, "User: bob")
		s.gets(15, "User: bob", "Plan: pro")
	},
}, {
	name: "a change to a plan with another period", config: `routes: [{match: /a, limits: [{key: identity, quota: 5/day, plans: {pro: 20/month}}]}]`,
	startsAt: 24*time.Hour - time.Minute,
	run: func(s *site) {
		s.gets(5, "User: ann")
		s.gets(15, "User: ann", "Plan: pro")
		s.gets(20, "User: bob", "Plan: pro")
		s.gets(0, "User: bob")
		time.Sleep(time.Minute)
		s.gets(5, "User: bob")
	},
}, {
	name: "a global limit has a bucket for each plan", config: `routes: [{match: /a, limits: [{key: global, rate: 2/m, plans: {pro: 4/m}}]}]`,
	run: func(s *site) {
		s.gets(4, "User: ann", "Plan: pro")
		s.gets(2, "User: bob")
	},
}, {
	name: "a name shares buckets with routes and with Spend",
	config: `routes: [{match: /a, limits: [&l {name: n, key: "query:u", rate: 2/m}]}, {match: /b, limits: [*l]},
		{match: /c, limits: [{key: "query:u", rate: 2/m}]}]`,
	run: func(s *site) {
		s.do("/a?u=ann").is(200)
		d, err := s.gw.Spend(s.Context(), "n", "ann")
		must(s.T, err)
		equal(s, "allowed with none left", d.Allowed && d.Remaining == 0, true)
		s.do("/b?u=ann").is(429)
		s.do("/c?u=ann").is(200)

		s.control(gateway.Control{Kind: gateway.ControlLimitShut, Target: "n"})
		d, _ = s.gw.Spend(s.Context(), "n", "bob")
		equal(s, "allowed while shut", d.Allowed, false)
		_, err = s.gw.Spend(s.Context(), "nothing", "ann")
		equal(s, "an unknown limit is an error", err != nil, true)
	},
}, {
	name:   "a refusal puts the other tokens back",
	config: `routes: [{match: /a, limits: [{name: all, key: global, rate: 2/h}, {name: each, rate: 1/m}]}]`,
	run: func(s *site) {
		s.do("/a").is(200).has("RateLimit", `"all";r=1;t=1800, "each";r=0;t=60`)
		for range 3 {
			s.do("/a").is(429).has("Retry-After", "60").has("RateLimit", `"each";r=0;t=60, "all";r=1;t=1800`).
				has("RateLimit-Policy", `"each";q=1;w=60, "all";q=2;w=3600`)
		}
		s.do("/a", "Peer: 192.0.2.2:1").is(200)
		s.do("/a", "Peer: 192.0.2.3:1").is(429)
	},
}, {
	name: "wait", config: `routes: [{match: /a, limits: [{rate: 1/s, wait: 2500ms}]}]`,
	run: func(s *site) {
		s.do("/a").is(200)
		s.do("/a", "Deadline: 500ms").is(429).after(0)
		first, second := s.start("/a"), s.start("/a")
		s.do("/a").is(429).after(0)
		first.wait().says("call 2").after(time.Second)
		second.wait().says("call 3").after(2 * time.Second)
		equal(s, "waited", s.lastEvent().Waited.Round(time.Millisecond), 2*time.Second)

		leaver := s.start("/a")
		time.Sleep(time.Millisecond)
		leaver.hangUp()
		s.outcome("gone 429")
		s.do("/a").says("call 4").after(999 * time.Millisecond)
	},
}, {
	name: "trusted proxies", config: `{trusted_proxies: [10.0.0.0/8], routes: [{match: /a, limits: [{rate: 1/m}]}]}`,
	run: func(s *site) {
		const proxy, from = "Peer: 10.0.0.1:1", "X-Forwarded-For: "
		s.do("/a", proxy, from+"198.51.100.1").is(200)
		s.do("/a", proxy, from+"203.0.113.9, 198.51.100.1, 10.0.0.2").is(429)
		s.do("/a", proxy, from+"203.0.113.9", from+"198.51.100.1:4711").is(429)
		s.do("/a", proxy, from+strings.Repeat("x,", 1<<15)+"198.51.100.2").is(200)
		s.do("/a", from+"198.51.100.3").is(200)
		s.do("/a", from+"198.51.100.4").is(429)
		s.do("/a", proxy, from+"nonsense").is(200)
		s.do("/a", proxy).is(429)
	},
}, {
	name: "IPv6 counts by /64", config: `routes: [{match: /a, limits: [{rate: 1/m}]}]`,
	run: func(s *site) {
		s.do("/a", "Peer: [2001:db8::1]:1").is(200)
		s.do("/a", "Peer: [2001:db8::ffff:2]:2").is(429)
		s.do("/a", "Peer: [2001:db8:0:1::1]:1").is(200)
		s.do("/a").is(200)
		s.do("/a", "Peer: [::ffff:192.0.2.1]:1").is(429)
	},
}, {
	name: "hits are limited, and carry their own fields", config: `routes: [{match: /a, cache: {ttl: 1m}, limits: [{rate: 2/m}]}]`,
	run: func(s *site) {
		s.do("/a").says("call 1").has("RateLimit", `"ip";r=1;t=30`)
		s.do("/a").says("call 1").has("RateLimit", `"ip";r=0;t=30`)
		s.do("/a").is(429).has("Cache-Status", "snowshed; detail=refused")
	},
}}
