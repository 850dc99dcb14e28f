package limiter

import (
	"math"
	"sync"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/redislink"
)

func TestOutageModes(t *testing.T) {
	s := redistest.Mini(t)
	f := newFleet(t, s.Addr(), 3, Limit{Rate: perHour(1)})
	s.Kill()
	f.awaitHealth(t, false)
	for limit, want := range map[*Limit]int{
		{Rate: perHour(30)}:                  10,
		{Rate: perHour(30), Global: true}:    10,
		{Rate: perHour(2)}:                   1,
		{Rate: perHour(31), OnOutage: Allow}: 50,
		{Rate: perHour(32), OnOutage: Deny}:  0,
	} {
		if got := admitted(newRule(t, f[0].limiter, *limit), "k", 50); got != want {
			t.Errorf("%+v admitted %d of 50, want %d", limit, got, want)
		}
	}
}

func TestFlappingGivesNoNewBurst(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		f := newFleet(t, s.Addr(), 2, Limit{Rate: perHour(10)})
		admitted(f[0], "before", 10)
		for flap := range 2 {
			s.Kill()
			f.awaitHealth(t, false)
			if got, want := admitted(f[0], "before", 9)+admitted(f[0], "during", 9), 5*(1-flap); got != want {
				t.Errorf("outage %d admitted %d, want %d", flap, got, want)
			}
			s.Restart()
			f.awaitHealth(t, true)
			time.Sleep(callPause)
			for i, r := range f {
				if got := admitted(r, "before", 9) + admitted(r, "during", 9); got != 0 {
					t.Errorf("after outage %d, instance %d admitted %d", flap, i, got)
				}
			}
		}
	})
}

func TestARefusalRestoresTheDebtAfterAnOutageItNeverSaw(t *testing.T) {
	t.Parallel()
	s := redistest.Mini(t)
	f := newFleet(t, s.Addr(), 2, Limit{Rate: perHour(10)})
	admitted(f[0], "k", 10)
	s.Kill()
	f.awaitHealth(t, false)
	s.Restart()
	f.awaitHealth(t, true)
	time.Sleep(callPause)
	if got := admitted(f[0], "k", 1) + admitted(f[1], "k", 10); got != 0 {
		t.Errorf("%d were admitted", got)
	}
}

func TestAFlushedBucketGetsItsDebtBack(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		f := newFleet(t, s.Addr(), 2, Limit{Rate: perHour(10)})
		admitted(f[0], "k", 7)
		if err := redistest.Client(t, s.Addr()).FlushAll(t.Context()).Err(); err != nil {
			t.Fatal(err)
		}
		if got := admitted(f[0], "k", 1) + admitted(f[1], "k", 10); got != 3 {
			t.Errorf("%d more were admitted, want 3", got)
		}
	})
}

func TestCallersShareOneCallToAHungRedis(t *testing.T) {
	t.Parallel()
	s := redistest.Real(t)
	f := newFleetWith(t, s.Addr(), redislink.Config{Instances: 1, Timeout: 500 * ms}, Limit{Rate: perHour(100)})
	s.Freeze()
	defer s.Thaw()
	var requests sync.WaitGroup
	for range 50 {
		requests.Go(func() {
			if admitted(f[0], "k", 1) != 1 {
				t.Error("refused under the limit")
			}
		})
	}
	requests.Wait()
	if calls := f[0].bucket("k").calls; calls != 1 {
		t.Errorf("%d calls were made, want 1", calls)
	}
}

