package limiter

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestBadConfigNamesItsField(t *testing.T) {
	for field, cfg := range map[string]Config{"MaxKeys": {MaxKeys: -1}, "MaxWaiters": {MaxWaiters: -1}} {
		if _, err := New(cfg); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("bad %s gave %v", field, err)
		}
	}
	for _, c := range []struct {
		field string
		limit Limit
	}{
		{"Rate", Limit{}},
		{"Rate", Limit{Rate: Rate{Count: 1}}},
		{"Burst", Limit{Rate: perSecond(1), Burst: -1}},
		{"Burst", Limit{Rate: perHour(1), Burst: maxCount}},
		{"Wait", Limit{Rate: perSecond(1), Wait: -1}},
		{"OnOutage", Limit{Rate: perSecond(1), OnOutage: 7}},
	} {
		if _, err := newLimiter(t, Config{}).Rule(c.limit); err == nil || !strings.Contains(err.Error(), c.field) {
			t.Errorf("%+v gave %v; want an error about %s", c.limit, err, c.field)
		}
	}
}

// The model keeps the instant at which the bucket is full, in whole nanoseconds.
func TestDecisionsMatchAnExactBucket(t *testing.T) {
	for seed := range uint64(size(15, 50)) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			interval, burst := time.Duration(1+random.IntN(900))*ms, 1+random.IntN(9)
			r := newRule(t, newLimiter(t, Config{}), Limit{Rate: Rate{3, 3 * interval}, Burst: burst})
			depth, full := time.Duration(burst)*interval, time.Now()
			for step := range 300 {
				time.Sleep(time.Duration(random.IntN(3)) * time.Duration(random.IntN(int(interval/ms)+1)) * ms)
				debt := max(0, time.Until(full))
				want := Decision{RetryAfter: debt + interval - depth, Reset: debt + interval - depth}
				if debt+interval <= depth {
					full = time.Now().Add(debt + interval)
					spare := depth - debt - interval
					want = Decision{Allowed: true, Remaining: int(spare / interval), Reset: interval - spare%interval}
				}
				got := r.Allow(t.Context(), "k")
				if got.Allowed != want.Allowed || got.Remaining != want.Remaining ||
					(got.RetryAfter-want.RetryAfter).Abs() > 1 || (got.Reset-want.Reset).Abs() > 1 {
					t.Fatalf("seed %d, step %d: got %+v, want %+v", seed, step, got, want)
				}
				if got.Allowed && random.IntN(8) == 0 {
					r.Return("k")
					full = full.Add(-interval)
				}
			}
		})
	}
}

func TestWhichRulesShareBuckets(t *testing.T) {
	l := newLimiter(t, Config{})
	admitted(newRule(t, l, Limit{Name: "a", Rate: perHour(2)}), "k", 2)
	for limit, want := range map[*Limit]int{
		{Name: "a", Rate: perHour(2), Burst: 2, Wait: time.Second}: 0,
		{Name: "b", Rate: perHour(2)}:                              2,
		{Name: "a", Rate: perHour(3)}:                              3,
	} {
		if got := admitted(newRule(t, l, *limit), "k", 5); got != want {
			t.Errorf("%+v admitted %d, want %d", limit, got, want)
		}
	}
}

func TestWaitServesInOrderAndRefusesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRule(t, newLimiter(t, Config{}), Limit{Rate: perSecond(10), Burst: 1, Wait: 400 * ms})
		quitter, hangUp := context.WithCancel(t.Context())
		hurried, cancel := context.WithTimeout(t.Context(), 250*ms)
		defer cancel()
		all := t.Context()
		callers := []struct {
			ctx     context.Context
			allowed bool
			waited  time.Duration
		}{
			{all, true, 0},
			{all, true, 100 * ms},
			{quitter, false, 50 * ms},
			{hurried, false, 0},
			{all, true, 200 * ms},
			{all, true, 300 * ms},
			{all, false, 0},
		}
		for i, c := range callers {
			go func() {
				if d := r.Wait(c.ctx, "k"); d.Allowed != c.allowed || d.Waited != c.waited {
					t.Errorf("caller %d got %+v; want %v after %v", i, d, c.allowed, c.waited)
				}
			}()
			synctest.Wait()
		}
		time.Sleep(50 * ms)
		hangUp()
		synctest.Wait()
		if d := r.Allow(all, "k"); d.Allowed || d.RetryAfter != 350*ms {
			t.Errorf("behind the line, Allow gave %+v", d)
		}
		time.Sleep(time.Second)
		if got := admitted(r, "k", 3); got != 1 {
			t.Errorf("%d admitted after the line had gone, want the burst of 1", got)
		}
	})
}

func TestAllLinesTogetherAreBoundedAndEndAtClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, Config{MaxWaiters: 3})
		r := newRule(t, l, Limit{Rate: perSecond(1), Wait: time.Minute})
		decisions := make(chan Decision, 5)
		for i := range cap(decisions) {
			key := strconv.Itoa(i)
			admitted(r, key, 1)
			go func() { decisions <- r.Wait(t.Context(), key) }()
		}
		synctest.Wait()
		if len(decisions) != 2 {
			t.Errorf("%d of 5 were refused at once, want 2", len(decisions))
		}
		l.Close()
		synctest.Wait()
		if len(decisions) != 5 || l.waiters.Load() != 0 {
			t.Errorf("after Close, %d were answered and %d wait", len(decisions), l.waiters.Load())
		}
	})
}

func TestAFloodOfKeysFreesNobody(t *testing.T) {
	for _, burst := range []int{1, 5} {
		synctest.Test(t, func(t *testing.T) {
			const maxKeys = 256
			l := newLimiter(t, Config{MaxKeys: maxKeys})
			r := newRule(t, l, Limit{Rate: perHour(burst)})
			global := newRule(t, l, Limit{Rate: perHour(burst), Global: true})
			admitted(global, "", burst)
			admitted(r, "spent before", burst)
			flood := size(3_000, 30_000)
			for i := range flood {
				admitted(r, strconv.Itoa(i), 1)
				if i == flood/3 {
					admitted(r, "refused during", burst+1)
				}
				time.Sleep(30 * time.Second / time.Duration(flood))
			}
			if n := admitted(r, "spent before", 1) + admitted(r, "refused during", 1) + admitted(global, "", 1); n != 0 {
				t.Errorf("burst %d: %d exhausted buckets were refilled", burst, n)
			}
			if got := admitted(r, "newcomer", 9); got != burst {
				t.Errorf("a newcomer got %d, want %d", got, burst)
			}
			if size := l.buckets.index.Size(); size > maxKeys {
				t.Errorf("%d buckets are held, over %d", size, maxKeys)
			}
		})
	}
}

func TestReloadsLeaveNoBucketsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, Config{})
		for i := range 1000 {
			admitted(newRule(t, l, Limit{Rate: perSecond(i + 1), Global: i%2 == 0}), "k", 1)
			time.Sleep(time.Second)
		}
		if size := l.buckets.index.Size() + l.global.index.Size(); size > 4 {
			t.Errorf("%d buckets are held", size)
		}
	})
}

func TestABusyKeyAllocatesNothing(t *testing.T) {
	r := newRule(t, newLimiter(t, Config{}), Limit{Rate: perHour(500)})
	if allocs := testing.AllocsPerRun(1000, func() { r.Wait(context.Background(), "k") }); allocs != 0 {
		t.Errorf("%v allocations a decision", allocs)
	}
}
