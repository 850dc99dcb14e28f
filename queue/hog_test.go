package queue_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/queue"
)

// One client begins to send slow calls to three adaptive queues, beside 40 light clients.

// costs draws the time that a call takes on an idle backend.
type costs func(*rand.Rand) time.Duration

func about(d time.Duration) costs {
	return func(r *rand.Rand) time.Duration { return time.Duration(float64(d) * (0.5 + r.Float64())) }
}

func logNormal(median time.Duration, sigma float64) costs {
	return func(r *rand.Rand) time.Duration {
		return time.Duration(float64(median) * math.Exp(sigma*r.NormFloat64()))
	}
}

type hogCase struct {
	cores               float64       // 0 is a backend with unlimited room
	joins, timeout      time.Duration // the hog begins after joins
	hogRate, lightRate  float64
	hogCost, lightCost  costs
	from                time.Duration // requests count from this long after the hog begins
	wantLight, wantHogs float64       // the least part that is served, in the mean of the runs
}

// work shares the cores among the running calls, and wastes more the more there are.
func (c hogCase) work(running *atomic.Int64, left time.Duration) {
	running.Add(1)
	defer running.Add(-1)
	if c.cores == 0 {
		time.Sleep(left)
		return
	}
	for ; left > 0; time.Sleep(10 * ms) {
		load := max(float64(running.Load())/c.cores, 1)
		left -= time.Duration(float64(10*ms) / load / (0.9 + 0.1*load))
	}
}

// play returns the part of the light clients' requests, and of the hog's, that was served.
func (c hogCase) play(t *testing.T, seed uint64) (light, hogs float64) {
	cfg, start := queue.Config{Adaptive: true, Size: 256}, time.Now()
	fleet := []*queue.Queue{newQueue(t, cfg), newQueue(t, cfg), newQueue(t, cfg)}
	var all sync.WaitGroup
	var running atomic.Int64
	call := func(q *queue.Queue, r queue.Request, cost time.Duration) bool {
		slot, err := q.Enter(context.Background(), r)
		if err != nil {
			return false
		}
		ctx, done := context.WithTimeout(context.Background(), c.timeout)
		all.Go(func() { c.work(&running, cost); done() })
		if <-ctx.Done(); ctx.Err() == context.DeadlineExceeded {
			slot.Finish(queue.Result{Outcome: queue.TimedOut})
			return false
		}
		slot.Finish(completed)
		return true
	}
	var sent, served [2]atomic.Int64
	offer := func(kind, clients int, rate float64, cost costs) {
		for random := rand.New(rand.NewPCG(seed, uint64(kind))); time.Since(start) < c.joins+8*time.Second; {
			time.Sleep(time.Duration(random.ExpFloat64() / rate * 1e9))
			q, took, counts := fleet[random.IntN(len(fleet))], cost(random), time.Since(start) >= c.joins+c.from
			r := queue.Request{Caller: fmt.Sprint(kind, "/", random.IntN(clients)), Route: fmt.Sprint(kind)}
			all.Go(func() {
				if ok := call(q, r, took); counts {
					if sent[kind].Add(1); ok {
						served[kind].Add(1)
					}
				}
			})
		}
	}
	all.Go(func() { offer(0, 40, c.lightRate, c.lightCost) })
	time.Sleep(c.joins)
	offer(1, 1, c.hogRate, c.hogCost)
	all.Wait()
	part := func(kind int) float64 { return float64(served[kind].Load()) / float64(sent[kind].Load()) }
	return part(0), part(1)
}

func TestOneClientWithSlowCalls(t *testing.T) {
	const s = time.Second
	overload := func(joins time.Duration, rate, want float64) hogCase {
		return hogCase{8, joins, 2 * s, rate, 60, about(400 * ms), about(40 * ms), 2 * s, want, 0}
	}
	room := func(joins time.Duration, hog, light costs) hogCase {
		return hogCase{0, joins, 30 * s, 60, 100, hog, light, 0, 0.999, 0.99}
	}
	runs, first := 2, 5000
	if os.Getenv("SNOWSHED_LONG") == "1" {
		runs = 20
	}
	for name, c := range map[string]hogCase{
		"overloads a cold start":        overload(0, 60, 0.95),
		"overloads later":               overload(3*s, 60, 0.99),
		"overloads slightly":            overload(3*s, 30, 0.99),
		"overloads heavily":             overload(3*s, 120, 0.85),
		"floods a cold start":           {8, 0, 2 * s, 400, 60, about(40 * ms), about(40 * ms), 2 * s, 0.99, 0},
		"has room at a cold start":      room(0, about(2*s), logNormal(50*ms, 0.5)),
		"has room for long polls":       room(3*s, about(7*s), logNormal(50*ms, 1.2)),
		"has room beside steady others": room(3*s, logNormal(s, 1), logNormal(50*ms, 0.5)),
	} {
		t.Run(name, func(t *testing.T) {
			var light, hogs float64
			for i := range runs {
				synctest.Test(t, func(t *testing.T) {
					l, h := c.play(t, uint64(first+i))
					light, hogs = light+l/float64(runs), hogs+h/float64(runs)
				})
			}
			t.Logf("served %.3f of the others' requests, and %.3f of its own", light, hogs)
			if light < c.wantLight || hogs < c.wantHogs {
				t.Errorf("want %v and %v", c.wantLight, c.wantHogs)
			}
		})
	}
}

// A flood that keeps a fixed number of calls under way is no surge for long, and
// at a cold start only its very first calls have seen the backend idle.
func TestASteadyFloodFromTheFirstMomentIsHeldBack(t *testing.T) {
	for _, c := range []struct {
		flood int
		cost  time.Duration
	}{{30, 200 * ms}, {60, 200 * ms}, {40, 500 * ms}} {
		synctest.Test(t, func(t *testing.T) {
			call, start := newPool().behind(newQueue(t, queue.Config{Adaptive: true, Size: 256}), completed), time.Now()
			var all sync.WaitGroup
			for range c.flood {
				all.Go(func() {
					for ; time.Since(start) < 10*time.Second; time.Sleep(ms) {
						call(queue.Request{Caller: "flood"}, c.cost)
					}
				})
			}
			for at := 500 * ms; at < 10*time.Second; at += 500 * ms {
				time.Sleep(500 * ms)
				all.Go(func() {
					if took, ok := call(queue.Request{Caller: "other"}, c.cost); at > 7*time.Second && (!ok || took > 3*c.cost) {
						t.Errorf("%+v: at %v another caller was refused, or took %v", c, at, took)
					}
				})
			}
			all.Wait()
		})
	}
}
