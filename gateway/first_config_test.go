package gateway_test

import (
	"context"
	"fmt"
	"io"
	"iter"
	"maps"
	"net/http"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

func TestIgnoredParameters(t *testing.T) {
	const config = `routes: [{match: /listed, cache: {ttl: 1m, negative_ttl: 1m, query: [page]}}, {match: /none, cache: {ttl: 1m, query: []}},
		{match: /per, cache: {ttl: 1m, query: [], per: "header:Accept-Language"}}, {match: /public, cache: {ttl: 1m, query: [], public: true}},
		{match: /named, cache: {ttl: 1m, ignore_query: [sort_key, "utm_*"]}}]`
	runScenarios(t, []scenario{{
		name: "a credential among them keeps users apart", config: config,
		run: func(s *site) {
			s.handle(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.RawQuery) })
			for _, path := range []string{"/listed?", "/none?", "/per?"} {
				for _, query := range []string{"", "api_key=ann", "api_key=bob", "accessToken=ann", "sessionKey=ann", "%74oken=ann", "sig=1", "PHPSESSID=1", ""} {
					s.do(path+query, "Accept-Language: en").says(query)
				}
			}
			s.do("/none?api_key=ann").has("Cache-Status", "snowshed; fwd=bypass; detail=credentials")
			s.do("/per?api_key=ann&utm_source=x", "Accept-Language: en").says("api_key=ann")
		},
	}, {
		name: "the config may say that it is none", config: config,
		run: func(s *site) {
			s.do("/public?token=ann").says("call 1")
			s.do("/public?token=bob").says("call 1")
			s.do("/named?sort_key=a&utm_user=a").says("call 2")
			s.do("/named?sort_key=b&utm_user=b").says("call 2")
			s.do("/none?keyword=a&author=a&gclid=a").says("call 3")
			s.do("/none").says("call 3")
		},
	}, {
		name: "one client's redirect or 404 is not everyone's", config: config,
		run: func(s *site) {
			s.do("/listed?page=1&version=nope", "Do: 404").is(404)
			s.do("/listed?page=1").is(200)
			s.do("/listed?page=2&next=elsewhere", "Do: 308").is(308)
			s.do("/listed?page=2").is(200)
			s.do("/listed?page=3", "Do: 404").is(404)
			s.do("/listed?page=3&utm_source=x").is(404)
		},
	}})
}

func TestHandlersOwnHeaders(t *testing.T) {
	const config = `routes: [{match: "/p/:id", cache: {ttl: 1m}}]`
	const allow = "Access-Control-Allow-Origin"
	runScenarios(t, []scenario{{
		name: "CORS without Vary", config: config,
		run: func(s *site) {
			s.handle(func(w http.ResponseWriter, r *http.Request) {
				if origin := r.Header.Get("Origin"); origin != "" {
					w.Header().Set(allow, origin)
				}
			})
			for range 2 {
				s.do("/p/1", "Origin: https://a.test").has(allow, "https://a.test")
				s.do("/p/1", "Origin: https://b.test").has(allow, "https://b.test")
				s.do("/p/2").has(allow, "")
				s.do("/p/2", "Origin: https://a.test").has(allow, "https://a.test")
			}
			s.called(4)
		},
	}, {
		name: "CORS for any origin shares one copy", config: config,
		run: func(s *site) {
			s.handle(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set(allow, "*") })
			s.do("/p/1", "Origin: https://a.test")
			s.do("/p/1", "Origin: https://b.test").has(allow, "*")
			s.called(1)
		},
	}, {
		name: "a request id goes only to its request", config: config,
		run: func(s *site) {
			s.handle(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("X-Request-Id", r.Header.Get("X-Request-Id"))
			})
			s.do("/p/1", "X-Request-Id: first").has("X-Request-Id", "first")
			s.do("/p/1", "X-Request-Id: second").has("X-Request-Id", "")
			s.called(1)
		},
	}})
}

