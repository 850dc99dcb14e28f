package limiter

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/redislink"
)

const ms = time.Millisecond

func TestMain(m *testing.M) {
	logging.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

// long adds the larger sweeps, and the variants of a fault that another test has too.
var long = os.Getenv("SNOWSHED_LONG") == "1"

// size is quick, or in a long run full.
func size(quick, full int) int {
	if long {
		return full
	}
	return quick
}

func perSecond(count int) Rate { return Rate{count, time.Second} }
func perHour(count int) Rate   { return Rate{count, time.Hour} }

func newLimiter(t testing.TB, cfg Config) *Limiter {
	t.Helper()
	l, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	return l
}

func newRule(t testing.TB, l *Limiter, limit Limit) *Rule {
	t.Helper()
	r, err := l.Rule(limit)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// admitted asks n times in a row.
func admitted(r *Rule, key string, n int) (count int) {
	for range n {
		if r.Allow(context.Background(), key).Allowed {
			count++
		}
	}
	return count
}

func (r *Rule) bucket(key string) *bucket {
	e := r.lock(key, r.limiter.now())
	defer e.mu.Unlock()
	return e.kind.(*bucket)
}

func (r *Rule) counterKey(key string) string {
	c := r.newEntry(key, 0).kind.(*counter)
	c.advance()
	return c.redisKey
}

// fleet is one rule on several instances.
type fleet []*Rule

func newFleet(t testing.TB, addr string, size int, limit Limit) fleet {
	return newFleetWith(t, addr, redislink.Config{Instances: size, Timeout: 2 * time.Second}, limit)
}

func newFleetWith(t testing.TB, addr string, cfg redislink.Config, limit Limit) fleet {
	t.Helper()
	var f fleet
	for range cfg.Instances {
		f = append(f, newInstance(t, addr, cfg, limit))
	}
	f.awaitHealth(t, true)
	return f
}

func newInstance(t testing.TB, addr string, cfg redislink.Config, limit Limit) *Rule {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: addr, DialerRetries: 1, DialerRetryTimeout: ms})
	t.Cleanup(func() { _ = client.Close() })
	link, err := redislink.New(client, cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(link.Close)
	return newRule(t, newLimiter(t, Config{Link: link}), limit)
}

func (f fleet) awaitHealth(t testing.TB, healthy bool) {
	t.Helper()
	for _, r := range f {
		redistest.Eventually(t, "every link to agree on Redis and the fleet", func() bool {
			status := r.limiter.link.Status()
			return status.Healthy == healthy && status.FleetSize == len(f)
		})
	}
}

// calls counts the fleet's Redis commands, heartbeats included.
func (f fleet) calls() (total float64) {
	for _, r := range f {
		total += float64(r.limiter.link.Status().Calls)
	}
	return total
}

// offer spreads rate requests a second over f, and returns how many were
// admitted and the seconds that it took.
func (f fleet) offer(rate int, d time.Duration) (count, seconds float64) {
	var allowed atomic.Int64
	var requests sync.WaitGroup
	start := time.Now()
	for i := range int(float64(rate) * d.Seconds()) {
		time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(rate))))
		requests.Go(func() { allowed.Add(int64(admitted(f[i%len(f)], "client", 1))) })
	}
	requests.Wait()
	return float64(allowed.Load()), time.Since(start).Seconds()
}

// ratio offers traffic and returns what was admitted as a multiple of the limit.
func (f fleet) ratio(rate int, d time.Duration) float64 {
	count, seconds := f.offer(rate, d)
	return count / (seconds * f[0].tokensIn(time.Second))
}
