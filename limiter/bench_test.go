package limiter

import (
	"context"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"

	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/redislink"
)

func BenchmarkDecision(b *testing.B) {
	ctx, addr := context.Background(), redistest.Real(b).Addr()
	roomy := newFleet(b, addr, 1, Limit{Rate: perSecond(100_000_000)})[0]
	tight := newRule(b, roomy.limiter, Limit{Rate: perSecond(100)})
	direct := redis_rate.NewLimiter(redistest.Client(b, addr))
	var keys atomic.Int64
	newKey := func() string { return strconv.FormatInt(keys.Add(1), 10) }

	run := func(name string, decide func()) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetParallelism(max(1, 32/runtime.GOMAXPROCS(0)))
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					decide()
				}
			})
		})
	}
	run("busy key", func() { roomy.Allow(ctx, "k") })
	run("busy key refused", func() { tight.Allow(ctx, "k") })
	run("busy key redis_rate", func() { _, _ = direct.Allow(ctx, "k", redis_rate.PerSecond(1_000_000)) })
	run("new keys", func() { tight.Allow(ctx, newKey()) })
	run("new keys redis_rate", func() { _, _ = direct.Allow(ctx, newKey(), redis_rate.PerSecond(100)) })
}

// BenchmarkFleet reports what a fleet admits, as a multiple of the limit, with
// Redis and then without it.
func BenchmarkFleet(b *testing.B) {
	for _, c := range []struct {
		name                                  string
		instances, busy, rate, burst, offered int
		maxRate                               float64
	}{
		{"under", 3, 3, 500, 50, 400, 0},
		{"barely over", 3, 3, 500, 50, 600, 0},
		{"flood", 3, 3, 500, 50, 1500, 0},
		{"flood of a low rate", 3, 3, 10, 10, 1500, 0},
		{"flood on one", 3, 1, 300, 30, 900, 0},
		{"burst of 1", 3, 3, 100, 1, 900, 0},
		{"over budget", 3, 3, 500, 50, 1500, 5},
		{"30 instances", 30, 30, 500, 50, 1500, 0},
		{"30 instances burst of 1", 30, 30, 100, 1, 900, 0},
	} {
		b.Run(c.name, func(b *testing.B) {
			const span = 4 * time.Second
			s := redistest.Real(b)
			cfg := redislink.Config{Instances: c.instances, Timeout: time.Second, MaxRate: c.maxRate}
			f := newFleetWith(b, s.Addr(), cfg, Limit{Rate: perSecond(c.rate), Burst: c.burst, Global: true})
			busy := f[:c.busy]
			busy.offer(c.offered, time.Second)
			before := f.calls()
			b.ReportMetric(busy.ratio(c.offered, span), "x-healthy")
			b.ReportMetric((f.calls()-before)/span.Seconds()/float64(c.offered), "calls/request")
			s.Kill()
			b.ReportMetric(busy.ratio(c.offered, span), "x-outage")
			b.ReportMetric(0, "ns/op")
		})
	}
}
