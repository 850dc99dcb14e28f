package queue_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/queue"
)

// These tests take the tuner through the whole Queue. Its scenarios are in internal/tuner.

// pool is a backend that runs 8 calls at once, and makes the others wait.
type pool chan struct{}

func newPool() pool { return make(pool, 8) }

func (p pool) run(cost time.Duration) {
	p <- struct{}{}
	time.Sleep(cost)
	<-p
}

func (p pool) behind(q *queue.Queue, result queue.Result) func(queue.Request, time.Duration) (time.Duration, bool) {
	return func(r queue.Request, cost time.Duration) (time.Duration, bool) {
		start := time.Now()
		slot, ok := q.TryEnter(r)
		if !ok {
			var err error
			if slot, err = q.Enter(context.Background(), r); err != nil {
				return 0, false
			}
		}
		p.run(cost)
		slot.Finish(result)
		return time.Since(start), true
	}
}

var completed = queue.Result{Outcome: queue.Completed}

func TestAdaptiveQueuesShareABackendAndHoldBackAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, cfg := newPool(), queue.Config{Adaptive: true, Size: 64}
		fleet := []*queue.Queue{newQueue(t, cfg), newQueue(t, cfg)}
		flood, light := group{callers: 1, perSecond: 400, cost: 40 * ms}, group{callers: 40, perSecond: 40, cost: 40 * ms}
		var n atomic.Int64
		compete(func(r queue.Request, cost time.Duration) (time.Duration, bool) {
			return db.behind(fleet[n.Add(1)%2], completed)(r, cost)
		}, &flood, &light)
		busy := flood.slots() + light.slots()
		t.Logf("%.1f of 8 busy; %.3f of the light served, in a median %v", busy, light.served(), median(light.waits))
		if busy < 7 || light.served() < 0.99 || median(light.waits) > 100*ms {
			t.Error("want 7, 0.99 and 100ms")
		}
	})
}

func TestTheLimitLastsAsLongAsTheOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, q := newPool(), newQueue(t, queue.Config{Adaptive: true, Size: 64})
		load := func() { compete(db.behind(q, completed), &group{callers: 100, perSecond: 200, cost: 80 * ms}) }
		want := func(when string, low, high int) {
			t.Helper()
			if limit := q.Stats().Limit; limit < low || limit > high {
				t.Errorf("%s the limit is %d, want %d to %d", when, limit, low, high)
			}
		}
		want("at first", 0, 0)
		load()
		want("under overload", 8, 16)
		_ = q.Resize(queue.Config{Adaptive: true, Slots: 100, Size: 64})
		want("after Resize", 8, 16)
		_ = q.Resize(queue.Config{Adaptive: true, Slots: 3, Size: 64})
		want("under a ceiling", 3, 3)
		_ = q.Resize(queue.Config{Adaptive: true, Size: 64})
		q.Cap(5)
		load()
		want("under a cap", 5, 5)
		q.Cap(0)
		load()
		want("after the cap", 8, 16)
		time.Sleep(10 * time.Second)
		want("after the overload", 0, 0)
	})
}

func TestALowCapThatMovesKeepsTheTunerOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, q := make(pool, 1), newQueue(t, queue.Config{Adaptive: true, Size: 64})
		compete(db.behind(q, completed), &group{callers: 10, perSecond: 10, cost: 20 * ms})
		var load sync.WaitGroup
		defer load.Wait()
		load.Go(func() { compete(db.behind(q, completed), &group{callers: 100, perSecond: 100, cost: 160 * ms}) })
		for n := range 16 {
			limit := 6 + n%2
			q.Cap(limit)
			time.Sleep(500 * ms)
			if got := q.Stats().Limit; got != limit {
				t.Fatalf("the limit is %d under a cap of %d", got, limit)
			}
		}
	})
}

func TestAHealthyBackendIsNotRefused(t *testing.T) {
	for name, cfg := range map[string]queue.Config{
		"a queue": {Size: 256}, "a small queue": {Size: 4}, "a short wait": {Size: 256, Wait: 20 * ms},
		"a ceiling": {Size: 256, Slots: 400}, "no queue": {},
	} {
		synctest.Test(t, func(t *testing.T) {
			cfg.Adaptive = true
			quick, polls := group{callers: 50, perSecond: 50, cost: 20 * ms}, group{callers: 50, perSecond: 20, cost: 7 * time.Second}
			enter := through(newQueue(t, cfg))
			compete(func(r queue.Request, cost time.Duration) (time.Duration, bool) {
				r.Route = "/*"
				return enter(r, cost)
			}, &quick, &polls)
			if quick.served() < 1 || polls.served() < 1 {
				t.Errorf("with %s, %.3f of the quick calls and %.3f of the polls were served", name, quick.served(), polls.served())
			}
		})
	}
}

