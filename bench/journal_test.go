package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/writebehind"
)

const journalYAML = `
secret: 0123456789abcdef0123456789abcdef
redis: {url: "redis://%s", timeout: 5s}
backends: {db: {}}
routes:
  - {match: "POST /plain/:id", backend: db}
  - {match: "POST /unordered/:id", backend: db, defer: {order_by: none}}
  - {match: "POST /deferred/:id", name: deferred, backend: db, defer: {max: 2000000}}
  - {match: "POST /idempotent/:id", backend: db, idempotency: {max_per_caller: 8GiB}}
`

var writeBody = strings.Repeat("x", 200)

// writeRig is one instance on a Redis with an append-only file.
type writeRig struct {
	*gateway.Gateway
	redis   *redis.Client
	server  http.Handler
	handled atomic.Int64
}

func newWriteRig(b *testing.B) *writeRig {
	addr := redistest.Real(b, "--appendonly", "yes", "--auto-aof-rewrite-percentage", "0").Addr()
	w := &writeRig{Gateway: startGateway(b, fmt.Sprintf(journalYAML, addr)), redis: redistest.Client(b, addr)}
	w.server = w.Middleware(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.handled.Add(1)
		out.WriteHeader(http.StatusCreated)
	}))
	w.Replay(w.server)
	return w
}

func (w *writeRig) post(b *testing.B, route string, i, want int) {
	r := must(http.NewRequestWithContext(b.Context(), http.MethodPost, route+strconv.Itoa(i%10_000), strings.NewReader(writeBody)))
	r.Header = http.Header{"Authorization": {"Bearer 0123456789abcdef"}, "Content-Type": {"application/json"}}
	if route == "/idempotent/" {
		r.Header.Set("Idempotency-Key", strconv.Itoa(i))
	}
	answer := httptest.NewRecorder()
	if w.server.ServeHTTP(answer, r); answer.Code != want {
		b.Errorf("%s answered %d", route, answer.Code)
	}
}

// measure prints what work costs for each of its count units.
func (w *writeRig) measure(what string, count int, work func()) {
	calls, cpu, began := w.Status().Redis.Calls, redisCPU(w.redis), time.Now()
	work()
	n := float64(count)
	fmt.Printf("%-44s %8.0f a second, %5.2f calls and %6.1f µs of Redis's CPU each\n",
		what+":", n/time.Since(began).Seconds(), float64(w.Status().Redis.Calls-calls)/n, 1e6*(redisCPU(w.redis)-cpu)/n)
}

func spread(count, workers int, operation func(i int)) func() {
	return func() {
		var running sync.WaitGroup
		for first := range workers {
			running.Go(func() {
				for i := first; i < count; i += workers {
					operation(i)
				}
			})
		}
		running.Wait()
	}
}

func (w *writeRig) memory() (heap, inRedis float64) {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	used := must(w.redis.InfoMap(context.Background(), "memory").Result())["Memory"]["used_memory"]
	return float64(stats.HeapAlloc) / 1e6, must(strconv.ParseFloat(used, 64)) / 1e6
}

func (w *writeRig) rest(what string) {
	const seconds = 3
	time.Sleep(time.Second)
	w.measure(what, seconds, func() { time.Sleep(seconds * time.Second) })
}

func until(done func() bool) func() {
	return func() {
		for !done() {
			time.Sleep(5 * time.Millisecond)
		}
	}
}

// BenchmarkHealthyWrites measures what each stage costs a write while all is well.
func BenchmarkHealthyWrites(b *testing.B) {
	const count = 20_000
	w := newWriteRig(b)
	fmt.Println()
	w.rest("an idle second, heartbeats included")
	for round, workers := range []int{1, goroutines} {
		for _, route := range []string{"/plain/", "/unordered/", "/deferred/", "/idempotent/"} {
			w.measure(fmt.Sprint(route, ", ", workers, " at once"), count, spread(count, workers, func(i int) { w.post(b, route, round*count+i, http.StatusCreated) }))
		}
	}
}

// BenchmarkDeferredBacklog stores writes for 10,000 keys while the route is switched off, and replays 50,000.
func BenchmarkDeferredBacklog(b *testing.B) {
	for _, size := range []int{100_000, 1_000_000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			const replays = 50_000
			w := newWriteRig(b)
			must(w.SetControl(b.Context(), gateway.Control{Kind: gateway.ControlRouteOff, Target: "deferred"}))
			heap, inRedis := w.memory()
			fmt.Println()
			w.measure("a write that is deferred", size, spread(size, goroutines, func(i int) { w.post(b, "/deferred/", i, http.StatusAccepted) }))
			w.rest("a second of waiting, heartbeats included")
			heapNow, inRedisNow := w.memory()
			fmt.Printf("the backlog takes %.1f MB in Redis and %.1f MB of heap\n", inRedisNow-inRedis, heapNow-heap)
			must(w.ClearControl(b.Context(), gateway.ControlRouteOff, "deferred"))
			w.measure("a replay", replays, until(func() bool { return w.handled.Load() >= replays }))
		})
	}
}

// BenchmarkWriteBehind submits increments of 1,000 counters while the guard refuses, and then applies them.
func BenchmarkWriteBehind(b *testing.B) {
	for _, size := range []int{100_000, 1_000_000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			w := newWriteRig(b)
			var open atomic.Bool
			var statements atomic.Int64
			views := must(writebehind.New(writebehind.Config[int]{
				Link: w.Link(), Name: "views", Max: size, Merge: func(a, b int) int { return a + b },
				Guard: func(ctx context.Context, _ bool, call func(context.Context) error) error {
					if !open.Load() {
						return errors.New("the database is down")
					}
					return call(ctx)
				},
				Apply: func(_ context.Context, batch []writebehind.Write[int]) error {
					statements.Add(int64(len(batch)))
					return nil
				},
			}))
			defer func() { _ = views.Shutdown(context.Background()) }()
			heap, inRedis := w.memory()
			fmt.Println()
			w.measure("a submitted value", size, spread(size, goroutines, func(i int) { must(views.Submit(b.Context(), strconv.Itoa(i%1000), 1)) }))
			w.rest("a second of waiting, heartbeats included")
			heapNow, inRedisNow := w.memory()
			fmt.Printf("the backlog takes %.1f MB in Redis and %.1f MB of heap\n", inRedisNow-inRedis, heapNow-heap)
			open.Store(true)
			w.measure("an applied value", size, until(func() bool { return views.Backlog().Applied >= uint64(size) }))
			fmt.Println("they took", statements.Load(), "statements")
		})
	}
}
