package gateway_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

func TestCallers(t *testing.T)   { runScenarios(t, callerScenarios) }
func TestDeadlines(t *testing.T) { runScenarios(t, deadlineScenarios) }

// flood sends a request with the given headers every 5 ms for 2 s, and between
// them some from other callers, of which it returns how many were served.
func (s *site) flood(heavy []string, light func(i int) string) (served, sent int) {
	var all, others []pending
	for i := range 400 {
		all = append(all, s.start("/a", heavy...))
		if i%20 == 19 && i > 100 {
			others = append(others, s.start("/a", light(i), "Take: 20ms"))
		}
		time.Sleep(5 * time.Millisecond)
	}
	for _, p := range others {
		if p.wait().status == http.StatusOK {
			served++
		}
	}
	for _, p := range all {
		p.wait()
	}
	return served, len(others)
}

func sharedFairly(name, backend, heavy, light, shown string) scenario {
	return scenario{name: "one caller's flood: " + name, config: behind(backend), only: "echov4", run: func(s *site) {
		served, sent := s.flood([]string{heavy, "Take: 50ms"}, func(i int) string { return fmt.Sprintf(light, i%7+2) })
		if strings.Contains(backend, "queue") {
			equal(s, "the others' requests served", served, sent)
		} else { // with no line, the first of them is how the gateway learns that there are others
			equal(s, "the others' requests served", served >= sent-1, true)
		}
		if held := s.backend().HeldBack; len(held) == 0 || !strings.HasPrefix(held[0].Caller, shown) || held[0].Refused == 0 {
			s.Errorf("held back: %+v, want %s first", held, shown)
		}
	}}
}

var callerScenarios = []scenario{
	sharedFairly("slots", `concurrency: 2, queue: {size: 4}`, "Peer: 192.0.2.1:1", "Peer: 192.0.2.%d:1", "192.0.2.1"),
	sharedFairly("slots with no line", `concurrency: 3`, "User: hog", "User: %d", "hog"),
	sharedFairly("by a header", `concurrency: 2, queue: {size: 4, fair_by: "header:X-Key"}`, "X-Key: secret", "X-Key: %d", "#"),
	sharedFairly("a rate", `rate: 30/s, burst: 4, queue: {size: 4}`, "User: hog", "User: %d", "hog"),
	sharedFairly("a rate with no line", `rate: 30/s, burst: 8`, "User: hog", "User: %d", "hog"),
	{
		name: "a caller's priority", config: behind(`concurrency: 1, queue: {}`),
		run: func(s *site) {
			s.start("/a", "Take: 50ms")
			bulk, plain := s.start("/a", "User: bulk", "Rank: low"), s.start("/a", "User: ann")
			paying := s.start("/low", "User: bob", "Rank: high")
			paying.wait().says("call 2")
			plain.wait().says("call 3")
			bulk.wait().says("call 4")
		},
	}, {
		name:   "a waiter does not inherit a refusal that it outranks",
		config: `{backends: {db: {concurrency: 1, queue: {wait: 1s}}}, routes: [{match: "/:id", backend: db, cache: {ttl: 1m, public: true}}]}`,
		run: func(s *site) {
			s.start("/other", "Take: 1500ms")
			leader, same, higher := s.start("/a", "User: ann"), s.start("/a", "User: ann"), s.start("/a", "User: ann", "Rank: high")
			leader.wait().busy("queue")
			same.wait().busy("queue").after(time.Second)
			higher.wait().says("call 2")
		},
	}, {
		name: "a failing route rests alone, and a failing caller rests nothing", config: behind(`breaker: {}`),
		run: func(s *site) {
			for i := range 40 {
				s.do("/a", fmt.Sprint("User: ", i)).is(200)
				s.do("/low", fmt.Sprint("User: ", i), "Do: 500")
				s.do("/a", "User: eve", "Do: 500").is(500)
			}
			s.do("/low", "User: 1").busy("breaker-open")
			equal(s, "resting", fmt.Sprint(s.backend().Resting), "[/low]")
			s.breakerIs("closed")
		},
	}, {
		name: "shadow says what it would choose", config: strings.Replace(behind(`adaptive: {}, queue: {}`), "{", "{mode: shadow, ", 1),
		run: func(s *site) {
			equal(s, "before any call", s.backend().Shadow, nil)
			s.do("/a", "Take: 10ms")
			equal(s, "no limit without an overload", s.backend().Shadow.Limit, 0)
		},
	},
}

