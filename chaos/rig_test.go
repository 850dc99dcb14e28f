package chaos

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redistest"
)

// patience bounds each wait for a condition.
const patience = 30 * time.Second

// long adds the variants of the faults.
var long = os.Getenv("SNOWSHED_LONG") == "1"

// rig is a fleet with its Redis, its database and its clients.
type rig struct {
	t     *testing.T
	redis *deployment
	db    *database
	cfg   gateway.Config
	fleet []instance

	load     sync.WaitGroup
	loadLife context.Context
	endLoad  func() // returns once every request has been answered

	working inFlight // on the route that has a limit on concurrency
	holding atomic.Int32
	letGo   chan struct{}

	mu     sync.Mutex
	visits visits
	spans  []span
}

func newRig(t *testing.T, deploy func(*testing.T) *deployment, cfg gateway.Config) *rig {
	checkGoroutinesAtEnd(t)
	r := &rig{t: t, redis: deploy(t), db: newDatabase(), cfg: cfg, letGo: make(chan struct{})}
	for number := range fleetSize {
		r.fleet = append(r.fleet, r.mount(number, r.startGateway()))
	}
	var stopStreams func()
	r.loadLife, stopStreams = context.WithCancel(context.Background())
	r.endLoad = sync.OnceFunc(func() {
		stopStreams()
		var answered atomic.Bool
		go func() { r.load.Wait(); answered.Store(true) }()
		r.await("every request is answered", answered.Load)
	})
	t.Cleanup(r.endLoad)
	return r
}

func (r *rig) startGateway() *gateway.Gateway {
	gw, err := gateway.New(r.redis.connect(), r.cfg)
	r.must(err)
	r.t.Cleanup(func() {
		if err := gw.Shutdown(context.Background()); err != nil {
			r.t.Errorf("shutting down: %v", err)
		}
	})
	return gw
}

// runTogether runs subtests that mostly wait all at once, which t.Parallel would bound by the cores.
func runTogether[C any](t *testing.T, cases map[string]C, test func(*testing.T, C)) {
	var running sync.WaitGroup
	for name, c := range cases {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, c) }) })
	}
	running.Wait()
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) await(what string, cond func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !cond(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			for number, i := range r.fleet {
				s := i.Status()
				r.t.Logf("instance %d: %+v, %+v", number, *s.Redis, s.Cache)
			}
			r.t.Fatalf("waited %v in vain: %s", patience, what)
		}
	}
}

func (r *rig) awaitAll(what string, cond func(gateway.Status) bool) {
	r.t.Helper()
	r.await("on every instance, "+what, func() bool {
		return !slices.ContainsFunc(r.fleet, func(i instance) bool { return !cond(i.Status()) })
	})
}

func (r *rig) awaitRedisLost() {
	r.t.Helper()
	r.awaitAll("Redis is given up", func(s gateway.Status) bool { return !s.Redis.Healthy })
}

func (r *rig) awaitRedisFound() {
	r.t.Helper()
	r.awaitAll("Redis is in use and is owed nothing", func(s gateway.Status) bool {
		return s.Redis.Healthy && s.Redis.Hearing && s.Redis.FleetSize == fleetSize && s.Cache.Owed == 0
	})
}

func (r *rig) awaitBreakers(state string) {
	r.t.Helper()
	for number, i := range r.fleet {
		for _, name := range []string{"catalog", "index"} {
			r.await(fmt.Sprintf("the %s breaker of instance %d is %s", name, number, state), func() bool {
				return slices.ContainsFunc(i.Status().Backends, func(b gateway.BackendStatus) bool { return b.Name == name && b.Breaker == state })
			})
		}
	}
}

// awaitSharedBuckets tries seldom enough to stay within a budget of Redis calls.
func (r *rig) awaitSharedBuckets(instance int) {
	r.t.Helper()
	r.await("a new client spends from one bucket for the whole fleet", func() bool {
		if r.sharesABucket(instance) {
			return true
		}
		time.Sleep(250 * time.Millisecond)
		return false
	})
}

// sharesABucket reports whether a new client gets its whole quota from one
// instance, and then nothing from the others. By shares it would get a third from each.
func (r *rig) sharesABucket(first int) bool {
	client := rand.Text()
	for range quota {
		if !r.visit(first, "quota", client).ok() {
			return false
		}
	}
	for instance := range r.fleet {
		if r.visit(instance, "quota", client).ok() {
			return false
		}
	}
	return true
}

// checkNothingLeaked ends the load. Redis and the database must be well.
func (r *rig) checkNothingLeaked() {
	r.t.Helper()
	r.awaitBreakers("closed")
	r.endLoad()
	r.awaitAll("nothing is in flight or waiting", func(s gateway.Status) bool {
		return !slices.ContainsFunc(s.Backends, func(b gateway.BackendStatus) bool { return b.InFlight+b.Waiting > 0 })
	})
	r.checkEverySlotIsFree()
	if r.db.busiest > slots {
		r.t.Errorf("one instance had %d queries in flight on a backend of %d slots", r.db.busiest, slots)
	}
	redistest.CheckKeys(r.t, r.redis.admin, prefix+":")
}

// checkEverySlotIsFree takes them all at once.
func (r *rig) checkEverySlotIsFree() {
	r.t.Helper()
	var holders sync.WaitGroup
	defer holders.Wait()
	defer close(r.letGo)
	routes := []string{"hold-catalog", "hold-index"}
	all := fleetSize * slots * len(routes)
	for n := range all {
		holders.Go(func() {
			for !r.visit(n%fleetSize, routes[n%len(routes)], "0").ok() {
				select {
				case <-r.letGo:
					return
				case <-time.After(20 * time.Millisecond):
				}
			}
		})
	}
	r.await("every slot can be taken", func() bool { return int(r.holding.Load()) == all })
}

// checkGoroutinesAtEnd tells a test's goroutines from those of the tests
// beside it by a profiler label, which each inherits from its parent.
func checkGoroutinesAtEnd(t *testing.T) {
	label := rand.Text()
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels("rig", label)))
	t.Cleanup(func() {
		pprof.SetGoroutineLabels(context.Background())
		for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
			var profile strings.Builder
			_ = pprof.Lookup("goroutine").WriteTo(&profile, 1)
			left := slices.DeleteFunc(strings.Split(profile.String(), "\n\n"), func(stack string) bool { return !strings.Contains(stack, label) })
			if len(left) == 0 {
				return
			}
			if time.Now().After(deadline) {
				t.Errorf("goroutines are left:\n%s", strings.Join(left, "\n\n"))
				return
			}
		}
	})
}
