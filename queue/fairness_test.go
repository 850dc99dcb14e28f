package queue_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/queue"
)

// group is some callers who send alike.
type group struct {
	callers   int
	perSecond float64 // of all together
	cost      time.Duration
	priority  queue.Priority

	sent, ended int             // within the measured time
	waits       []time.Duration // of those who were served
}

func (g *group) served() float64 { return float64(len(g.waits)) / float64(g.sent) }

// slots is how many the group held on average.
func (g *group) slots() float64 { return float64(g.ended) * g.cost.Seconds() / measured.Seconds() }

func (g *group) p95() time.Duration {
	return slices.Sorted(slices.Values(g.waits))[len(g.waits)*95/100]
}

const warmUp, measured = 2 * time.Second, 6 * time.Second

// compete sends the groups' calls to run, which returns how long one waited and whether it was served.
func compete(run func(queue.Request, time.Duration) (time.Duration, bool), groups ...*group) {
	var all sync.WaitGroup
	var mu sync.Mutex
	start := time.Now()
	for i, g := range groups {
		all.Go(func() {
			for random := rand.New(rand.NewPCG(uint64(i), 0)); time.Since(start) < warmUp+measured; {
				r := queue.Request{Priority: g.priority, Caller: fmt.Sprint(i, "/", random.IntN(g.callers)), Route: g.cost.String()}
				cost, counts := time.Duration(float64(g.cost)*(0.5+random.Float64())), time.Since(start) >= warmUp
				all.Go(func() {
					waited, ok := run(r, cost)
					mu.Lock()
					defer mu.Unlock()
					if since := time.Since(start); ok && since >= warmUp && since < warmUp+measured {
						g.ended++
					}
					if counts {
						g.sent++
					}
					if counts && ok {
						g.waits = append(g.waits, waited)
					}
				})
				time.Sleep(time.Duration(random.ExpFloat64() / g.perSecond * 1e9))
			}
		})
	}
	all.Wait()
}

func through(q *queue.Queue) func(queue.Request, time.Duration) (time.Duration, bool) {
	return func(r queue.Request, cost time.Duration) (time.Duration, bool) {
		start := time.Now()
		slot, err := q.Enter(context.Background(), r)
		waited := time.Since(start)
		if err == nil {
			time.Sleep(cost)
			slot.Finish(queue.Result{Outcome: queue.Completed})
		}
		return waited, err == nil
	}
}

func TestHeavyCallersGetWhatTheOthersLeave(t *testing.T) {
	flood := group{callers: 1, perSecond: 360, cost: 40 * ms}
	slow := group{callers: 1, perSecond: 60, cost: 400 * ms}
	for name, c := range map[string]struct {
		slots, size int
		heavy       group
		lightRate   float64
		left        float64 // the part of the other slots that the heavy must get
	}{
		"a flood":                     {4, 256, flood, 40, 0.6},
		"slow calls":                  {4, 256, slow, 40, 0.6},
		"a flood and a short line":    {4, 4, flood, 20, 0.6},
		"five floods":                 {4, 256, group{callers: 5, perSecond: 400, cost: 40 * ms}, 40, 0.6},
		"a flood of a high priority":  {4, 256, group{callers: 1, perSecond: 360, cost: 40 * ms, priority: queue.High}, 5, 0.7},
		"one slot":                    {1, 256, flood, 5, 0.9},
		"a flood and no line":         {10, 0, flood, 25, 0.4},
		"slow calls and no line":      {16, 0, slow, 50, 0.55},
		"an office and few others":    {16, 256, group{callers: 1, perSecond: 600, cost: 40 * ms}, 3, 0.9},
		"an office, and no line":      {16, 0, group{callers: 1, perSecond: 900, cost: 40 * ms}, 3, 0.8},
		"many equals, and a few more": {8, 256, group{callers: 50, perSecond: 400, cost: 40 * ms}, 10, 0.95},
	} {
		synctest.Test(t, func(t *testing.T) {
			light := group{callers: 40, perSecond: c.lightRate, cost: 40 * ms}
			compete(through(newQueue(t, queue.Config{Slots: c.slots, Size: c.size})), &c.heavy, &light)
			left := c.heavy.slots() / (float64(c.slots) - light.slots())
			t.Logf("%s: %.3f of the light served, p95 wait %v; the heavy get %.2f of the rest", name, light.served(), light.p95(), left)
			if light.served() < 0.99 || light.p95() > 150*ms || left < c.left {
				t.Errorf("%s: want 0.99, 150ms and %v", name, c.left)
			}
		})
	}
}

func TestEqualCallersKeepTheSlotsBusyAndWaitsShort(t *testing.T) {
	for _, callers := range []int{1, 2, 10, 100, 5000} {
		synctest.Test(t, func(t *testing.T) {
			g := group{callers: callers, perSecond: 2 * capacity, cost: callTime}
			compete(through(newQueue(t, queue.Config{Slots: slots, Size: 256})), &g)
			t.Logf("%d callers: %.2f slots busy, median wait %v", callers, g.slots(), median(g.waits))
			if g.slots() < 0.95*slots || median(g.waits) > callTime {
				t.Errorf("%d callers: want 95%% of the slots busy, and a median wait of one call at most", callers)
			}
		})
	}
}

func TestTwoHeavyCallersGetEqualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quick, slow := group{callers: 1, perSecond: 300, cost: 20 * ms}, group{callers: 1, perSecond: 60, cost: 200 * ms}
		compete(through(newQueue(t, queue.Config{Slots: 8, Size: 32})), &quick, &slow)
		if q, s := quick.slots(), slow.slots(); min(q, s) < 2.5 || q+s < 7.5 {
			t.Errorf("they hold %.1f and %.1f of 8 slots", q, s)
		}
	})
}

func takeAll(q *queue.Queue, caller string) (taken []*queue.Slot) {
	for {
		slot, ok := q.TryEnter(queue.Request{Caller: caller})
		if !ok {
			return taken
		}
		taken = append(taken, &slot)
	}
}

func releaseAll(taken []*queue.Slot) int {
	for _, slot := range taken {
		slot.Release()
	}
	return len(taken)
}

func TestOnlyACallerWhoIsAloneHoldsEverySlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config{Slots: 4})
		want := func(when string, n int) {
			t.Helper()
			if got := releaseAll(takeAll(q, "a")); got != n {
				t.Errorf("%s it got %d slots, want %d", when, got, n)
			}
		}
		want("alone", 4)
		releaseAll(takeAll(q, ""))
		want("beside calls that have no caller", 4)

		taken := takeAll(q, "a")
		if _, ok := q.TryEnter(queue.Request{Caller: "b"}); ok {
			t.Error("it got a slot with every slot held")
		}
		releaseAll(taken)
		want("after another was turned away", 3)
		time.Sleep(5 * time.Second)
		want("alone again", 4)
	})
}

func TestHeldBackWaiterIsServedOnceItIsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config{Slots: 2, Size: 1, Wait: time.Minute})
		releaseAll(takeAll(q, "b"))
		takeAll(q, "a")
		start := time.Now()
		if _, err := q.Enter(t.Context(), queue.Request{Caller: "a"}); err != nil || time.Since(start).Round(time.Second) != 5*time.Second {
			t.Errorf("got %v after %v, want a slot after 5s", err, time.Since(start))
		}
	})
}

func TestHeldBackNamesTheHeavyAmongManyCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config{Slots: 2})
		long := strings.Repeat("x", 1000) + "\xff"
		for i := range 200 {
			taken := takeAll(q, long)
			time.Sleep(10 * ms)
			releaseAll(taken)
			for j := range 25 {
				releaseAll(takeAll(q, fmt.Sprint(i, "/", j)))
			}
		}
		got := q.HeldBack(10)
		if len(got) != 1 || got[0].Caller != long[:128] || got[0].Used < time.Second || got[0].Refused < 100 {
			t.Errorf("HeldBack = %+v, want the heavy caller, with a second of use and 100 refusals", got)
		}
		time.Sleep(time.Hour)
		if got := append(q.HeldBack(10), q.HeldBack(-1)...); len(got) > 0 {
			t.Errorf("an hour later, HeldBack = %+v", got)
		}
	})
}

// bucket is a token bucket for 100 calls a second.
type bucket struct {
	mu     sync.Mutex
	tokens float64
	at     time.Time
}

const burst = 20

func (b *bucket) add(n float64) (remaining int, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tokens, b.at = min(b.tokens+100*time.Since(b.at).Seconds(), burst), time.Now()
	if ok = b.tokens+n >= 0; ok {
		b.tokens += n
	}
	return int(b.tokens), ok
}

func TestRateIsSharedFairly(t *testing.T) {
	for _, line := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			var tokens bucket
			var share queue.Share
			q := newQueue(t, queue.Config{Slots: 1, Size: 32})
			heavy, light := group{callers: 1, perSecond: 400}, group{callers: 40, perSecond: 40}
			compete(func(r queue.Request, _ time.Duration) (time.Duration, bool) {
				if line {
					r.Cost = time.Second
					return through(q)(r, 10*ms)
				}
				remaining, ok := tokens.add(-1)
				if !ok {
					share.Refused(r.Caller)
				} else if ok = share.Keep(r.Caller, remaining, burst); !ok {
					tokens.add(1)
				}
				return 0, ok
			}, &heavy, &light)
			total := float64(heavy.ended+light.ended) / measured.Seconds()
			held := append(q.HeldBack(5), share.HeldBack(5)...)
			if light.served() < 0.99 || total < 97 || len(held) != 1 || held[0].Caller != "0/0" {
				t.Errorf("line %v: %.3f of the light served, %.0f calls a second, held back: %v", line, light.served(), total, held)
			}
		})
	}
}

func TestNewCallerAndRouteCostNoAllocation(t *testing.T) {
	q := newQueue(t, queue.Config{Adaptive: true})
	var share queue.Share
	var names []string
	for i := range 3000 {
		names = append(names, fmt.Sprint(i))
	}
	allocs := testing.AllocsPerRun(1, func() {
		for _, name := range names[:1500] {
			slot, _ := q.Enter(t.Context(), queue.Request{Caller: name, Route: name})
			slot.Finish(queue.Result{Outcome: queue.Completed})
			share.Keep(name, 10, 10)
		}
		names = names[1500:]
	})
	if allocs != 0 {
		t.Errorf("%v allocations, want none", allocs)
	}
}