func ignoreContext(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Ignore") != "" {
		w.Header().Set("Early", "set")
		time.Sleep(3 * time.Second)
	}
	w.Header().Set("Late", "set")
	obey(w, r)
}

const (
	deadlines = `{backends: {db: {timeout: 100ms}}, routes: [
		{match: /a, backend: db, limits: [{rate: 9/s}]}, {match: "/spare/:id", backend: db, fallback: {body: spare}},
		{match: /cached, backend: db, cache: {ttl: 1s, stale_if_error: 1h}}]}`
	// A handler has 20 ms to return after its deadline.
	atDeadline = 120 * time.Millisecond
)

func computeFallback(c *gateway.Config) {
	c.Routes[1].FallbackFunc = func(r *http.Request, why gateway.Reason) *gateway.Fallback {
		if id := r.PathValue("id"); id != "none" {
			return &gateway.Fallback{Body: fmt.Sprint(id, " ", why)}
		}
		return nil
	}
}

var deadlineScenarios = []scenario{{
	name: "a handler that ignores its context is counted and answered for", config: deadlines, inProcess: true,
	run: func(s *site) {
		s.handle(ignoreContext)
		s.do("/cached").has("Late", "set")
		time.Sleep(2 * time.Second)
		s.do("/cached", "Ignore: yes").says("call 1").degraded("timeout").after(atDeadline)
		page := s.do("/a?q=1", "Ignore: yes", "Accept: text/html")
		page.busy("timeout").after(atDeadline).mentions("<p").has("Early", "").has("RateLimit-Policy", `"ip";q=9;w=1`)
		equal(s, "the page returns to its query", strings.HasSuffix(page.header.Get("Refresh"), "url=?q=1"), true)
		s.do("/spare/1", "Ignore: yes").says("spare").after(atDeadline)
		b := s.backend()
		equal(s, "failures and calls in flight", fmt.Sprint(b.Failures, b.InFlight), "3 3")
		time.Sleep(3 * time.Second)
		var got []string
		for _, e := range s.seen()[1:] {
			got = append(got, fmt.Sprintln(e.Outcome, e.Reason, e.Status, e.Duration))
		}
		equal(s, "events", strings.Join(got, ""), "stale timeout 200 120ms\nbusy timeout 503 120ms\nfallback timeout 200 120ms\n")
		equal(s, "failures", s.backend().Failures, 3)
	},
}, {
	name: "so are those who wait for it", config: deadlines, inProcess: true,
	run: func(s *site) {
		s.handle(ignoreContext)
		leader, waiter := s.start("/cached", "Ignore: yes"), s.start("/cached", "Ignore: yes")
		leader.wait().busy("timeout").after(atDeadline)
		if got := waiter.wait().busy("timeout"); got.took > 2*atDeadline {
			s.Errorf("the waiter took %v", got.took)
		}
	},
}, {
	name: "what a handler makes of its own timeout is sent, and not stored", config: deadlines, inProcess: true,
	run: func(s *site) {
		s.handle(func(w http.ResponseWriter, r *http.Request) { <-r.Context().Done(); fmt.Fprint(w, "some of the rows") })
		s.do("/cached").says("some of the rows")
		s.handle(obey)
		s.do("/cached").says("call 2")
	},
}, {
	name: "a fallback computed in Go", config: deadlines, adjust: computeFallback,
	run: func(s *site) {
		s.handle(ignoreContext)
		s.do("/spare/a%20b", "Do: 500").says("a b backend-error").degraded("backend-error")
		s.outcome("fallback backend-error 200")
		s.do("/spare/none", "Do: 500").says("spare")
		s.do("POST /spare/7", "Do: 500").busy("backend-error")
		s.do("/spare/7", "Ignore: yes").says("7 timeout")
	},
}, {
	name: "a route's veto on storing", config: deadlines,
	adjust: func(c *gateway.Config) {
		c.Routes[2].Cache.Storable = func(_ int, _ http.Header, body []byte) bool { return string(body) != "call 2" }
	},
	run: func(s *site) {
		s.do("/cached")
		time.Sleep(2 * time.Second)
		s.do("/cached").says("call 2")
		s.do("/cached", "Do: 500").says("call 1")
	},
}, {
	name: "a client that leaves", config: behind(`concurrency: 1, breaker: {}`),
	run: func(s *site) {
		s.do("/a", "Take: 40ms")
		for _, patience := range []time.Duration{50 * time.Millisecond, 300 * time.Millisecond} {
			p := s.start("/a", "Take: 1s")
			time.Sleep(patience)
			p.hangUp()
			equal(s, "the backend is still at work", s.backend().InFlight == 1, s.proxied)
			time.Sleep(time.Second)
			equal(s, "outcome", s.lastEvent().Outcome, gateway.OutcomeGone)
		}
		// The proxy has seen both calls succeed. A handler was left after far longer than usual once.
		equal(s, "failures", s.backend().Failures, map[bool]uint64{true: 0, false: 1}[s.proxied])
	},
}, {
	name: "a stream ends with its client", config: behind(``),
	run: func(s *site) {
		s.start("/a", "Do: stream").hangUp()
		equal(s, "events", len(s.seen()), 1)
	},
}, {
	name: "shadow and off leave an outer deadline to the handler", inProcess: true,
	config: `{backends: {db: {}}, routes: [{match: /shadow, mode: shadow, backend: db, cache: {ttl: 1m}, fallback: {}}, {match: /off, mode: "off", backend: db, cache: {ttl: 1m}}]}`,
	run: func(s *site) {
		for _, path := range []string{"/shadow", "/off"} {
			s.handle(obey)
			s.do(path, "Deadline: 1s", "Take: 1h").is(500).mentions("cancelled").has("Snowshed-Degraded", "")
			s.do(path, "Do: panic").broken()
			s.handle(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
			s.do(path, "Deadline: 1s").says("").has("Snowshed-Degraded", "")
		}
	},
}}

func TestAnUnreachableBackendIsExplainedAndChangesNoCopy(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		cfg := parse(t, products)
		cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
		gw, err := gateway.New(nil, cfg)
		must(t, err)
		defer func() { must(t, gw.Shutdown(context.Background())) }()
		var cause error
		proxy := gw.Proxy(func(http.ResponseWriter, *http.Request, *url.URL) error { return cause })
		send := func(line string) *httptest.ResponseRecorder {
			w := httptest.NewRecorder()
			proxy.ServeHTTP(w, newRequest(t.Context(), line))
			synctest.Wait() // for the access log
			return w
		}

		send("/p/1")
		cause = &net.OpError{Op: "dial", Net: "tcp", Err: errors.New("connection refused")}
		for range 20 {
			equal(t, "status", send("PUT /p/1").Code, 503)
			time.Sleep(time.Second)
		}
		equal(t, "the copy is still fresh", strings.Contains(send("/p/1").Header().Get("Cache-Status"), "hit"), true)
		equal(t, "lines logged", strings.Count(log.String(), "connection refused"), 1)
		cause = errors.New("x509: certificate has expired")
		send("PUT /p/1")
		equal(t, "lines logged", strings.Count(log.String(), "x509"), 1)
		equal(t, "status", gw.Status().Backends[0].LastError, "the backend could not be reached: x509: certificate has expired")
	})
}

