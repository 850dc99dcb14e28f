package bench

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"
	"golang.org/x/time/rate"

	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/redislink"
)

const (
	goroutines = 32
	// Nobody reaches this rate, so every decision is a grant.
	generous = 100_000_000
)

func BenchmarkLimitDecision(b *testing.B) {
	b.Run("single", func(b *testing.B) {
		addr := redistest.Real(b).Addr()
		compareDecisions(b, redistest.Client(b, addr), addr)
	})
	b.Run("cluster", func(b *testing.B) {
		cluster := redistest.Cluster(b)
		compareDecisions(b, cluster.Client(), cluster.Addrs()...)
	})
}

func compareDecisions(b *testing.B, client redis.UniversalClient, masters ...string) {
	ctx := context.Background()
	var servers []*redis.Client
	for _, addr := range masters {
		servers = append(servers, redistest.Client(b, addr))
	}
	deciding := func(name string, allow func() bool) contender { return decider(b, name, servers, allow) }
	// A timeout would pass a decision made in memory off as one made by Redis.
	link := must(redislink.New(client, redislink.Config{Timeout: 5 * time.Second}))
	defer link.Close()
	redistest.Eventually(b, "the link", func() bool { return link.Status().Hearing })
	ours := must(limiter.New(limiter.Config{Link: link}))
	defer ours.Close()

	busy := must(ours.Rule(limiter.Limit{Name: "busy", Rate: limiter.Rate{Count: generous, Per: time.Second}}))
	small := must(ours.Rule(limiter.Limit{Name: "small", Series: "as in the gateway", Rate: limiter.Rate{Count: 100, Per: time.Second}}))
	direct := redis_rate.NewLimiter(client)
	allowDirect := func(key string, perSecond int) bool {
		return must(direct.Allow(ctx, key, redis_rate.PerSecond(perSecond))).Allowed == 1
	}
	counter := ulule.New(must(ululeredis.NewStore(client)), ulule.Rate{Period: time.Second, Limit: generous})
	floor := rate.NewLimiter(generous, generous)
	var keys atomic.Int64
	newKey := func() string { return strconv.FormatInt(keys.Add(1), 10) }

	all := contest([]contender{
		deciding("busy key: snowshed", func() bool { return busy.Allow(ctx, "one").Allowed }),
		deciding("busy key: redis_rate", func() bool { return allowDirect("one", 1_000_000) }),
		deciding("busy key: ulule", func() bool { return !must(counter.Get(ctx, "one")).Reached }),
		deciding("busy key: x/time/rate", floor.Allow),
		deciding("new keys: snowshed", func() bool { return small.Allow(ctx, newKey()).Allowed }),
		deciding("new keys: redis_rate", func() bool { return allowDirect(newKey(), 100) }),
	})
	all.compare("busy key: snowshed", "busy key: redis_rate")
	all.compare("busy key: snowshed", "busy key: ulule")
	all.compare("busy key: snowshed", "busy key: x/time/rate")
	all.compare("new keys: snowshed", "new keys: redis_rate")
	if failures := link.Status().Failures; failures > 0 {
		b.Errorf("%d calls to Redis failed", failures)
	}
}

// decider calls allow from many goroutines, and times one call in 64.
func decider(b *testing.B, name string, servers []*redis.Client, allow func() bool) contender {
	const timeEvery, maxTimed = 64, 1 << 15
	return contender{name, func() sample {
		var (
			stop           atomic.Bool
			calls, refused atomic.Int64
			running        sync.WaitGroup
			timed          [goroutines][]time.Duration
		)
		for i := range timed {
			timed[i] = make([]time.Duration, 0, maxTimed)
		}
		cpu, allocated, began := redisCPU(servers...), mallocs(), time.Now()
		for i := range timed {
			running.Go(func() {
				n := int64(0)
				for ; !stop.Load(); n++ {
					var at time.Time
					if n%timeEvery == timeEvery/2 && len(timed[i]) < maxTimed {
						at = time.Now()
					}
					if !allow() {
						refused.Add(1)
					}
					if !at.IsZero() {
						timed[i] = append(timed[i], time.Since(at))
					}
				}
				calls.Add(n)
			})
		}
		time.Sleep(*window)
		stop.Store(true)
		running.Wait()
		took, n := time.Since(began), float64(calls.Load())
		allocated = mallocs() - allocated

		if refused.Load() > 0 {
			b.Errorf("%s refused %d calls", name, refused.Load())
		}
		sorted := slices.Concat(timed[:]...)
		slices.Sort(sorted)
		return sample{perSecond: n / took.Seconds(), p99: sorted[len(sorted)*99/100], allocs: allocated / n, redis: (redisCPU(servers...) - cpu) / n}
	}}
}
