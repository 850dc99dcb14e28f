package gateway_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/queue"
	"github.com/snowshed/snowshed/responsecache"
)

func TestGates(t *testing.T)   { runScenarios(t, gateScenarios) }
func TestBreaker(t *testing.T) { runScenarios(t, breakerScenarios) }

// behind is a config with routes of every sort in front of one backend.
func behind(backend string) string {
	return `{backends: {db: {` + backend + `}}, routes: [
		{name: a, match: /a, backend: db},
		{match: /low, backend: db, priority: low},
		{match: /critical, backend: db, priority: critical},
		{match: /narrow, backend: db, concurrency: 1},
		{match: /patient, backend: db, timeout: 1m},
		{match: /cached, backend: db, cache: {ttl: 1m, stale_if_error: 1h}},
		{match: /refreshed, backend: db, cache: {ttl: 1s, stale_while_revalidate: 1h}}]}`
}

var gateScenarios = []scenario{{
	name: "without a queue the excess is refused", config: behind(`concurrency: 2`),
	run: func(s *site) {
		s.start("/narrow", "Take: 1s")
		s.do("/narrow").busy("queue").after(0)
		s.do("/a").is(200)
		s.start("/a", "Take: 1s")
		s.do("/critical").busy("queue").after(0)
		s.outcome("busy queue 503")
	},
}, {
	name: "priority for slots", config: behind(`concurrency: 1, queue: {size: 2}`),
	run: func(s *site) {
		s.start("/a", "Take: 50ms")
		low, normal, critical := s.start("/low"), s.start("/a"), s.start("/critical")
		low.wait().busy("queue").after(0)
		equal(s, "waiting", s.backend().Waiting, 2)
		critical.wait().says("call 2")
		normal.wait().says("call 3").after(50 * time.Millisecond)
	},
}, {
	name: "priority for the rate", config: behind(`rate: 50/s, burst: 1, queue: {}`),
	run: func(s *site) {
		s.do("/a")
		next, low, critical := s.start("/low"), s.start("/low"), s.start("/critical")
		next.wait().says("call 2").after(20 * time.Millisecond) // it had the next token already
		critical.wait().says("call 3").after(40 * time.Millisecond)
		low.wait().says("call 4").after(60 * time.Millisecond)
	},
}, {
	name: "a token that would come too late is not waited for", config: behind(`rate: 1/s, queue: {}`),
	run: func(s *site) {
		s.do("/cached")
		s.do("/a").busy("backend-rate").after(0)
		s.do("/cached").says("call 1")
		s.control(gateway.Control{Kind: gateway.ControlBackendRate, Target: "db", Rate: limiter.Rate{Count: 9, Per: time.Second}})
		s.do("/a").is(200)
	},
}, {
	name: "a request refused a slot puts its token back", config: behind(`rate: 2/h, concurrency: 1`),
	run: func(s *site) {
		holder := s.start("/a", "Take: 1s")
		s.do("/a").busy("queue")
		holder.wait()
		s.do("/a").is(200)
	},
}, {
	name: "a slower override gives no larger burst", config: behind(`rate: 10/s, burst: 1`),
	run: func(s *site) {
		s.control(gateway.Control{Kind: gateway.ControlBackendRate, Target: "db", Rate: limiter.Rate{Count: 3600, Per: time.Hour}})
		s.do("/a").is(200)
		s.do("/a").busy("backend-rate")
	},
}, {
	name: "a switch stops those who are waiting", config: behind(`concurrency: 1, queue: {wait: 5s}`),
	run: func(s *site) {
		for _, c := range []gateway.Control{{Kind: gateway.ControlShedBelow, Target: "normal"}, {Kind: gateway.ControlBreakerOpen, Target: "db"}} {
			s.start("/a", "Take: 1s")
			waiter := s.start(map[string]string{"normal": "/low", "db": "/a"}[c.Target])
			s.control(c)
			waiter.wait().is(503).after(time.Second)
		}
		s.called(2)
	},
}, {
	name: "a waiting write keeps its body, and leaves if its client does", config: behind(`concurrency: 1, queue: {wait: 5s}`),
	run: func(s *site) {
		const post = "POST /a HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 5\r\n\r\nhello"
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(w, r.Body)
			obey(w, r)
		})
		s.start("/a", "Take: 1s")
		gone, patient := s.dial(post), s.dial(post)
		gone.Close()
		equal(s, "waiting", s.backend().Waiting, 1)
		response, err := http.ReadResponse(bufio.NewReader(patient), nil)
		must(s.T, err)
		body, _ := io.ReadAll(response.Body)
		equal(s, "body", string(body), "hellocall 2")
		patient.Close()
	},
}, {
	name: "a stalled upload that has to wait ends at the timeout", config: behind(`timeout: 2s, concurrency: 1, queue: {}`),
	run: func(s *site) {
		s.start("/a", "Take: 1s")
		conn := s.dial("POST /a HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 5\r\n\r\nh")
		s.do("/a", "Take: 1ms").is(503)
		time.Sleep(time.Second)
		s.do("/a").is(200)
		time.Sleep(time.Second)
		equal(s, "events", len(s.seen()), 4)
		conn.Close()
	},
}, {
	name: "a stalled upload is not followed by another request", config: `{backends: {db: {}}, routes: [{match: /a, backend: db, limits: [{rate: 9/s, wait: 1s}]}]}`,
	run: func(s *site) {
		s.handle(func(_ http.ResponseWriter, r *http.Request) { r.Body.Close() })
		conn := s.dial("POST /a HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 50\r\n\r\nh")
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must(s.T, err)
		equal(s, "the connection is closed", response.Close, true)
		conn.Close()
	},
}, {
	name: "leaving the line", config: behind(`concurrency: 1, queue: {}`),
	run: func(s *site) {
		s.do("/cached")
		time.Sleep(time.Minute)
		s.start("/a", "Take: 5s")
		s.start("/a").hangUp()
		s.outcome("gone 503")
		equal(s, "waiting", s.backend().Waiting, 0)
		s.do("/critical").busy("queue").after(500 * time.Millisecond)
		s.do("/cached").says("call 1").degraded("queue").after(0)
		s.outcome("stale queue 200")
	},
}, {
	name: "only a refresh in the background stands in line", config: behind(`concurrency: 1, queue: {}`),
	run: func(s *site) {
		s.do("/refreshed")
		time.Sleep(2 * time.Second)
		s.start("/a", "Take: 50ms")
		s.do("/refreshed").says("call 1").after(0)
		time.Sleep(100 * time.Millisecond)
		s.called(map[bool]int32{true: 3, false: 2}[s.proxied])
	},
}, {
	name: "switches", config: behind(``),
	run: func(s *site) {
		s.do("/cached")
		s.control(gateway.Control{Kind: gateway.ControlShedBelow, Target: "high", Until: time.Now().Add(2 * time.Minute)})
		s.do("/a").busy("switched-off")
		s.do("/critical").is(200)
		s.do("/cached").says("call 1").has("Snowshed-Degraded", "")
		time.Sleep(time.Minute)
		s.do("/cached").says("call 1").degraded("switched-off")
		time.Sleep(61 * time.Second)
		s.do("/a").is(200)
	},
}, {
	name: "Guard shares the slots of routes", config: behind(`concurrency: 1`), inProcess: true,
	run: func(s *site) {
		guard, idle := s.gw.Guard("db", queue.Normal), func(context.Context) error { return nil }
		var handlers context.Context
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			handlers = context.WithoutCancel(r.Context())
			equal(s, "inside a handler", guard(r.Context(), true, idle), nil)
			obey(w, r)
		})
		s.do("/a")
		ended := handlers
		s.start("/a", "Take: 1s")
		for _, ctx := range []context.Context{s.Context(), ended} {
			equal(s, "busy", errors.Is(guard(ctx, true, idle), gateway.ErrBusy), true)
		}
	},
}}