func TestTheStartDelaysCallsAndRefusesNone(t *testing.T) {
	for _, c := range []struct{ deadline, wantWait time.Duration }{{time.Hour, 420 * ms}, {300 * ms, 0}} {
		synctest.Test(t, func(t *testing.T) {
			q, start := newQueue(t, queue.Config{Adaptive: true, Size: 64}), time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
			defer cancel()
			var calls sync.WaitGroup
			for range 200 {
				calls.Go(func() {
					if _, err := q.Acquire(ctx, queue.Low); err != nil || time.Since(start) > c.wantWait {
						t.Errorf("with a deadline of %v: %v after %v", c.deadline, err, time.Since(start))
					}
				})
			}
			calls.Wait()
		})
	}
}

func TestTimeAwayFromTheBackendIsNotOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := newQueue(t, queue.Config{Adaptive: true, Size: 64}), time.Now()
		g := group{callers: 100, perSecond: 100, cost: 20 * ms}
		compete(func(r queue.Request, cost time.Duration) (time.Duration, bool) {
			slot, err := q.Enter(context.Background(), r)
			away := time.Since(start) / 100
			time.Sleep(cost + away)
			slot.Pause()
			time.Sleep(10 * away)
			_ = slot.Resume(context.Background())
			slot.Finish(queue.Result{Outcome: queue.Completed, Away: away})
			return 0, err == nil
		}, &g)
		if limit := q.Stats().Limit; g.served() < 1 || limit != 0 {
			t.Errorf("%.3f served, and the limit is %d; want all, and no limit", g.served(), limit)
		}
	})
}

func TestObserveEstimatesTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, q := newPool(), newQueue(t, queue.Config{Adaptive: true})
		clients := func(n int) (unfit int64) {
			var refusals, running atomic.Int64
			for i := range n {
				running.Add(1)
				go func() {
					defer running.Add(-1)
					for start := time.Now(); time.Since(start) < 10*time.Second; {
						slot, fits := q.Observe(queue.Request{})
						if !fits {
							refusals.Add(1)
						}
						db.run(time.Duration(30+i%4*10) * ms)
						slot.Finish(completed)
					}
				}()
			}
			time.Sleep(9 * time.Second)
			if limit := q.Stats().Limit; n > 8 && (limit < 7 || limit > 16) {
				t.Errorf("with %d clients the limit is %d, want 7 to 16", n, limit)
			}
			for running.Load() > 0 {
				time.Sleep(ms)
			}
			return refusals.Load()
		}
		if n := clients(4); n > 0 {
			t.Errorf("%d calls would not fit in a backend that has room", n)
		}
		if n := clients(40); n < 1000 {
			t.Errorf("only %d calls would not fit in an overload", n)
		}
	})
}

func TestStallStopsNewCallsButNotForGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config{Adaptive: true})
		compete(through(q), &group{callers: 100, perSecond: 100, cost: 20 * ms})
		for range 100 { // calls that never end
			q.TryEnter(queue.Request{Route: "20ms"})
			time.Sleep(50 * ms)
		}
		if active := q.Stats().Active; active > 40 {
			t.Errorf("%d calls were let into a stalled backend, want the 30 that show it and a few on trial", active)
		}
		g := group{callers: 100, perSecond: 100, cost: 20 * ms}
		if compete(through(q), &g); g.served() < 0.99 {
			t.Errorf("%.3f served beside the calls that never end", g.served())
		}
	})
}

func TestAHeavyCallerOfHigherPriorityStillGoesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		urgent := group{callers: 1, perSecond: 80, cost: 40 * ms, priority: queue.Critical}
		crowd := group{callers: 200, perSecond: 400, cost: 40 * ms, priority: queue.Low}
		compete(newPool().behind(newQueue(t, queue.Config{Adaptive: true, Size: 64}), completed), &urgent, &crowd)
		if urgent.served() < 1 {
			t.Errorf("%.3f of its calls were served, want all", urgent.served())
		}
	})
}
