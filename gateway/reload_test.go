package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

func TestReload(t *testing.T) { runScenarios(t, reloadScenarios) }
func TestWarm(t *testing.T)   { runScenarios(t, warmScenarios) }

const reloaded = `{busy: {message: old}, backends: {db: {concurrency: 1, queue: {}}, sick: {breaker: {min_requests: 1}}}, routes: [
	{match: /limited, limits: [{rate: 1/m}]}, {match: /cached, cache: {ttl: 1m}},
	{match: /db, backend: db}, {match: /sick, backend: sick}]}`

func (s *site) reload(oldAndNew ...string) error {
	return s.gw.Reload(parse(s.T, strings.NewReplacer(oldAndNew...).Replace(reloaded)))
}

var reloadScenarios = []scenario{{
	name: "a create under way reaches the new filter", config: filtered, adjust: listOneID,
	run: func(s *site) {
		create := s.start("PUT /p/2", "Take: 1s")
		cfg := parse(s.T, strings.Replace(filtered, "1000,", "2000,", 1))
		listOneID(&cfg)
		must(s.T, s.gw.Reload(cfg))
		create.wait().is(200)
		s.do("/p/3").is(404)
		s.do("/p/2").is(200)
	},
}, {
	name: "keeps buckets, entries, waiters and breakers", config: reloaded, inProcess: true,
	run: func(s *site) {
		s.do("/cached")
		s.do("/limited")
		s.do("/sick", "Do: 500")
		s.start("/db", "Take: 50ms")
		waiter := s.start("/db")
		must(s.T, s.reload("old", "new"))
		s.do("/limited").is(429)
		s.do("/cached").says("call 1")
		s.do("/sick").busy("breaker-open").mentions("new")
		equal(s, "waiting", s.backend().Waiting, 1)
		waiter.wait().is(200).after(50 * time.Millisecond)
	},
}, {
	name: "applies what changed", config: reloaded, inProcess: true,
	run: func(s *site) {
		s.do("/cached")
		s.do("/limited")
		s.start("/db", "Take: 50ms")
		waiter := s.start("/db")
		must(s.T, s.reload("1/m", "5/m", "concurrency: 1", "concurrency: 2", "ttl: 1m", "ttl: 1s"))
		waiter.wait().is(200).after(0)
		s.do("/limited").is(200).has("RateLimit-Policy", `"ip";q=5;w=60`)
		time.Sleep(time.Second)
		s.do("/cached").says("call 6")
	},
}, {
	name: "a bad config changes nothing", config: reloaded, inProcess: true,
	run: func(s *site) {
		s.gw.Internal().Attach(gateway.Route{Name: "in code", Backend: "sick"})
		for field, spoil := range map[string]func(*gateway.Config){
			"routes[0].backend": func(c *gateway.Config) { c.Routes[0].Backend = "nothing" },
			"memory":            func(c *gateway.Config) { c.Memory.Cache = 1 << 20 },
			"in code":           func(c *gateway.Config) { delete(c.Backends, "sick"); c.Routes = nil },
		} {
			cfg := parse(s.T, strings.Replace(reloaded, "concurrency: 1", "concurrency: 9", 1))
			spoil(&cfg)
			if err := s.gw.Reload(cfg); err == nil || !strings.Contains(err.Error(), field) {
				s.Errorf("got %v; want an error that names %s", err, field)
			}
		}
		s.start("/db", "Take: 1s")
		s.do("/db").busy("queue")
	},
}}

func TestEachRequestSeesOneConfig(t *testing.T) {
	numbered := func(n int) gateway.Config {
		return parse(t, fmt.Sprintf(`routes: [{match: /a, limits: [{name: "%d", rate: 1000000/s}], fallback: {body: "%[1]d"}}]`, n))
	}
	gw, err := gateway.New(nil, numbered(0))
	must(t, err)
	defer gw.Shutdown(t.Context()) //nolint:errcheck // nothing can be owed without Redis
	server := gw.Middleware(http.HandlerFunc(obey))
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	for range 2 {
		clients.Go(func() {
			for ctx.Err() == nil {
				got := record(t, server, "/a", "Do: 500")
				got.has("RateLimit-Policy", `"`+got.body+`";q=1000000;w=1`)
			}
		})
	}
	for n := range 100 {
		must(t, gw.Reload(numbered(n)))
	}
	stop()
	clients.Wait()
}

