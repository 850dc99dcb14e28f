package admin

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

func TestRequestsAreCountedWithoutClientsText(t *testing.T) {
	r := newShop(t)
	for _, target := range []string{"/products/secret", "/products/secret", "/login", "/login", "/trial", "/trial", "/secret"} {
		r.visit(target)
	}
	scraped := r.ask("GET /metrics", "")
	r.expect(scraped, 200,
		`snowshed_requests_total{backend="db",limit="",outcome="served",reason="",route="product",shadow="false"} 1`,
		`snowshed_requests_total{backend="db",limit="",outcome="fresh",reason="",route="product",shadow="false"} 1`,
		`snowshed_requests_total{backend="",limit="attempts",outcome="limited",reason="",route="login",shadow="false"} 1`,
		`snowshed_requests_total{backend="",limit="trial#ip",outcome="limited",reason="",route="trial",shadow="true"} 1`,
		`snowshed_request_duration_seconds_count{route="product"} 2`,
		`snowshed_backend_call_duration_seconds_count{backend="db"} 1`,
		"snowshed_cache_entries 1")
	if strings.Contains(scraped.Body.String(), "secret") {
		t.Error("a client's text is in the metrics")
	}
}

func TestConcurrentEventsAreCountedExactly(t *testing.T) {
	r := newShop(t)
	var senders sync.WaitGroup
	for range 4 {
		senders.Go(func() {
			for i := range 100 * len(outcomes) {
				r.admin.collector.record(anyRequest, gateway.Event{
					Route: "login", Outcome: outcomes[i%len(outcomes)], Duration: 5 * time.Millisecond, Waited: time.Millisecond,
				})
			}
		})
	}
	r.expect(r.ask("GET /metrics", ""), 200)
	senders.Wait()
	want := []string{
		`seconds_bucket{route="login",le="0.001"} 0`, `seconds_bucket{route="login",le="0.005"} 4800`,
		`seconds_sum{route="login"} 24`, `wait_seconds_total{route="login"} 4.8`,
	}
	for _, outcome := range outcomes {
		want = append(want, fmt.Sprintf(`outcome=%q,reason="",route="login",shadow="false"} 400`, outcome))
	}
	r.expect(r.ask("GET /metrics", ""), 200, want...)
}

func TestAReloadDropsOnlyTheSeriesOfWhatItRemoved(t *testing.T) {
	r := newShop(t)
	for _, target := range []string{"/products/1", "/login", "/login"} {
		r.visit(target)
	}
	if err := r.gw.Reload(parse(t, "routes: [{name: login, match: GET /login}]")); err != nil {
		t.Fatal(err)
	}
	scraped := r.ask("GET /metrics", "")
	r.expect(scraped, 200, `outcome="served",reason="",route="login",shadow="false"} 1`,
		`snowshed_responses_total{code="4xx",route="login"} 1`, `snowshed_request_duration_seconds_count{route="login"} 2`)
	for _, gone := range []string{`"product"`, `"db"`, `"attempts"`} {
		if strings.Contains(scraped.Body.String(), gone) {
			t.Errorf("%s is still in the metrics", gone)
		}
	}
}

func TestRemovedRoutesAreForgottenWithoutAScrape(t *testing.T) {
	c := NewCollector(newShop(t).gw)
	defer c.Close()
	for i := range 5 * sweepEvery {
		c.record(anyRequest, gateway.Event{Route: fmt.Sprint("removed", i), Outcome: gateway.OutcomeServed})
	}
	if n := c.series.Size(); n > sweepEvery {
		t.Errorf("%d removed routes are kept", n)
	}
}

var anyRequest = new(http.Request)

var cacheHit = gateway.Event{Route: "product", Backend: "db", Outcome: gateway.OutcomeFresh, Status: 200, Duration: 20 * time.Microsecond}

func TestTheHookDoesNotAllocate(t *testing.T) {
	counts := newShop(t).admin.collector
	if n := testing.AllocsPerRun(1000, func() { counts.record(anyRequest, cacheHit) }); n != 0 {
		t.Errorf("%v allocations for each request", n)
	}
}

func BenchmarkHook(b *testing.B) {
	counts := newShop(b).admin.collector
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			counts.record(anyRequest, cacheHit)
		}
	})
}
