package gateway_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/limiter"
)

func TestMetering(t *testing.T) { runScenarios(t, meterScenarios) }

const usualPeer = "192.0.2.1"

func (s *site) used(limit, key string, want int) {
	s.Helper()
	s.seen()
	u, err := s.gw.Usage(s.Context(), limit, key)
	must(s.T, err)
	equal(s, "used of "+limit, u.Used, want)
}

func (s *site) repeat(n, status int, line string, headers ...string) {
	s.Helper()
	for range n {
		s.do(line, headers...).is(status)
	}
}

// reportCost answers with the cost that the request's header Cost asks for.
func reportCost(w http.ResponseWriter, r *http.Request) {
	w.Header()["X-Tokens"] = r.Header["Cost"]
	obey(w, r)
}

var preflight = []string{"Origin: https://app.test", "Access-Control-Request-Method: POST"}

var meterScenarios = []scenario{{
	name: "failed logins", config: `routes: [{match: /a, limits: [{name: l, rate: 5/m, count: [401, 5XX], ban: 15m}]}]`,
	run: func(s *site) {
		s.repeat(9, 200, "POST /a")
		var office []pending
		for range 5 {
			office = append(office, s.start("POST /a", "Take: 1s"))
		}
		s.do("POST /a").is(429).has("Retry-After", "12")
		for _, p := range office {
			p.wait().is(200)
		}
		s.repeat(4, 401, "POST /a", "Do: 401")
		s.do("POST /a", "Do: 502").is(502)
		s.do("POST /a").is(429).has("Retry-After", "900")
		time.Sleep(10 * time.Minute)
		s.do("POST /a").is(429).has("Retry-After", "300")
		must(s.T, s.gw.ResetUsage(s.Context(), "l", usualPeer))
		s.do("POST /a").is(200)
	},
}, {
	name: "bans are listed without credentials",
	config: `routes: [{match: /a, limits: [{name: a b, key: "header:X-Key", rate: 1/m, ban: 3h}]},
		{name: b, match: /b, limits: [{key: identity, rate: 1/m, ban: 2h}]}, {name: c, match: /c, mode: shadow, limits: [{rate: 1/m, ban: 1h}]}]`,
	run: func(s *site) {
		for _, path := range []string{"/b", "/c", "/a", "/a", "/b", "/c"} {
			s.do(path, "X-Key: secret", "User: ann")
		}
		in := func(hours int) time.Time { return time.Now().Add(time.Duration(hours) * time.Hour) }
		bans, _ := s.gw.Bans(9)
		equal(s, "bans", fmt.Sprint(bans), fmt.Sprint([]gateway.Ban{
			{Client: s.gw.Status().TopClients.Requests[1].Client, Limit: "a b", Until: in(3)},
			{Client: "identity:ann", Limit: "b#identity", Until: in(2)},
			{Client: "ip:" + usualPeer, Limit: "c#ip", Until: in(1), Shadow: true},
		}))
		must(s.T, s.gw.ResetUsage(s.Context(), "b#identity", "ann"))
		bans, total := s.gw.Bans(1)
		equal(s, "the longest of two", fmt.Sprintf("%d of %d: %s", len(bans), total, bans[0].Limit), "1 of 2: a b")
	},
}, {
	name: "a timeout is no failed login", config: `routes: [{match: /a, timeout: 1s, limits: [{name: l, rate: 1/d, count: 401}]}]`,
	run: func(s *site) {
		s.repeat(2, 503, "POST /a", "Take: 5s")
		s.used("l", usualPeer, 0)
	},
}, {
	name: "cost from a header", config: `routes: [{match: /a, limits: [{name: l, quota: 9000/month, cost: 100, cost_from: "header:x-tokens"}]}]`,
	run: func(s *site) {
		s.handle(reportCost)
		total := 0
		for text, cost := range map[string]int{"7": 7, "0": 0, "2.5": 3, "1e3": 1000, "-5": 100, "NaN": 100, "Inf": 100, "many": 100, "1,000": 100, "": 100} {
			s.do("/a", "Cost: "+text).is(200)
			total += cost
			s.used("l", usualPeer, total)
		}
		s.do("/a", "Cost: 1"+strings.Repeat("0", 400)).is(200)
		s.used("l", usualPeer, total+1e9)
		s.do("/a").is(429).has("Retry-After", "2678400")
	},
}, {
	name: "cost after a stream", config: `routes: [{match: /a, timeout: 1s, limits: [{name: l, quota: 900/day, cost: 10, cost_from: "trailer:X-Tokens"}]}]`,
	run: func(s *site) {
		for i, trailer := range []string{"X-Tokens", http.TrailerPrefix + "X-Tokens"} {
			s.handle(func(w http.ResponseWriter, r *http.Request) {
				if trailer == "X-Tokens" {
					w.Header().Set("Trailer", trailer)
				}
				obey(w, r)
				w.Header().Set(trailer, "300")
			})
			s.do("/a", "Do: stream").is(200)
			s.used("l", usualPeer, 300*(i+1))
		}
	},
}, {
	name: "cost from the handler", inProcess: true,
	config: `routes: [{match: /a, limits: [{name: in, quota: 900/day, cost: 10}, {name: out, quota: 900/day, cost_from: handler}, {name: calls, quota: 900/day}]}]`,
	run: func(s *site) {
		s.handle(func(_ http.ResponseWriter, r *http.Request) {
			equal(s, "set for all", s.gw.SetCost(r.Context(), 40), true)
			equal(s, "set by name", s.gw.SetCost(r.Context(), 70, "out"), true)
			equal(s, "set in vain", s.gw.SetCost(r.Context(), 1, "other") || s.gw.SetCost(r.Context(), -1), false)
			equal(s, "address", s.gw.AddressFrom(r.Context()).String(), usualPeer)
			equal(s, "identity", gateway.IdentityFrom(r.Context()).ID, "ann")
		})
		s.do("/a", "User: ann").is(200)
		s.used("in", usualPeer, 40)
		s.used("out", usualPeer, 70)
		s.used("calls", usualPeer, 1)
	},
}, {
	name: "what hits and refusals cost",
	config: `routes: [{name: a, match: "/a/:id", cache: {ttl: 1h}, limits: [
		{name: tokens, rate: 1000/d, cost: 100, cost_from: "header:X-Tokens"}, {name: calls, quota: 50/day}, {name: fast, rate: 3/m}]}]`,
	run: func(s *site) {
		s.handle(reportCost)
		s.repeat(2, 200, "/a/1", "Cost: 30")
		s.control(gateway.Control{Kind: gateway.ControlRouteOff, Target: "a"})
		s.do("/a/2").is(503)
		s.do("/a/1").is(429)
		s.used("tokens", usualPeer, 30+1+1)
		s.used("calls", usualPeer, 2)
	},
}, {
	name:     "a quota with plans and a time zone",
	config:   `routes: [{match: /a, limits: [{name: q, key: identity, quota: 2/Day, timezone: Asia/Tokyo, plans: {pro: 3/day, big: 9000000000/month}}]}]`,
	startsAt: 15*time.Hour - time.Minute,
	run: func(s *site) {
		s.do("/a", "User: ann").is(200).has("Ratelimit", `"q";r=1;t=60`).has("Ratelimit-Policy", `"q";q=2;w=86400`)
		s.repeat(2, 200, "/a", "User: ann", "Plan: pro")
		s.do("/a", "User: ann", "Plan: pro").is(429).has("Retry-After", "60")
		s.do("/a", "User: bob", "Plan: big").is(200).has("Ratelimit-Policy", `"q";q=9000000000`)
		time.Sleep(time.Minute)
		s.do("/a", "User: ann").is(200)
	},
}, {
	name: "concurrency", config: `routes: [{match: /a, limits: [{name: c, key: identity, concurrency: 1, plans: {pro: 2}}]}]`,
	run: func(s *site) {
		stream := s.start("/a", "User: ann", "Do: stream")
		s.do("/a", "User: ann").is(429).has("Retry-After", "1").has("Ratelimit-Policy", `"c";q=1;qu="concurrent-requests"`)
		s.do("/a", "User: ann", "Plan: pro").is(200).has("Ratelimit", `"c";r=0`)
		s.do("/a", "User: bob").is(200)
		stream.wait().is(200)
		s.do("/a", "User: ann", "Do: cut off").broken()
		s.used("c", "ann", 0)
	},
}, {
	name: "exempt and own allowances",
	config: `{exempt: [10.0.0.0/8], trusted_proxies: [10.0.0.1], routes: [{match: /a, limits: [
		{name: r, key: identity, rate: 1/h}, {name: q, key: identity, quota: 2/day}]}]}`,
	run: func(s *site) {
		s.repeat(3, 200, "/a", "Peer: 10.9.9.9:1")
		for _, forwarded := range []string{"10.0.0.5, 198.51.100.1", "unreadable"} {
			s.do("/a", "Peer: 10.0.0.1:1", "X-Forwarded-For: "+forwarded).is(200)
			s.do("/a", "Peer: 10.0.0.1:1", "X-Forwarded-For: "+forwarded).is(429)
		}
		var who gateway.Identity
		mounted := s.server
		s.server = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			mounted.ServeHTTP(w, r.WithContext(gateway.WithIdentity(r.Context(), who)))
		})
		hourly := func(n int) limiter.Rate { return limiter.Rate{Count: n, Per: time.Hour} }
		for _, c := range []struct {
			own  map[string]gateway.Allowance
			gets int
		}{
			{nil, 1},
			{map[string]gateway.Allowance{"r": {Concurrency: 9}, "q": {Rate: hourly(9)}}, 0},
			{map[string]gateway.Allowance{"r": {Rate: hourly(9)}}, 1},
			{map[string]gateway.Allowance{"r": {Rate: hourly(5)}, "q": {Quota: limiter.Quota{Count: 9, Per: limiter.Day}}}, 3},
		} {
			who = gateway.Identity{ID: "ann", Limits: &c.own}
			s.repeat(c.gets, 200, "/a")
			s.do("/a").is(429)
		}
		who.Exempt = true
		s.do("/a").is(200).has("Ratelimit", "")
	},
}, {
	name: "what was spent stays spent", config: `routes: [{match: /a, limits: [{name: l, rate: 4/d}]}]`,
	run: func(s *site) {
		s.repeat(3, 200, "/a")
		s.control(gateway.Control{Kind: gateway.ControlLimit, Target: "l", Rate: limiter.Rate{Count: 2, Per: 24 * time.Hour}})
		s.do("/a").is(429)
		_, err := s.gw.ClearControl(s.Context(), gateway.ControlLimit, "l")
		must(s.T, err)
		s.do("/a").is(200)
		must(s.T, s.gw.Reload(parse(s.T, `routes: [{match: /a, limits: [{name: l, rate: 5/d}]}]`)))
		s.do("/a").is(200)
		s.do("/a").is(429)
	},
}, {
	name:   "top clients can be blocked",
	config: `{backends: {db: {}}, routes: [{match: /a, backend: db, limits: [{key: "header:X-Key", rate: 3/h}]}, {match: /b}, {match: /c, mode: shadow}]}`,
	run: func(s *site) {
		s.repeat(3, 200, "/a", "X-Key: secret", "User: ann")
		s.do("/a", "X-Key: secret").is(429)
		s.do("/a", "Peer: [2001:db8::1]:1", "Take: 2s").is(200)
		s.seen()
		top := s.gw.Status().TopClients
		equal(s, "heaviest on the backend", top.BackendTime[0], gateway.TopClient{Client: "ip:2001:db8::/64", Backend: "db", Time: 2 * time.Second})
		equal(s, "second by requests", top.Requests[1], gateway.TopClient{Client: "identity:ann", Requests: 3})
		equal(s, "refused", len(top.Refused), 2)
		equal(s, "shows the key", strings.Contains(fmt.Sprint(top), "secret"), false)

		for name, header := range map[string]string{
			top.Requests[0].Client: "X-Key: secret", "key:other": "X-Key: other", "identity:ann": "User: ann",
			top.BackendTime[0].Client: "Peer: [2001:db8::2]:1", " 192.0.2.9 ": "Peer: [::ffff:192.0.2.9]:1",
			"identity:" + strings.Repeat("n", 200): "User: " + strings.Repeat("n", 200),
		} {
			_, err := s.gw.Block(s.Context(), name, time.Minute)
			must(s.T, err)
			s.do("/b", header).is(403).has("Retry-After", "60")
			s.do("/c", header).is(200)
			s.outcome("rejected 200")
			s.do("/b").is(200)
			_, err = s.gw.Unblock(s.Context(), s.gw.Blocks()[0].Client)
			must(s.T, err)
			s.do("/b", header).is(200)
		}
	},
}, {
	name: "shadow meters and refuses nothing", config: `{mode: shadow, routes: [{match: /a, limits: [{rate: 1/m, count: [401], ban: 1h}, {concurrency: 1}]}]}`,
	run: func(s *site) {
		s.repeat(2, 200, "/a")
		s.outcome("served 200")
		s.repeat(2, 401, "/a", "Do: 401")
		time.Sleep(10 * time.Minute)
		s.do("/a").is(200).has("Ratelimit", "")
		s.outcome("limited 200")
	},
}, {
	name: "preflights have buckets of their own", config: `routes: [{match: /a, limits: [{rate: 2/h}]}]`,
	run: func(s *site) {
		s.repeat(20, 200, "OPTIONS /a", preflight...)
		s.do("OPTIONS /a", preflight...).is(429)
		s.do("POST /a").is(200)
		s.do("OPTIONS /a", append(preflight, "Cookie: a=1")...).is(200)
		s.do("POST /a").is(429)
	},
}, {
	name: "minimal headers", config: `{minimal_headers: true, routes: [{match: /a, cache: {ttl: 1h}, limits: [{name: l, rate: 2/h}]}]}`,
	run: func(s *site) {
		for range 2 {
			s.do("/a").is(200).has("Ratelimit", "").has("Cache-Status", "").has("Age", "")
		}
		s.outcome("fresh 200")
		s.do("/a").is(429).has("Ratelimit", `"l";r=0;t=1800`).has("Retry-After", "1800").has("Cache-Status", "")
	},
}, {
	name: "no two policies have one name", config: `routes: [{match: /a, limits: [{rate: 1/h}, {name: ip, rate: 2/h}]}]`,
	run: func(s *site) {
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Add("Ratelimit-Policy", `"ip";q=9, "a,b";q=7`)
			obey(w, r)
		})
		sent := httptest.NewRecorder()
		s.requests.Add(1)
		s.server.ServeHTTP(sent, httptest.NewRequestWithContext(s.Context(), http.MethodGet, "/a", nil))
		equal(s, "policies", strings.Join(sent.Header()["Ratelimit-Policy"], ", "), `"ip#";q=1;w=3600, "ip";q=2;w=3600, "a,b";q=7`)
	},
}, {
	name: "a Unix socket and another header", config: `{trusted_proxies: [Unix], client_ip_header: cf-connecting-ip, routes: [{match: /a, limits: [{rate: 1/h}]}]}`,
	run: func(s *site) {
		for _, status := range []int{200, 429} {
			s.do("/a", "Peer: @", "CF-Connecting-IP: 198.51.100.1").is(status)
			s.do("/a", "Peer: @", "CF-Connecting-IP: 198.51.100.2").is(status)
			s.do("/a", "Peer: @", fmt.Sprint("X-Forwarded-For: 198.51.100.", status/10)).is(status)
			s.do("/a", fmt.Sprint("CF-Connecting-IP: 198.51.100.", status/10)).is(status)
		}
	},
}}

