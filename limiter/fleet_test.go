package limiter

import (
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

func TestSmallLimitsAreExactAcrossTheFleet(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		f := newFleet(t, s.Addr(), 3, Limit{Name: "a b:{c}", Rate: perHour(7)})
		for i := range 10 {
			d := f[i%3].Allow(t.Context(), "secret")
			if d.Allowed != (i < 7) || d.Remaining != max(0, 6-i) || (d.Reset-time.Hour/7).Abs() > time.Minute {
				t.Errorf("request %d got %+v", i, d)
			}
		}

		var allowed atomic.Int64
		var requests sync.WaitGroup
		for i := range 90 {
			requests.Go(func() { allowed.Add(int64(admitted(f[i%3], strings.Repeat("huge", 1<<12), 1))) })
		}
		requests.Wait()
		if allowed.Load() != 7 {
			t.Errorf("%d of 90 at once were admitted, want 7", allowed.Load())
		}

		client := redistest.Client(t, s.Addr())
		redistest.CheckKeys(t, client, "snowshed")
		keys := client.Keys(t.Context(), "snowshed:limit:v1:a+b%3A%7Bc%7D:7/h:7:*").Val()
		if len(keys) != 2 || len(keys[0]) != len(keys[1]) || strings.Contains(keys[0]+keys[1], "secret") {
			t.Errorf("the buckets' keys are %q", keys)
		}
	})
}

func TestAFreshBucketAdmitsItsFirstRequestAtAnyRate(t *testing.T) {
	l := newFleet(t, redistest.Real(t).Addr(), 1, Limit{Rate: perSecond(1)})[0].limiter
	for count := 1; count <= 100; count++ {
		for _, limit := range []Limit{{Rate: perSecond(count)}, {Rate: perSecond(count), Burst: 1}, {Rate: Rate{count, maxPer}}} {
			limit.Name = strconv.Itoa(limit.Burst)
			r := newRule(t, l, limit)
			if d := r.Allow(t.Context(), "k"); !d.Allowed || d.Remaining != r.limit.Burst-1 {
				t.Errorf("%+v gave %+v", limit, d)
			}
		}
	}
}

func TestRemainingCountsLeasedTokens(t *testing.T) {
	f := newFleet(t, redistest.Real(t).Addr(), 1, Limit{Rate: Rate{3000, maxPer}})
	for want := 2999; want >= 0; want-- {
		if d := f[0].Allow(t.Context(), "k"); !d.Allowed || d.Remaining != want {
			t.Fatalf("got %+v, want %d remaining", d, want)
		}
	}
	if admitted(f[0], "k", 1) != 0 {
		t.Error("the burst was exceeded")
	}
}

func TestUnspentTokensGoBackToTheFleet(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		f := newFleet(t, s.Addr(), 2, Limit{Rate: Rate{1000, maxPer}})
		admitted(f[0], "k", 200)
		f[0].Return("k")
		redistest.Eventually(t, "the refund", func() bool {
			got, err := f[1].charge(t.Context(), f[1].redisKey(f[1].suffix("k")), 0, 0)
			return err == nil && got.level > 800.9
		})
		if got := admitted(f[1], "k", 900); got != 801 {
			t.Errorf("the other instance got %d, want 801", got)
		}
	})
}

func TestRetryAfterIsTrueOnAnyInstance(t *testing.T) {
	f := newFleet(t, redistest.Real(t).Addr(), 2, Limit{Rate: perSecond(4), Burst: 1})
	d := f[0].Allow(t.Context(), "k")
	for d.Allowed {
		d = f[0].Allow(t.Context(), "k")
	}
	time.Sleep(d.RetryAfter)
	if again := f[1].Allow(t.Context(), "k"); !again.Allowed || d.RetryAfter > 250*ms {
		t.Errorf("told %v, then got %+v", d.RetryAfter, again)
	}
}

func TestInstancesShareOneLine(t *testing.T) {
	t.Parallel()
	f := newFleet(t, redistest.Real(t).Addr(), 3, Limit{Rate: perSecond(1), Wait: 3 * time.Second})
	var served atomic.Int64
	var requests sync.WaitGroup
	for i := range 30 {
		requests.Go(func() {
			if d := f[i%3].Wait(t.Context(), "k"); d.Allowed {
				served.Add(1)
			} else if d.Waited > 0 {
				t.Errorf("refused only after %v", d.Waited)
			}
		})
	}
	start := time.Now()
	requests.Wait()
	if took := time.Since(start); served.Load() != 4 || took < 2500*ms {
		t.Errorf("%d were served in %v, want 4 in 3s", served.Load(), took)
	}
}

func TestBusyKeysHoldTheLimitAndSpareRedis(t *testing.T) {
	t.Parallel()
	const offered = 3000
	for name, limit := range map[string]Limit{
		"under the limit":      {Rate: perSecond(4000)},
		"flood of a low rate":  {Rate: perSecond(10)},
		"flood of a high rate": {Rate: perSecond(1000), Burst: 200},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, redistest.Real(t).Addr(), 3, limit)
			before := f.calls()
			count, seconds := f.offer(offered, 1500*ms)
			most := f[0].burst + seconds*float64(limit.Rate.Count)
			least := min(1.5*offered, 0.95*1.5*float64(limit.Rate.Count))
			if count < least || count > most {
				t.Errorf("admitted %v, want %.0f to %.0f", count, least, most)
			}
			if calls := (f.calls() - before) / (1.5 * offered); calls > 0.1 {
				t.Errorf("%.3f Redis calls a request", calls)
			}
		})
	}
}
