//go:build unix

package bench

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway/echov4"
	"github.com/snowshed/snowshed/internal/redistest"
)

// BenchmarkRoom has 100,000 visitors wait, and compares their polls with a cached GET. It leaves
// out the network, which would hide the difference. Both routes have the same limit and cache.
// The calls to Redis are the limit's token leases, and four merges of the line a second.
func BenchmarkRoom(b *testing.B) {
	const waiters, batch = 100_000, 20_000
	yaml := setup{route: cachedRoute + ", room: sale"}.yaml(redistest.Real(b).Addr(), "127.0.0.1") +
		`  - {match: "GET /other0/:id", ` + cachedRoute + "}\nsecret: 0123456789abcdef0123456789abcdef\nrooms: {sale: {rate: 2/s, per_address: 1000000}}\n"
	gw, e, w := startGateway(b, yaml), newEcho(1), sink{}
	e.Use(echov4.Middleware(gw))
	get := func(path, accept string) *http.Request {
		r := httptest.NewRequestWithContext(b.Context(), http.MethodGet, path, nil)
		r.Header.Set("Accept", accept)
		return r
	}
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}

	// The tickets are the visitors' memory, so there is room for them before the heap is measured.
	const ticketSize = len("snowshed_room_sale=") + 80
	jar, newcomer, before := make([]byte, 0, waiters*ticketSize), get("/items/1", "*/*"), 0.0
	for n := -1000; n < waiters; n++ {
		if n == 0 {
			before = heap()
		}
		clear(w)
		e.ServeHTTP(w, newcomer)
		if n >= 0 {
			jar = append(jar, w["Set-Cookie"][0][:ticketSize]...)
		}
	}
	grown, tickets := heap()-before, string(jar)

	// The three take turns, and count the time of the CPU, so that a busy machine changes little.
	run := func(r *http.Request, from int, polls bool) float64 {
		cookie, began := make([]string, 1), cpuTime()
		for n := from; n < from+batch; n++ {
			if polls {
				cookie[0], r.Header["Cookie"] = tickets[n*ticketSize:][:ticketSize], cookie
			}
			clear(w)
			e.ServeHTTP(w, r)
		}
		took := cpuTime() - began
		if answer := fmt.Sprint(w); polls != strings.Contains(answer, "waiting-room") || !polls && !strings.Contains(answer, "hit") {
			b.Fatalf("%s got %s", r.URL, answer)
		}
		return float64(took) / batch
	}
	var hit, json, page []float64
	status, began := gw.Status(), time.Now()
	for b.Loop() {
		for n := 0; n < 3*waiters; n += batch {
			from := n % waiters
			hit = append(hit, run(get("/other0/1", "*/*"), from, false))
			json = append(json, run(get("/items/1", "*/*"), from, true))
			page = append(page, run(get("/items/1", "text/html"), from, true))
		}
	}
	middle := func(all []float64) float64 { return slices.Sorted(slices.Values(all))[len(all)/2] }
	after := gw.Status()
	if queued := after.Rooms[0].Queued - status.Rooms[0].Queued; queued > 0 {
		b.Fatalf("%d tickets were not known", queued)
	}
	b.ReportMetric(float64(after.Rooms[0].Waiting), "waiting")
	b.ReportMetric(grown/waiters, "B/waiter")
	b.ReportMetric(float64(after.Redis.Calls-status.Redis.Calls)/time.Since(began).Seconds(), "redis-calls/s")
	b.ReportMetric(float64(after.Redis.Calls-status.Redis.Calls)/float64(2*len(json)*batch), "redis-calls/poll")
	b.ReportMetric(middle(hit), "ns/hit")
	b.ReportMetric(middle(json)/middle(hit), "json-poll/hit")
	b.ReportMetric(middle(page)/middle(hit), "page-poll/hit")
	b.ReportMetric(0, "ns/op")
}

// cpuTime is the whole process's, with the garbage collector.
func cpuTime() time.Duration {
	var u syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &u) // which cannot fail
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}
