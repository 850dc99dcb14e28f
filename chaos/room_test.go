package chaos

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/limiter"
)

// TestWaitingRoom kills Redis under a line, replaces every instance while it is away, and brings it back empty.
func TestWaitingRoom(t *testing.T) {
	t.Parallel()
	const rate, burst, visitors = 40, 4, 640
	checkGoroutinesAtEnd(t)
	r := &rig{t: t, redis: redisServer(t), cfg: gateway.Config{
		Redis:  &gateway.Redis{Prefix: prefix, Timeout: redisTimeout, Instances: fleetSize},
		Secret: []string{strings.Repeat("s", 32)},
		Rooms:  map[string]gateway.Room{"sale": {Rate: limiter.Rate{Count: rate, Per: time.Second}, Burst: burst}},
		Routes: []gateway.Route{{Match: "GET /", Room: "sale"}},
	}}
	var doors [fleetSize]atomic.Pointer[gateway.Gateway]
	deploy := func() {
		r.fleet = nil
		for i := range doors {
			r.fleet = append(r.fleet, instance{Gateway: r.startGateway()})
			if old := doors[i].Swap(r.fleet[i].Gateway); old != nil {
				r.must(old.Shutdown(t.Context()))
			}
		}
	}
	var cookies [visitors]string
	ask := func(visitor, door int) int {
		w, req := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
		req.RemoteAddr = fmt.Sprintf("10.0.%d.%d:1", visitor/256, visitor%256)
		req.Header.Set("Cookie", cookies[visitor])
		doors[door%fleetSize].Load().Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, req)
		if cookie, _, found := strings.Cut(w.Header().Get("Set-Cookie"), ";"); found {
			cookies[visitor] = cookie
		}
		return w.Code
	}
	deploy()
	r.awaitRedisFound()

	var mu sync.Mutex
	var order []int
	entered := func() int { mu.Lock(); defer mu.Unlock(); return len(order) }
	var waiting sync.WaitGroup
	t.Cleanup(waiting.Wait)
	began := time.Now()
	for v := range visitors {
		status := ask(v, v)
		waiting.Go(func() {
			for n := v; status == http.StatusServiceUnavailable && t.Context().Err() == nil; n++ {
				time.Sleep(time.Duration(400+v*37%200) * time.Millisecond)
				status = ask(v, n)
			}
			mu.Lock()
			defer mu.Unlock()
			order = append(order, v)
		})
	}

	// The slack is that of the door, which lets 1.5 seconds' worth too many in before it shuts.
	pass := func(what string, upTo int) {
		from, since := entered(), time.Now()
		r.await("the line moves "+what, func() bool { return entered() >= upTo })
		t.Logf("%s: %.2f of the rate", what, float64(entered()-from)/time.Since(since).Seconds()/rate)
		if got, most := entered(), burst+rate*(1.1*time.Since(began).Seconds()+1.5); float64(got) > most {
			t.Errorf("%s: %d have entered, want %.0f at most", what, got, most)
		}
	}
	pass("with Redis", visitors/4)
	kill(r)
	pass("without Redis", visitors/2)
	deploy()
	pass("after a deploy without Redis", 3*visitors/4)
	restart(r)
	pass("with an empty Redis", visitors)

	for _, i := range r.fleet {
		if n := i.Status().Rooms[0].Queued; n > 0 {
			t.Errorf("%d waiters were sent to the back", n)
		}
	}
	for v := range visitors {
		if status := ask(v, v+1); status != http.StatusOK {
			t.Fatalf("visitor %d was let in, and then got %d", v, status)
		}
		if late := slices.Index(order, v) - v; late > 4*rate {
			t.Errorf("visitor %d was overtaken by %d others", v, late)
		}
	}
}
