package limiter

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

// spend reserves and settles, and reports whether the request was admitted.
func spend(r *Rule, key string, reserve, cost int) bool {
	res := r.Reserve(context.Background(), key, reserve)
	res.Settle(context.Background(), cost)
	return res.Allowed
}

func TestSettlingRefundsOrLeavesADebt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRule(t, newLimiter(t, Config{}), Limit{Rate: perHour(1000)})
		for _, c := range []struct{ cost, used int }{{10, 10}, {0, 10}, {-5, 10}, {100, 110}, {4890, 5000}} {
			res := r.Reserve(t.Context(), "k", 100)
			res.Settle(t.Context(), c.cost)
			res.Settle(t.Context(), 0)
			if got := r.Usage(t.Context(), "k").Used; !res.Allowed || got != c.used {
				t.Fatalf("after a cost of %d, %d are used, want %d", c.cost, got, c.used)
			}
		}
		refused := r.Reserve(t.Context(), "k", 100)
		if refused.Settle(t.Context(), 0); refused.Allowed || (refused.RetryAfter-246*time.Minute).Abs() > ms {
			t.Errorf("in debt, got %+v", refused.Decision)
		}
		time.Sleep(refused.RetryAfter)
		if !spend(r, "k", 100, math.MaxInt) || r.Reserve(t.Context(), "k", 1).RetryAfter > maxDebt+time.Hour {
			t.Error("want the debt repaid in time, and the next one bounded")
		}
		if spend(r, "other", 1001, 0) {
			t.Error("a cost above the burst was admitted")
		}
	})
}

// With no cost above its reservation, what any stretch of time really costs is
// within the burst and the refill, however late the refunds come.
func TestSettlingNeverCreatesAToken(t *testing.T) {
	type event struct {
		at   time.Time
		cost int
	}
	for seed := range uint64(size(15, 40)) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			burst := 5 + random.IntN(50)
			r := newRule(t, newLimiter(t, Config{}), Limit{Rate: perSecond(10), Burst: burst})
			var events []*event
			var open []func()
			for range 400 {
				time.Sleep(time.Duration(random.IntN(4)/3*random.IntN(2000)) * ms)
				if i := random.IntN(len(open) + 3); i < len(open) {
					open[i]()
					open = slices.Delete(open, i, i+1)
					continue
				}
				reserved := 1 + random.IntN(burst)
				if res := r.Reserve(t.Context(), "k", reserved); res.Allowed {
					e := &event{time.Now(), random.IntN(2) * random.IntN(reserved+1)}
					events, open = append(events, e), append(open, func() { res.Settle(t.Context(), e.cost) })
				}
			}
			for i, from := range events {
				total := 0
				for _, to := range events[i:] {
					if total += to.cost; float64(total) > float64(burst)+10*to.at.Sub(from.at).Seconds()+1e-6 {
						t.Fatalf("seed %d: %d tokens in %v from a burst of %d", seed, total, to.at.Sub(from.at), burst)
					}
				}
			}
		})
	}
}

func TestRefundsOfTokensThatHaveRefilledAreVoid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRule(t, newLimiter(t, Config{}), Limit{Rate: perSecond(10)})
		slow := r.Reserve(t.Context(), "k", 10)
		time.Sleep(time.Second)
		admitted(r, "k", 10)
		if slow.Settle(t.Context(), 0); admitted(r, "k", 10) != 0 {
			t.Error("the bucket gave two bursts at once")
		}
	})
}

// Nothing refills during the test, so every token is either spent or still there.
func TestTheFleetAccountsForEveryToken(t *testing.T) {
	t.Parallel()
	const total = 20_000
	s := redistest.Real(t)
	for name, limit := range map[string]Limit{"rate": {Rate: Rate{total, maxPer}}, "quota": {Quota: Quota{total, Month}}} {
		f, random := newFleet(t, s.Addr(), 3, limit), rand.New(rand.NewPCG(7, 7))
		var open []Reservation
		spent := 0
		for step := 0; step < 1500 || len(open) > 0; step++ {
			if i := random.IntN(len(open) + 4); i < len(open) {
				cost := random.IntN(2) * random.IntN(30)
				open[i].Settle(t.Context(), cost)
				open, spent = slices.Delete(open, i, i+1), spent+cost
			} else if step < 1500 {
				open = append(open, f[i%3].Reserve(t.Context(), "k", 1+random.IntN(20)))
				if !open[len(open)-1].Allowed {
					t.Fatalf("%s: refused with %d spent", name, spent)
				}
			}
		}
		redistest.Eventually(t, name+": the leases to come back", func() bool { return f[0].Usage(t.Context(), "k").Used == spent })
		if !spend(f[0], "k", total-spent, total-spent) || spend(f[1], "k", 1, 1) {
			t.Errorf("%s: want exactly %d left", name, total-spent)
		}
		for _, r := range f {
			r.limiter.link.Close()
		}
	}
	redistest.CheckKeys(t, redistest.Client(t, s.Addr()), "snowshed")
}

