package queue_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/queue"
)

// The backend in these tests can do 200 calls a second.
const (
	slots    = 4
	callTime = 20 * ms
	capacity = 200
)

type traffic struct {
	q       *queue.Queue
	random  *rand.Rand
	callers sync.WaitGroup

	mu              sync.Mutex
	served, refused []time.Duration // how long each waited
}

func newTraffic(q *queue.Queue) *traffic {
	return &traffic{q: q, random: rand.New(rand.NewPCG(1, 2))}
}

func (tr *traffic) call(priority queue.Priority) {
	start := time.Now()
	slot, err := tr.q.Acquire(context.Background(), priority)
	defer slot.Release()
	waits := &tr.served
	if err != nil {
		waits = &tr.refused
	}
	tr.mu.Lock()
	*waits = append(*waits, time.Since(start))
	tr.mu.Unlock()
	if err == nil {
		time.Sleep(callTime)
	}
}

// send makes calls at random moments, perSecond on average.
func (tr *traffic) send(priority queue.Priority, perSecond float64, d time.Duration) {
	for start := time.Now(); time.Since(start) < d; {
		tr.callers.Go(func() { tr.call(priority) })
		time.Sleep(time.Duration(tr.random.ExpFloat64() / perSecond * float64(time.Second)))
	}
}

func median(waits []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(waits))[len(waits)/2]
}

func TestOverloadKeepsGoodputHighAndWaitsShort(t *testing.T) {
	for _, load := range []float64{1.2, 2, 5, 20} {
		synctest.Test(t, func(t *testing.T) {
			tr := newTraffic(newQueue(t, queue.Config{Slots: slots, Size: 256}))
			tr.send(queue.Normal, load*capacity, 5*time.Second)
			tr.callers.Wait()
			t.Logf("%v× load: %d served after a median %v, %d refused after %v",
				load, len(tr.served), median(tr.served), len(tr.refused), median(tr.refused))
			if len(tr.served) < 5*capacity*97/100 || median(tr.served) > callTime {
				t.Error("want 97% of capacity served, after a median wait of one call at most")
			}
			if load >= 5 && median(tr.refused) > 150*ms {
				t.Error("want the hopeless shed long before Wait")
			}
		})
	}
}

func TestCriticalCallsPassThroughAnOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config{Slots: slots, Size: 20})
		browse, checkout := newTraffic(q), newTraffic(q)
		browse.callers.Go(func() { browse.send(queue.Low, 5*capacity, 3*time.Second) })
		checkout.send(queue.Critical, capacity/5, 3*time.Second)
		browse.callers.Wait()
		checkout.callers.Wait()
		if len(checkout.refused) > 0 || median(checkout.served) > callTime {
			t.Errorf("%d critical calls refused, median wait %v", len(checkout.refused), median(checkout.served))
		}
	})
}

func TestBurstThatFitsInWaitIsServed(t *testing.T) {
	for name, burst := range map[string]struct {
		calls      int
		over, wait time.Duration
		background float64
	}{
		"at once":               {calls: 100, wait: 500 * ms},
		"spread out":            {calls: 90, over: 90 * ms, wait: 500 * ms},
		"amid other traffic":    {calls: 80, wait: 500 * ms, background: capacity / 4},
		"long, with long waits": {calls: 900, over: time.Second, wait: 5 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			tr := newTraffic(newQueue(t, queue.Config{Slots: slots, Size: 1000, Wait: burst.wait}))
			for range burst.calls {
				tr.callers.Go(func() { tr.call(queue.Normal) })
				time.Sleep(burst.over / time.Duration(burst.calls))
			}
			if burst.background > 0 {
				tr.send(queue.Normal, burst.background, time.Second)
			}
			tr.callers.Wait()
			if len(tr.refused) > 0 {
				t.Errorf("%s: %d calls were refused", name, len(tr.refused))
			}
		})
	}
}

// Every duration is a whole number of 10 ms, so that grants, hang-ups and
// timeouts often fall on the same instant.
func TestNoSlotIsLostOrGrantedTwice(t *testing.T) {
	for seed := uint64(0); seed < 100 && !t.Failed(); seed++ {
		synctest.Test(t, func(t *testing.T) {
			t.Cleanup(func() {
				if t.Failed() {
					t.Log("seed", seed)
				}
			})
			random := rand.New(rand.NewPCG(seed, 0))
			upTo := func(n int) time.Duration { return time.Duration(random.IntN(n/10+1)) * 10 * ms }
			cfg := queue.Config{Slots: 1 + random.IntN(4), Size: random.IntN(30), Wait: 10*ms + upTo(300)}
			q := newQueue(t, cfg)
			var holders atomic.Int64
			var callers sync.WaitGroup
			for range 200 {
				arrival, patience, work := upTo(1000), upTo(400), upTo(50)
				priority, slots := queue.Low+queue.Priority(random.IntN(4)), 1+random.IntN(cfg.Slots)
				callers.Go(func() {
					time.Sleep(arrival)
					_ = q.Resize(queue.Config{Slots: slots, Size: cfg.Size, Wait: cfg.Wait})
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					defer cancel()
					start := time.Now()
					slot, err := q.Acquire(ctx, priority)
					defer slot.Release()
					if waited := time.Since(start); waited > min(cfg.Wait, patience) {
						t.Errorf("waited %v with %+v and a deadline of %v", waited, cfg, patience)
					}
					if stats := q.Stats(); stats.Waiting > cfg.Size || stats.Waiting > 0 && stats.Active == 0 {
						t.Errorf("%+v with %+v", stats, cfg)
					}
					if err != nil {
						return
					}
					if n := holders.Add(1); n > int64(cfg.Slots) {
						t.Errorf("%d holders of %d slots", n, cfg.Slots)
					}
					time.Sleep(work)
					holders.Add(-1)
					slot.Release()
				})
			}
			callers.Wait()
			if stats := q.Stats(); stats != (queue.Stats{}) {
				t.Errorf("%+v after everyone has left", stats)
			}
		})
	}
}