func record(t testing.TB, server http.Handler, line string, headers ...string) reply {
	w := httptest.NewRecorder()
	server.ServeHTTP(w, newRequest(t.Context(), line, headers...))
	return reply{t: t, status: w.Code, header: w.Header(), body: w.Body.String()}
}

func TestAThousandReloadsLeakNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "echov4", scenario{config: filtered, adjust: listOneID})
		s.gw.Internal().Attach(gateway.Route{Match: "/in-code", Cache: &gateway.Cache{}})
		cfg := parse(t, filtered)
		listOneID(&cfg)
		after := func(reloads int) (heap int64, goroutines int) {
			for n := range reloads {
				f := cfg.Filters["ids"]
				f.Capacity = 1000 + n
				cfg.Filters["ids"] = f
				cfg.Backends["db"] = gateway.Backend{Concurrency: 1 + n, Breaker: &gateway.Breaker{MinRequests: 1 + n}}
				cfg.Routes[0].Cache.TTL = time.Hour + time.Duration(n)
				must(t, s.gw.Reload(cfg))
				equal(t, "routes", len(s.gw.Status().Routes), 5)
			}
			synctest.Wait()
			var m runtime.MemStats
			runtime.GC()
			runtime.GC() // the second empties the pools
			runtime.ReadMemStats(&m)
			return int64(m.HeapAlloc), runtime.NumGoroutine()
		}
		heap, goroutines := after(10)
		laterHeap, laterGoroutines := after(1000)
		if laterHeap-heap > 256<<10 || laterGoroutines > goroutines+2 {
			t.Errorf("the heap grew by %d bytes, and goroutines from %d to %d", laterHeap-heap, goroutines, laterGoroutines)
		}
	})
}

func (s *site) warm(ctx context.Context, paths ...string) (gateway.WarmProgress, error) {
	var requests []*http.Request
	for _, path := range paths {
		requests = append(requests, newRequest(context.Background(), path, "Take: 20ms"))
	}
	return s.gw.Warm(ctx, s.server, slices.Values(requests), nil)
}

const warmed = `{backends: {db: {concurrency: 1, queue: {size: 2}}}, routes: [
	{match: "/p/:id", backend: db, priority: high, params: {id: "[0-9]"}, limits: [{key: global, rate: 1/h}], cache: {ttl: 1m}},
	{match: /a, backend: db}]}`

var warmScenarios = []scenario{{
	name: "fills the cache behind clients, past the limits", config: warmed,
	run: func(s *site) {
		var warming sync.WaitGroup
		warming.Go(func() {
			progress, err := s.warm(s.Context(), "/p/1", "/p/2", "/p/3", "/p/4", "/p/5", "/p/x")
			equal(s, "error", err, nil)
			equal(s, "progress", progress, gateway.WarmProgress{Done: 6, Failed: 1})
		})
		synctest.Wait()
		equal(s, "ready while warming", s.gw.Status().Ready, false)
		s.do("/a").says("call 2")
		warming.Wait()
		equal(s, "ready", s.gw.Status().Ready, true)
		s.do("/p/4").is(200)
		s.outcome("fresh 200")
	},
}, {
	name: "a client does not inherit its refusal", config: warmed,
	run: func(s *site) {
		s.start("/a", "Take: 600ms")
		var warming sync.WaitGroup
		warming.Go(func() { _, _ = s.warm(s.Context(), "/p/1") })
		time.Sleep(300 * time.Millisecond)
		s.do("/p/1").is(200)
		warming.Wait()
	},
}, {
	name: "ends with its context", config: warmed,
	run: func(s *site) {
		ctx, cancel := context.WithTimeout(s.Context(), time.Millisecond)
		defer cancel()
		progress, err := s.warm(ctx, slices.Repeat([]string{"/a"}, 100)...)
		equal(s, "stopped early", errors.Is(err, context.DeadlineExceeded) && progress.Done < 10, true)
		equal(s, "ready", s.gw.Status().Ready, true)
	},
}}
