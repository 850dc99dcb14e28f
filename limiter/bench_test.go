package limiter

import (
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/redislink"
)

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

// BenchmarkBusyKey times one request of each kind, from one goroutine, with Redis.
func BenchmarkBusyKey(b *testing.B) {
	l := newFleet(b, redistest.Real(b).Addr(), 1, Limit{Rate: perHour(1)})[0].limiter
	generous := perSecond(100_000_000)
	plain := newRule(b, l, Limit{Name: "plain", Series: "s", Rate: generous})
	b.Run("plain", func(b *testing.B) {
		b.ReportAllocs()
		for ctx := b.Context(); b.Loop(); {
			plain.Allow(ctx, "k")
		}
	})
	for name, limit := range map[string]Limit{
		"cost": {Rate: generous}, "quota": {Quota: Quota{maxQuota, Month}}, "concurrency": {Concurrency: 100},
	} {
		r := newRule(b, l, limit)
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				spend(r, "k", 2, 1)
			}
		})
	}
}
