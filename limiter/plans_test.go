package limiter

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

// onPlans returns one fleet on two plans.
func onPlans(t *testing.T, addr string, size int, rate, proRate Rate) (free, pro fleet) {
	free = newFleet(t, addr, size, Limit{Name: "api", Series: "free", Rate: rate})
	for _, r := range free {
		pro = append(pro, newRule(t, r.limiter, Limit{Name: "api", Series: "pro", Rate: proRate}))
		redistest.Eventually(t, "broadcasts", func() bool { return r.limiter.link.Status().Hearing })
	}
	return free, pro
}

// awaitNotices returns once every instance has heard all that was announced so far.
func (f fleet) awaitNotices(t *testing.T) {
	for i, r := range f {
		marker := "marker" + strconv.Itoa(i)
		heard := &r.limiter.notices[r.limiter.noticesOf(marker)]
		before := heard.Load()
		r.limiter.announce(t.Context(), planNotice+marker)
		for deadline := time.Now().Add(5 * time.Second); heard.Load() == before; time.Sleep(ms / 10) {
			if time.Now().After(deadline) {
				t.Fatal("a notice was lost")
			}
		}
	}
}

func TestAChangeOfPlanKeepsWhatWasSpentOnEveryInstance(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		free, pro := onPlans(t, s.Addr(), 3, Rate{5, day}, Rate{20, day})
		for seed := range uint64(3) {
			random, key, spent := rand.New(rand.NewPCG(seed, 1)), strconv.FormatUint(seed, 10), 0
			for step := range 12 {
				r := []fleet{free, pro}[random.IntN(2)][random.IntN(3)]
				asks := 1 + random.IntN(step+1)
				want := max(0, min(asks, r.limit.Burst-spent))
				if got := admitted(r, key, asks); got != want {
					t.Fatalf("seed %d, step %d: with %d spent, %d of %d were admitted at %s", seed, step, spent, got, asks, r.limit.Rate)
				}
				spent += want
				free.awaitNotices(t)
			}
		}
		redistest.CheckKeys(t, redistest.Client(t, s.Addr()), "snowshed")
	})
}

func TestAQuotaFollowsAClientToAPlanWithAnotherPeriod(t *testing.T) {
	free := newFleet(t, redistest.Mini(t).Addr(), 2, Limit{Name: "api", Series: "free", Quota: Quota{5, Day}})
	pro := free.with(t, Limit{Name: "api", Series: "pro", Quota: Quota{20, Month}})
	admitted(free[0], "k", 3)
	if up, down := admitted(pro[1], "k", 30), admitted(free[0], "k", 9); up != 17 || down != 0 {
		t.Errorf("admitted %d after an upgrade and %d after a downgrade, want 17 and 0", up, down)
	}
}

func TestASmallerPlanIsEmptiedOnlyOnce(t *testing.T) {
	t.Parallel()
	free, pro := onPlans(t, redistest.Real(t).Addr(), 2, Rate{1, time.Second}, Rate{20, day})
	admitted(pro[0], "k", 20)
	if got := admitted(free[1], "k", 1); got != 0 {
		t.Error("the change of plan gave a token")
	}
	time.Sleep(time.Second)
	if got := admitted(free[0], "k", 1); got != 1 {
		t.Error("the token that had refilled was taken away")
	}
}

func TestAChangeOfPlanInAnOutageGivesNothing(t *testing.T) {
	s := redistest.Mini(t)
	free, pro := onPlans(t, s.Addr(), 2, Rate{4, day}, Rate{20, day})
	admitted(pro[0], "down", 20)
	admitted(free[0], "up", 4)
	s.Kill()
	free.awaitHealth(t, false)
	if down, up := admitted(free[0], "down", 9), admitted(pro[0], "up", 20); down != 0 || up != 8 {
		t.Errorf("admitted %d after a downgrade and %d after an upgrade, want 0 and half of 16", down, up)
	}
}