func TestMistakesInMeteringAreNamed(t *testing.T) {
	for limit, want := range map[string]string{
		`{rate: 10/m, cost: 11}`:                    "above the burst of 10",
		`{rate: 10/m, cost: 5, plans: {tiny: 2/m}}`: "plans.tiny: the cost of 5",
		`{quota: 10/day, cost: 11}`:                 "above the quota",
		`{rate: 10/month}`:                          "quota: 10/month",
		`{quota: 10/m}`:                             "day, week or month",
		`{quota: 1/day, plans: {pro: 5/s}}`:         "plans.pro: quota",
		`{quota: 1/day, timezone: Mars/Base}`:       "not a time zone",
		`{quota: 1/day, rate: 1/s}`:                 "more than one of",
		`{quota: 1/day, ban: 1h}`:                   "ban: applies only to a limit with a rate",
		`{concurrency: 2, cost: 2}`:                 "cost: applies only",
		`{concurrency: -1}`:                         "must be from 1",
		`{rate: 1/s, key: global, ban: 1h}`:         "shut everybody out",
		`{rate: 1/s, count: [40]}`:                  "count[0]: \"40\" is not a status",
		`{rate: 1/s, cost_from: X-Tokens}`:          "header:NAME",
	} {
		_, err := gateway.ParseConfig([]byte("routes: [{match: /a, limits: [" + limit + "]}]"))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v; want %q", limit, err, want)
		}
	}
}
