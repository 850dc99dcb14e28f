package limiter

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/redislink"
)

func daily(count int) Limit { return Limit{Name: "api", Series: "free", Rate: Rate{count, day}} }

// rateChanges is a key's life: under each count a day it asks some times, and gets some.
var rateChanges = []struct{ count, asks, gets int }{{20, 6, 6}, {10, 9, 4}, {30, 15, 15}, {5, 9, 0}, {30, 9, 5}, {31, 9, 1}}

func TestWhatWasSpentStaysSpentInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, Config{})
		for _, c := range rateChanges {
			if got := admitted(newRule(t, l, daily(c.count)), "k", c.asks); got != c.gets {
				t.Errorf("%+v admitted %d", c, got)
			}
		}
		fast := daily(1)
		fast.Rate = perSecond(10)
		admitted(newRule(t, l, fast), "first", 1)
		time.Sleep(2 * time.Second)
		if got := admitted(newRule(t, l, fast), "k", 20); got != 10 {
			t.Errorf("soon after a change to 10/s, %d were admitted", got)
		}
	})
}

func TestWhatWasSpentStaysSpentAcrossRestarts(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		for _, c := range rateChanges {
			usual := newFleet(t, s.Addr(), 1, daily(c.count))[0]
			own, err := newRule(t, usual.limiter, Limit{Name: "own", Series: "free", Rate: Rate{7, day}}).At(Rate{c.count, day}, 0)
			if err != nil {
				t.Fatal(err)
			}
			if a, b := admitted(usual, "k", c.asks), admitted(own, "k", c.asks); a != c.gets || b != c.gets {
				t.Errorf("%+v admitted %d, and %d as a caller's own rate", c, a, b)
			}
			usual.limiter.Close()
			usual.limiter.link.Close()
		}
		redistest.CheckKeys(t, redistest.Client(t, s.Addr()), "snowshed")
	})
}

func TestACallersOwnRateStartsFromWhatItSpent(t *testing.T) {
	f := newFleet(t, redistest.Real(t).Addr(), 2, daily(10))
	admitted(f[0], "k", 10)
	own, err := f[1].At(Rate{15, day}, 0)
	if err != nil {
		t.Fatal(err)
	}
	if got, others := admitted(own, "k", 20), admitted(f[1], "other", 20); got != 5 || others != 10 {
		t.Errorf("admitted %d, and %d of another caller; want 5 and 10", got, others)
	}
	if err := f[0].Reset(t.Context(), "k"); err != nil {
		t.Fatal(err)
	}
	redistest.Eventually(t, "the reset", func() bool { return own.Usage(t.Context(), "k").Used == 0 })
}

func TestLimitsWorkOnACluster(t *testing.T) {
	t.Parallel()
	link, err := redislink.New(redistest.Cluster(t).Client(), redislink.Config{Timeout: 2 * time.Second})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(link.Close)
	redistest.Eventually(t, "the cluster", func() bool { return link.Status().Hearing })
	for _, c := range rateChanges[:2] {
		limit, got := daily(c.count), 0
		limit.Ban = time.Hour
		r := newRule(t, newLimiter(t, Config{Link: link}), limit)
		for range c.asks {
			if spend(r, "k", 1, 1) {
				got++
			}
		}
		if got != c.gets {
			t.Errorf("%+v admitted %d", c, got)
		}
	}
}

func TestAClockThatStepsBackStopsNoLimit(t *testing.T) {
	s := redistest.Real(t)
	f, client := newFleet(t, s.Addr(), 2, Limit{Rate: perSecond(5)}), redistest.Client(t, s.Addr())
	for key, try := range map[string]func(*Rule) bool{
		"plain":   func(r *Rule) bool { return admitted(r, "plain", 1) == 1 },
		"settled": func(r *Rule) bool { return spend(r, "settled", 1, 2) },
	} {
		open := f[0].Reserve(t.Context(), key, 1)
		// To the scripts, a bucket that is 30 s later looks the same as a clock that is 30 s earlier.
		later := float64(client.Time(t.Context()).Val().Unix()-1483228800) + 31
		if err := client.Set(t.Context(), f[0].redisKey(f[0].suffix(key)), later, time.Minute).Err(); err != nil {
			t.Fatal(err)
		}
		if key == "settled" {
			open.Settle(t.Context(), 2)
		}
		for _, r := range f {
			redistest.Eventually(t, key+" requests to pass", func() bool { return try(r) })
		}
	}
}

func TestAnOutageDoesNotAddLeasedTokensToAFullBucket(t *testing.T) {
	s := redistest.Mini(t)
	r := newFleet(t, s.Addr(), 1, Limit{Rate: perHour(100)})[0]
	s.Kill()
	fleet{r}.awaitHealth(t, false)
	// A lease from a bucket that is below empty comes due only later.
	for key, level := range map[string]float64{"ready": 80, "reserved ahead": -20} {
		b := r.bucket(key)
		b.mu.Lock()
		b.level = level
		b.grant(20, 1)
		b.lease.expires += 3 * time.Hour
		b.schedule()
		b.advance(b.at + b.rule.timeFor(100-level)) // the mirror fills up while the lease is unspent
		b.mu.Unlock()
		if got := admitted(r, key, 200); got != 100 {
			t.Errorf("%s: %d were admitted at once, want the burst of 100", key, got)
		}
	}
}