func TestProbesAndLookupsKeepTheCauseOfAFailure(t *testing.T) {
	for name, config := range map[string]string{
		"probe":  `{backends: {app: {url: "http://app", health: /up, breaker: {min_requests: 3}}}, routes: [{match: /*, backend: app}]}`,
		"lookup": `{identity: {ask: /me, backend: app}, backends: {app: {url: "http://app"}}, routes: [{match: /*, backend: app}]}`,
	} {
		synctest.Test(t, func(t *testing.T) {
			gw, err := gateway.New(nil, parse(t, config))
			must(t, err)
			defer func() { must(t, gw.Shutdown(t.Context())) }()
			var probes atomic.Int32
			proxy := gw.Proxy(func(_ http.ResponseWriter, r *http.Request, _ *url.URL) error {
				if r.URL.Path == "/a" && name == "lookup" {
					return nil
				}
				if r.URL.Path != "/a" {
					probes.Add(1)
				}
				return errors.New("connection refused")
			})
			for range 3 {
				r := newRequest(t.Context(), "/a")
				r.Header.Set("Authorization", "Bearer ann")
				proxy.ServeHTTP(httptest.NewRecorder(), r)
			}
			time.Sleep(time.Minute)
			if got := gw.Status().Backends[0].LastError; probes.Load() == 0 || !strings.Contains(got, "connection refused") {
				t.Errorf("after %d %ss the last error is %q", probes.Load(), name, got)
			}
		})
	}
}