const touchy = `timeout: 1s, concurrency: 1, breaker: {min_requests: 2, failure_ratio: 0.6, open_for: 5s}`

func (s *site) breakerIs(state string) {
	s.Helper()
	equal(s, "breaker", s.backend().Breaker, state)
}

func (s *site) twice(line string, headers ...string) {
	s.do(line, headers...)
	s.do(line, headers...)
}

func opensAfter(headers ...string) scenario {
	return scenario{name: "opens after " + headers[0], config: behind(touchy), run: func(s *site) {
		s.twice("/a", headers...)
		got := s.do("/critical").busy("breaker-open")
		if retry := got.header.Get("Retry-After"); len(retry) != 1 || retry < "5" {
			s.Errorf("Retry-After is %q while the breaker stays open for 5s", retry)
		}
		time.Sleep(5 * time.Second)
		s.do("/a").says("call 3")
		s.breakerIs("closed")
	}}
}

var breakerScenarios = []scenario{
	opensAfter("Do: 502"), opensAfter("Do: panic"), opensAfter("Do: cut off"), opensAfter("Do: stall"),
	opensAfter("Take: 1h"), opensAfter("Deadline: 500ms", "Take: 1h"),
	{
		name: "slow", config: behind(`breaker: {min_requests: 2, slow: 100ms}`),
		run: func(s *site) {
			s.do("/a", "Take: 200ms").is(200)
			s.do("/a", "Take: 200ms").is(200)
			s.breakerIs("open")
		},
	}, {
		name: "4xx, hang-ups and refusals are no failures", config: behind(touchy), inProcess: true,
		run: func(s *site) {
			for range 3 {
				holder := s.start("/a", "Take: 1h")
				s.do("/a").busy("queue")
				holder.hangUp()
				equal(s, "outcome", s.lastEvent().Outcome, gateway.OutcomeGone)
			}
			s.twice("/a", "Do: 429")
			equal(s, "failures", s.backend().Failures, 0)
		},
	}, {
		name: "Failed", config: behind(touchy),
		adjust: func(c *gateway.Config) {
			db := c.Backends["db"]
			db.Failed = func(status int, _ error) bool { return status == http.StatusTooManyRequests }
			c.Backends["db"] = db
		},
		run: func(s *site) {
			s.twice("/a", "Do: 501")
			s.breakerIs("closed")
			time.Sleep(time.Minute)
			s.twice("/a", "Do: 429")
			s.breakerIs("open")
		},
	}, {
		name: "only a probe's success closes it", config: behind(touchy),
		run: func(s *site) {
			s.do("/cached")
			s.twice("/a", "Do: 500")
			time.Sleep(5 * time.Second)
			s.do("/cached").says("call 1")
			s.breakerIs("half-open")

			probe := s.start("/a", "Take: 1h")
			s.do("/a").busy("breaker-open")
			probe.hangUp()
			s.breakerIs("half-open")
			if s.proxied {
				time.Sleep(1001 * time.Millisecond) // the probe runs on to its timeout
			} else {
				s.do("/a", "Do: panic")
			}
			s.breakerIs("open")
			time.Sleep(5 * time.Second)
			s.start("/a", "Do: stream")
			s.breakerIs("closed")
		},
	}, {
		name: "a probe that the rate refuses is freed", config: behind(`rate: 6/m, burst: 2, breaker: {min_requests: 2, open_for: 8s}`),
		run: func(s *site) {
			s.twice("/a", "Do: 500")
			time.Sleep(9 * time.Second)
			s.do("/a").busy("backend-rate")
			time.Sleep(time.Second)
			s.do("/a").is(200)
		},
	}, {
		name: "refreshes that hang open it", config: behind(touchy),
		run: func(s *site) {
			s.do("/refreshed")
			for range 2 {
				time.Sleep(3 * time.Second)
				s.do("/refreshed", "Take: 1h").says("call 1")
			}
			time.Sleep(2 * time.Second)
			s.breakerIs("open")
		},
	}, {
		name: "waiters are not sent to a backend that has failed meanwhile", config: behind(touchy + `, queue: {}`),
		run: func(s *site) {
			s.do("/a", "Do: 500")
			s.start("/a", "Take: 50ms", "Do: 500")
			s.do("/a").busy("breaker-open")
		},
	}, {
		name: "ReadThrough under Guard", config: behind(touchy),
		run: func(s *site) {
			read := func(key string, value int, failure error) (int, error) {
				item := responsecache.Item{Key: key, Guard: s.gw.Guard("db", queue.High)}
				item.TTL, item.StaleIfError = time.Second, time.Hour
				return responsecache.ReadThrough(s.Context(), s.gw.Cache(), item, func(context.Context) (int, error) { return value, failure })
			}
			_, _ = read("kept", 1, nil)
			for _, failure := range []error{responsecache.ErrNotFound, errors.ErrUnsupported} {
				s.breakerIs("closed")
				time.Sleep(11 * time.Second)
				for range 4 {
					_, err := read("other", 0, failure)
					equal(s, "the error is passed on", errors.Is(err, failure) || errors.Is(err, gateway.ErrBusy), true)
				}
			}
			s.do("/a").busy("breaker-open")
			value, err := read("kept", 2, nil)
			must(s.T, err)
			equal(s, "stale value", value, 1)
		},
	},
}