func TestGlobalSharesFollowTraffic(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		f := newFleet(t, s.Addr(), 3, Limit{Name: "db", Rate: perSecond(300), Burst: 100, Global: true})
		busy := f[:1]
		redistest.Eventually(t, "the idle instances to learn of the traffic", func() bool {
			busy.offer(900, 200*ms)
			return f[0].globalShare() > 0.9 && f[1].globalShare() < 0.04 && f[2].globalShare() < 0.04
		})
		redistest.CheckKeys(t, redistest.Client(t, s.Addr()), "snowshed")
		s.Kill()
		f.awaitHealth(t, false)
		if sum := f[0].globalShare() + f[1].globalShare() + f[2].globalShare(); math.Abs(sum-1) > 0.001 {
			t.Errorf("the shares add up to %v", sum)
		}
		busy.offer(2000, 200*ms)
		if ratio := busy.ratio(900, time.Second); ratio < 0.85 || ratio > 1.1 {
			t.Errorf("the busy instance admitted %.2f times the limit", ratio)
		}
	})
}

func TestASpentBudgetMeansSharesWhateverTheOutageMode(t *testing.T) {
	s := redistest.Mini(t)
	for _, mode := range []Outage{Allow, Deny} {
		cfg := redislink.Config{Prefix: mode.String(), Instances: 3, Timeout: 2 * time.Second, MaxRate: 0.1}
		total := 0
		for _, r := range newFleetWith(t, s.Addr(), cfg, Limit{Rate: perHour(90), OnOutage: mode}) {
			for r.limiter.link.Do(t.Context(), redisio.Command{Args: []any{"ping"}}).Err() == nil {
				continue
			}
			total += admitted(r, "k", 100)
		}
		if total != 90 {
			t.Errorf("%s: the fleet admitted %d, want 90", mode, total)
		}
	}
}

func TestADebtThatCannotBeSentIsNotRetriedWithoutAPause(t *testing.T) {
	t.Parallel()
	s := redistest.Mini(t)
	f := newFleet(t, s.Addr(), 2, Limit{Rate: perHour(10)})
	spend(f[0], "k", 1, 50)
	admitted(f[1], "k", 1) // which learns of the debt, with no reservation of its own
	s.Kill()
	f.awaitHealth(t, false)

	b := f[1].bucket("k")
	b.mu.Lock()
	defer b.mu.Unlock()
	b.markDiverged()
	b.wake()
	if !b.unsent() || b.wakeAt-b.at < callPause {
		t.Errorf("unsent: %v, and tried again in %v", b.unsent(), b.wakeAt-b.at)
	}
}

func TestACallThatFailsChangesNoShare(t *testing.T) {
	t.Parallel()
	s := redistest.Real(t)
	f := newFleet(t, s.Addr(), 3, Limit{Rate: perHour(1), Global: true})
	r := f[0]
	// Redis stays healthy, and answers each call about this bucket with an error.
	redistest.Client(t, s.Addr()).HSet(t.Context(), r.bucket("k").redisKey, "not", "a bucket")
	admitted(r, "k", 1)
	time.Sleep(callPause)
	if d := r.Allow(t.Context(), "k"); d.RetryAfter.Round(time.Hour) != 3*time.Hour {
		t.Errorf("got %+v, want a third of the rate", d)
	}

	b := r.bucket("k")
	b.mu.Lock()
	b.level = r.burst // as after that time
	b.mu.Unlock()
	if d := r.Allow(t.Context(), "k"); !d.Allowed {
		t.Errorf("a full bucket gave %+v", d)
	}
}

func TestARequestKeepsItsOwnOutageMode(t *testing.T) {
	t.Parallel()
	s := redistest.Real(t)
	deny := newFleetWith(t, s.Addr(), redislink.Config{Instances: 1, Timeout: 300 * ms}, Limit{Rate: perHour(9), OnOutage: Deny})[0]
	allow, b := newRule(t, deny.limiter, Limit{Rate: perHour(9), OnOutage: Allow}), deny.bucket("k")
	s.Freeze()
	defer s.Thaw()
	denied := make(chan bool)
	go func() { denied <- admitted(deny, "k", 1) == 0 }()
	redistest.Eventually(t, "the call to start", func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.inFlight || b.calls > 0
	})
	if allowed, denied := admitted(allow, "k", 1) == 1, <-denied; !allowed || !denied {
		t.Errorf("allow allowed: %v; deny denied: %v", allowed, denied)
	}
}
