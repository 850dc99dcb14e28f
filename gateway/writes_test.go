package gateway_test

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

func TestWrites(t *testing.T) { runScenarios(t, writeScenarios) }

const products = `{backends: {db: {timeout: 1s}}, routes: [
	{name: product, match: "GET /p/:id", backend: db, cache: {ttl: 1m, stale_if_error: 1h, tags: ["p:{id}"]}},
	{match: "PUT /p/:id", backend: db, invalidates: ["p:{id}"]},
	{match: "PATCH /p/:id", backend: db, expires: ["p:{id}"]}]}`

const filtered = `{filters: {ids: {capacity: 1000, false_positives: 0.000001}}, routes: [
	{match: "GET /p/:id", cache: {ttl: 1m}, exists: {filter: ids, param: id}},
	{match: "GET /q/:id", exists: {filter: ids, param: id}},
	{match: POST /p, creates: {filter: ids}},
	{match: "PUT /p/:id", creates: {filter: ids, from: "param:id"}}]}`

func listOneID(cfg *gateway.Config) {
	f := cfg.Filters["ids"]
	f.IDs = func(context.Context) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) { yield("1", nil) }
	}
	cfg.Filters["ids"] = f
}

// refillsAfter shows that a copy made now is dropped again within d.
func (s *site) refillsAfter(d time.Duration) {
	s.Helper()
	early := s.do("/p/1").is(200).body
	s.do("/p/1").says(early)
	time.Sleep(d)
	if s.do("/p/1").is(200).body == early {
		s.Error("a copy from before the write could have landed is still served")
	}
}

var writeScenarios = []scenario{{
	name: "invalidates unless the answer is 4xx", config: products,
	run: func(s *site) {
		s.do("/p/1")
		s.do("/p/2")
		s.do("PUT /p/1", "Do: 403").is(403)
		s.do("/p/1").says("call 1")
		s.do("PUT /p/%31").says("call 4")
		s.do("/p/1").says("call 5")
		s.do("PUT /p/1", "Do: 500").is(500)
		s.do("/p/1").says("call 7")
		s.do("PUT /p/1", "Do: panic")
		s.do("/p/1", "Do: 500").says("call 7").degraded("backend-error")
		s.do("PUT /p/1")
		s.do("/p/1", "Do: 500").is(500) // not even as stale
		s.do("/p/2").says("call 2")
	},
}, {
	name: "a refused write invalidates nothing", config: products,
	run: func(s *site) {
		s.do("/p/1")
		s.control(gateway.Control{Kind: gateway.ControlBreakerOpen, Target: "db"})
		s.do("PUT /p/1").busy("breaker-open")
		s.do("/p/1").says("call 1")
	},
}, {
	name: "invalidates before the client sees the response", config: products,
	run: func(s *site) {
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			obey(w, r)
			if r.Method == http.MethodPut {
				_ = http.NewResponseController(w).Flush()
				time.Sleep(500 * time.Millisecond)
			}
		})
		s.do("/p/1")
		s.start("PUT /p/1")
		s.refillsAfter(600 * time.Millisecond) // the handler may commit after its flush
		s.called(4)
	},
}, {
	name: "a large answer to a write arrives whole", config: products,
	run: func(s *site) {
		large := strings.Repeat("x", 50<<10)
		s.handle(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, large); fmt.Fprint(w, large, "end") })
		equal(s, "whole", s.do("PUT /p/1").is(200).body == large+large+"end", true)
	},
}, {
	name: "a slow reader cannot store the old value", config: products,
	run: func(s *site) {
		slow := s.start("/p/1", "Take: 500ms")
		s.do("PUT /p/1")
		s.do("/p/1").says("call 3").after(0)
		slow.wait().says("call 1")
		s.do("/p/1").says("call 3")
	},
}, {
	name: "invalidates again after a timeout", config: products,
	run: func(s *site) {
		s.do("PUT /p/1", "Take: 1h").busy("timeout")
		s.refillsAfter(10 * time.Second)
	},
}, {
	name: "invalidates again after a hang-up", config: products,
	run: func(s *site) {
		s.do("/p/1")
		s.start("PUT /p/1", "Take: 1h").hangUp()
		if s.proxied {
			time.Sleep(1001 * time.Millisecond) // its call runs on to the timeout
		}
		s.do("/p/1").says("call 3")
		s.refillsAfter(10 * time.Second)
	},
}, {
	name: "a success whose body is cut off is not told to try again", config: products,
	run: func(s *site) {
		s.handle(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "100")
			w.WriteHeader(http.StatusCreated)
			if s.proxied {
				_ = http.NewResponseController(w).Flush()
			}
			panic(http.ErrAbortHandler)
		})
		got := s.do("PUT /p/1")
		got.broken()
		equal(s, "status", got.status, http.StatusCreated)
	},
}, {
	name: "a filter learns of a create that commits after its client has left", config: filtered,
	adjust: func(cfg *gateway.Config) {
		f, began := cfg.Filters["ids"], time.Now()
		f.IDs = func(context.Context) iter.Seq2[string, error] {
			return func(yield func(string, error) bool) { _ = time.Since(began) > 5*time.Second && yield("late", nil) }
		}
		cfg.Filters["ids"] = f
	},
	run: func(s *site) {
		time.Sleep(2 * time.Second)
		s.start("POST /p", "Take: 1h").hangUp()
		time.Sleep(20 * time.Second)
		s.do("/q/late").is(200)
		s.do("/q/never").is(404)
	},
}, {
	name: "replica lag", config: strings.Replace(products, "timeout: 1s", "replica_lag: 2s", 1),
	run: func(s *site) {
		s.do("PUT /p/1")
		s.refillsAfter(2200 * time.Millisecond)
	},
}, {
	name: "expires leaves a stale copy", config: products,
	run: func(s *site) {
		s.do("/p/1")
		s.do("PATCH /p/1")
		s.do("/p/1", "Do: 500").says("call 1").degraded("backend-error")
		s.do("/p/1").says("call 4")
	},
}, {
	name: "Purge", config: products,
	run: func(s *site) {
		s.do("/p/1?x=1")
		for i, what := range []gateway.Purge{
			{Tags: []string{"p:1"}}, {URLs: []string{"/p/1"}}, {URLs: []string{"https://other.test/p/1?y"}}, {Routes: []string{"product"}},
		} {
			_, err := s.gw.Purge(s.Context(), what)
			must(s.T, err)
			s.do("/p/1?x=1").says(fmt.Sprint("call ", i+2))
		}
		for _, wrong := range []gateway.Purge{{URLs: []string{"p/1"}}, {Routes: []string{"nothing"}}} {
			_, err := s.gw.Purge(s.Context(), wrong)
			equal(s, fmt.Sprint("refused ", wrong), err != nil, true)
		}
	},
}, {
	name: "a filter knows what was created", config: filtered, adjust: listOneID,
	run: func(s *site) {
		time.Sleep(time.Second)
		synctest.Wait()
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Location", "/p/a%20b")
			obey(w, r)
		})
		s.do("/p/1").is(200)
		for _, path := range []string{"/p/2", "/q/2", "/p/a%20b"} {
			s.do(path).is(404)
			s.outcome("rejected 404")
		}
		s.called(1)
		s.do("POST /p", "Do: 400")
		s.do("/p/a%20b").is(404)
		s.do("POST /p", "Do: 201").is(201)
		s.do("PUT /p/2").is(200)
		must(s.T, s.gw.AddIDs(s.Context(), "ids", "3"))
		for _, path := range []string{"/p/a%20b", "/p/2", "/q/2", "/p/3"} {
			s.do(path).is(200)
		}
	},
}}
