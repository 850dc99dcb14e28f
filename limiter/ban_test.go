package limiter

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/redislink"
)

var logins = Limit{Name: "logins", Rate: perHour(5), Ban: 2 * time.Hour}

func (f fleet) awaitBan(t *testing.T, key string, banned bool) {
	t.Helper()
	for _, r := range f {
		redistest.Eventually(t, "every instance to agree on the ban", func() bool { return r.banLeft(key) > 0 == banned })
	}
}

func TestABanLastsItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRule(t, newLimiter(t, Config{}), logins)
		admitted(r, "k", 6)
		time.Sleep(90 * time.Minute)
		if d := r.Allow(t.Context(), "k"); !d.Banned || d.RetryAfter != 30*time.Minute || admitted(r, "other", 1) != 1 {
			t.Errorf("got %+v", d)
		}
		time.Sleep(30 * time.Minute)
		if got := admitted(r, "k", 5); got != 5 {
			t.Errorf("%d admitted after the ban, want 5", got)
		}
	})
}

func TestAFailureCountsWhileARuleWithoutABanUsesTheBucket(t *testing.T) {
	l := newLimiter(t, Config{})
	banning, plain := newRule(t, l, logins), newRule(t, l, Limit{Name: logins.Name, Rate: logins.Rate})
	for range 5 {
		res := banning.Reserve(t.Context(), "k", 1)
		spend(plain, "k", 1, 0)
		res.Settle(t.Context(), 1)
	}
	if d := banning.Reserve(t.Context(), "k", 1); !d.Banned {
		t.Errorf("after five failures, got %+v", d.Decision)
	}
}

func TestOnlyRequestsThatCountEarnABan(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		f := newFleet(t, s.Addr(), 3, logins)
		for key, cost := range map[string]int{"right": 0, "wrong": 1} {
			var open []Reservation
			for i := range 5 {
				open = append(open, f[i%2].Reserve(t.Context(), key, 1))
			}
			for _, r := range f {
				if d := r.Reserve(t.Context(), key, 1); d.Allowed || d.Banned {
					t.Errorf("while five %s passwords are being checked, got %+v", key, d.Decision)
				}
			}
			for i := range open {
				open[i].Settle(t.Context(), cost)
			}
		}
		f.awaitBan(t, "wrong", true)
		redistest.Eventually(t, "the right password to pass", func() bool { return spend(f[2], "right", 1, 0) })

		for i := range 5 {
			spend(f[i%2], "in turn", 1, 1)
		}
		if d := f[2].Reserve(t.Context(), "in turn", 1); !d.Banned {
			t.Errorf("after five failures elsewhere, got %+v", d.Decision)
		}
		if err := f[0].Reset(t.Context(), "wrong"); err != nil {
			t.Fatal(err)
		}
		f.awaitBan(t, "wrong", false)
		for _, r := range f {
			redistest.Eventually(t, "the reset to arrive", func() bool { return spend(r, "wrong", 1, 1) })
		}
		redistest.CheckKeys(t, redistest.Client(t, s.Addr()), "snowshed")
	})
}

func TestBansOutlastRedis(t *testing.T) {
	t.Parallel()
	s := redistest.Real(t)
	f := newFleet(t, s.Addr(), 2, logins)
	admitted(f[0], "before", 6)
	f.awaitBan(t, "before", true)

	s.Kill()
	f.awaitHealth(t, false)
	if admitted(f[0], "during", 4); f[0].banLeft("during") > 0 {
		t.Error("a client that stayed under the whole limit was banned for its share")
	}
	admitted(f[0], "during", 2)
	s.Restart()

	late := fleet{newInstance(t, s.Addr(), redislink.Config{Timeout: 2 * time.Second}, logins)}
	f = append(f, late...)
	f.awaitBan(t, "before", true)
	f.awaitBan(t, "during", true)
}