func TestStreamsAreNotHeldBack(t *testing.T) {
	stream := func(header ...string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			for i := 0; i < len(header); i += 2 {
				w.Header().Set(header[i], header[i+1])
			}
			fmt.Fprintln(w, "{}")
			_ = http.NewResponseController(w).Flush()
			pause(r.Context(), 5*time.Second)
		}
	}
	const config = `routes: [{match: "/p/:id", cache: {ttl: 1m}}]`
	runScenarios(t, []scenario{{
		name: "if their header says what they are", config: config,
		run: func(s *site) {
			for i, header := range [][]string{
				{"Content-Type", "application/x-ndjson; charset=utf-8"}, {"Content-Type", "application/json;stream=watch"}, {"X-Accel-Buffering", "no"},
			} {
				s.handle(stream(header...))
				began := time.Now()
				res, err := s.transport.RoundTrip(newRequest(s.Context(), fmt.Sprint("/p/", i)))
				must(s.T, err)
				_, err = io.ReadFull(res.Body, make([]byte, 3))
				must(s.T, err)
				equal(s, "wait for the first line", time.Since(began), 0)
				_, err = io.Copy(io.Discard, res.Body)
				must(s.T, err)
				must(s.T, res.Body.Close())
			}
		},
	}, {
		name: "but one with a length or a lifetime is stored", config: config,
		run: func(s *site) {
			for i, header := range [][]string{{"Content-Length", "3"}, {"Cache-Control", "max-age=60"}} {
				s.handle(stream(append(header, "Content-Type", "application/x-ndjson")...))
				s.do(fmt.Sprint("/p/", i)).says("{}\n")
				s.do(fmt.Sprint("/p/", i)).says("{}\n")
			}
			s.called(2)
		},
	}})
}

func TestFilterAliases(t *testing.T) {
	const config = `{filters: {ids: {capacity: 1000}}, routes: [{match: "GET /p/:id", exists: {filter: ids, param: id}}]}`
	list := func(ids map[string]error) func(*gateway.Config) {
		return func(cfg *gateway.Config) {
			f := cfg.Filters["ids"]
			f.IDs = func(context.Context) iter.Seq2[string, error] { return maps.All(ids) }
			cfg.Filters["ids"] = f
		}
	}
	runScenarios(t, []scenario{{
		name: "a word is no missing number", config: config, adjust: list(map[string]error{"1": nil, "2": nil}),
		run: func(s *site) {
			time.Sleep(time.Second)
			for _, alias := range []string{"me", "@me", "best-sellers", "export.csv", "-"} {
				s.do("/p/" + alias).is(200)
			}
			s.do("/p/3").is(404)
			s.do("/p/widget-3").is(404)
		},
	}, {
		name: "among words, only the usual aliases pass", config: config, adjust: list(map[string]error{"ann": nil, "bob": nil}),
		run: func(s *site) {
			time.Sleep(time.Second)
			s.do("/p/me").is(200)
			s.do("/p/ann").is(200)
			s.do("/p/eve").is(404)
		},
	}})
}

func TestAWriteEndsTheCopiesOfItsPath(t *testing.T) {
	const reader = `{match: "GET /p/:id", cache: {ttl: 1m, stale_if_error: 1h}}`
	check := func(s *site) {
		s.do("/p/1").says("call 1")
		s.do("/p/2").says("call 2")
		s.do("PUT /p/1", "Do: 403").is(403)
		s.do("POST /p/1").is(200)
		s.do("/p/1").says("call 1")
		for i, method := range []string{"PUT", "PATCH", "DELETE"} {
			s.do(method + " /p/1").is(200)
			s.do("/p/1").says(fmt.Sprint("call ", 6+2*i))
		}
		s.do("/p/2").says("call 2")
		s.do("PUT /p/2", "Do: 500").is(500)
		s.do("/p/2", "Do: 500").says("call 2").degraded("backend-error")
	}
	runScenarios(t, []scenario{
		{name: "under a route of its own", config: `routes: [` + reader + `, {match: "/p/:id"}]`, run: check},
		{name: "under a catch-all", config: `routes: [` + reader + `, {match: "/*"}]`, run: check},
		{name: "under no route", config: `routes: [` + reader + `]`, inProcess: true, run: func(s *site) {
			check(s)
			s.requests.Add(-6) // those have no event
		}},
		{name: "unless it only expires them", config: `routes: [{match: "GET /p/:id", cache: {ttl: 1m, stale_if_error: 1h, tags: [p]}}, {match: "/p/:id", expires: [p]}]`, run: func(s *site) {
			s.do("/p/1").says("call 1")
			s.do("PUT /p/1").is(200)
			s.do("/p/1", "Do: 500").says("call 1")
		}},
	})
}