func TestRefundsAndDebtsReachTheFleet(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		f := newFleet(t, s.Addr(), 2, Limit{Rate: perHour(10)})
		for i := range 6 {
			a, b := f[0].Reserve(t.Context(), "k", 5), f[1].Reserve(t.Context(), "k", 5)
			if !a.Allowed || !b.Allowed {
				t.Fatalf("round %d was refused, though all before it were refunded", i)
			}
			b.Settle(t.Context(), 0)
			a.Settle(t.Context(), 0)
		}
		held := f[0].Reserve(t.Context(), "k", 10)
		if spend(f[1], "k", 1, 1) {
			t.Error("a reserved token was spent twice")
		}
		held.Settle(t.Context(), 0)
		redistest.Eventually(t, "the other instance to see the refund", func() bool { return spend(f[1], "k", 1, 50) })
		inDebt := func() bool { return f[0].Reserve(t.Context(), "k", 1).RetryAfter > 4*time.Hour }
		if !inDebt() {
			t.Error("the debt did not reach the other instance")
		}

		s.Kill()
		f.awaitHealth(t, false)
		if !inDebt() || !spend(f[1], "in the outage", 1, 50) {
			t.Error("want the debt held without Redis, and a new client served")
		}
		s.Restart()
		f.awaitHealth(t, true)
		for _, key := range []string{"k", "in the outage"} {
			redistest.Eventually(t, "the debt to be written back", func() bool {
				got, err := f[0].charge(t.Context(), f[0].redisKey(f[0].suffix(key)), 0, 0)
				return err == nil && got.level < -39 && got.level > -41
			})
		}
	})
}

func TestALineServesCostsInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRule(t, newLimiter(t, Config{}), Limit{Rate: perSecond(10), Wait: time.Second})
		spend(r, "k", 8, 8)
		for _, c := range []struct {
			cost   int
			waited time.Duration
		}{{5, 300 * ms}, {1, 400 * ms}, {7, 0}, {6, time.Second}} {
			go func() {
				if res := r.Reserve(t.Context(), "k", c.cost); res.Allowed != (c.waited > 0) || res.Waited != c.waited {
					t.Errorf("a cost of %d got %+v, want a wait of %v", c.cost, res.Decision, c.waited)
				}
			}()
			synctest.Wait()
		}
		time.Sleep(2 * time.Second)
	})
}

func TestBusyKeysOfEveryKindSpareRedis(t *testing.T) {
	t.Parallel()
	const requests = 3000
	s := redistest.Real(t)
	l := newFleet(t, s.Addr(), 2, Limit{Rate: perHour(1)})
	for name, limit := range map[string]Limit{
		"costs":       {Rate: perSecond(10_000_000)},
		"counted":     {Rate: perSecond(10_000_001), Ban: time.Minute},
		"quota":       {Quota: Quota{1e9, Month}},
		"spent quota": {Name: "spent", Quota: Quota{5, Month}},
		"concurrency": {Concurrency: 50},
	} {
		r, before := newRule(t, l[0].limiter, limit), l.calls()
		for i := range requests {
			spend(r, "k", 2, i%50)
		}
		if calls := l.calls() - before; calls > requests/10 {
			t.Errorf("%s: %v calls for %d requests", name, calls, requests)
		}
	}
}

func TestSettlingAllocatesNothing(t *testing.T) {
	l := newLimiter(t, Config{})
	for _, limit := range []Limit{{Rate: perHour(500), Ban: time.Hour}, {Quota: Quota{500, Day}}, {Concurrency: 5}} {
		r := newRule(t, l, limit)
		if allocs := testing.AllocsPerRun(400, func() { spend(r, "k", 2, 1) }); allocs != 0 {
			t.Errorf("%+v: %v allocations a request", limit, allocs)
		}
	}
}
