package bench

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/platinummonkey/go-concurrency-limits/core"
	"github.com/platinummonkey/go-concurrency-limits/limit"
	"github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"

	"github.com/snowshed/snowshed/queue"
)

// These are tests, not benchmarks, because simulated time needs a testing.T.
var admission = flag.Bool("admission", false, "compare concurrency limiters, under overload and with room to spare")

const (
	instances    = 3
	queryTimeout = 2 * time.Second
	queueWait    = 500 * time.Millisecond
	phaseLength  = 15 * time.Second
	settleTime   = 5 * time.Second // the start of each phase, which is not measured
)

// admitter returns the function that ends the call, or nil if it is refused.
type admitter func() (done func(timedOut bool))

var limiters = []struct {
	name string
	new  func() admitter
}{
	{"Snowshed", func() admitter { return snowshedLimiter(256) }},
	{"Snowshed, no queue", func() admitter { return snowshedLimiter(0) }},
	{"Vegas", func() admitter { return netflixLimiter(limit.NewDefaultVegasLimit("", nil, nil)) }},
	{"Gradient2", func() admitter {
		// The defaults, but for a floor of 1 in place of 20, which alone would overload these databases.
		return netflixLimiter(must(limit.NewGradient2LimitWithRTTTolerance("", 20, 200, 1, func(int) int { return 4 }, 0.2, 600, 1.5, nil, nil)))
	}},
	{"failsafe-go", func() admitter {
		return failsafeLimiter(adaptivelimiter.NewBuilder[any]().WithQueueing(2, 3), queueWait)
	}},
	{"failsafe-go, no queue", func() admitter { return failsafeLimiter(adaptivelimiter.NewBuilder[any](), 0) }},
}

func snowshedLimiter(size int) admitter {
	q := must(queue.New(queue.Config{Adaptive: true, Size: size, Wait: queueWait}))
	return func() func(bool) {
		slot, err := q.Enter(context.Background(), queue.Request{})
		if err != nil {
			return nil
		}
		return func(timedOut bool) {
			if timedOut {
				slot.Finish(queue.Result{Outcome: queue.TimedOut})
			} else {
				slot.Finish(queue.Result{Outcome: queue.Completed})
			}
		}
	}
}

func netflixLimiter(algorithm core.Limit) admitter {
	const second = int64(time.Second) // with the other figures, the library's default window
	l := must(limiter.NewDefaultLimiter(algorithm, second, second, 1e5, 100,
		strategy.NewPreciseStrategy(algorithm.EstimatedLimit()), limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance))
	return func() func(bool) {
		listener, ok := l.Acquire(context.Background())
		if !ok {
			return nil
		}
		return func(timedOut bool) {
			if timedOut {
				listener.OnDropped()
			} else {
				listener.OnSuccess()
			}
		}
	}
}

func failsafeLimiter(builder adaptivelimiter.Builder[any], wait time.Duration) admitter {
	l := builder.Build()
	return func() func(bool) {
		permit, ok := l.TryAcquirePermit()
		if !ok && wait > 0 {
			var err error
			permit, err = l.AcquirePermitWithMaxWait(context.Background(), wait)
			ok = err == nil
		}
		if !ok {
			return nil
		}
		// Timeouts are recorded too: dropping them would hide the overload from it.
		return func(bool) { permit.Record() }
	}
}

// healthyCase is work for a backend that has room for all of it. Its three phases
// follow one another as those of an overload do, so it begins with a cold start.
type healthyCase struct {
	phases []phase
	work   func(phase int) time.Duration
}

const healthyRate = 150

func sometimes(percent int, rare, usual time.Duration) time.Duration {
	if rand.IntN(100) < percent {
		usual = rare
	}
	return usual*3/4 + rand.N(usual/2)
}

func healthyPhases(names ...string) (phases []phase) {
	for _, name := range names {
		phases = append(phases, phase{name, 0})
	}
	return phases
}

var healthyCases = []healthyCase{
	{healthyPhases("5 ms, 20% 1 s", "5 ms, 10% 400 ms", "5 ms, 60% 400 ms"), func(phase int) time.Duration {
		return sometimes([]int{20, 10, 60}[phase], time.Duration([]int{1000, 400, 400}[phase])*time.Millisecond, 5*time.Millisecond)
	}},
	{healthyPhases("50 ms", "all 500 ms", "20 ms, 20% 1.5 s"), func(phase int) time.Duration {
		return sometimes([]int{0, 0, 20}[phase], 1500*time.Millisecond, time.Duration([]int{50, 500, 20}[phase])*time.Millisecond)
	}},
}

// phase is a state of the database.
type phase struct {
	name     string
	capacity float64 // queries a second; 0 if there is room for all, and then the whole phase is measured
}

// score is what the requests of one phase got.
type score struct {
	goodput     float64 // answers in time, over the capacity, or over the requests if there is room
	median, p99 time.Duration
}

// overload sends requests at random moments to three instances of a limiter.
// query runs one in the given phase, and reports whether it succeeded in time.
func overload(newLimiter func() admitter, perSecond float64, phases []phase, seed uint64, query func(phase int) bool) []score {
	var fleet [instances]admitter
	for i := range fleet {
		fleet[i] = newLimiter()
	}
	var (
		requests sync.WaitGroup
		mu       sync.Mutex
		took     = make([][]time.Duration, len(phases))
		sent     = make([]float64, len(phases))
		random   = rand.New(rand.NewPCG(seed, 0))
		start    = time.Now()
	)
	for at := time.Duration(0); at < time.Duration(len(phases))*phaseLength; at += time.Duration(random.ExpFloat64() / perSecond * 1e9) {
		time.Sleep(at - time.Since(start))
		admit, phase := fleet[random.IntN(instances)], int(at/phaseLength)
		sent[phase]++
		requests.Go(func() {
			began := time.Now()
			done := admit()
			if done == nil {
				return
			}
			inTime := query(phase)
			done(!inTime)
			if inTime && (at%phaseLength >= settleTime || phases[phase].capacity == 0) {
				mu.Lock()
				defer mu.Unlock()
				took[phase] = append(took[phase], time.Since(began))
			}
		})
	}
	requests.Wait()

	scores := make([]score, len(phases))
	for i, times := range took {
		if slices.Sort(times); len(times) > 0 {
			goodput := float64(len(times)) / cmp.Or((phaseLength-settleTime).Seconds()*phases[i].capacity, sent[i])
			scores[i] = score{goodput, times[len(times)/2], times[len(times)*99/100]}
		}
	}
	return scores
}

// report prints the mean of each limiter's runs.
func report(t *testing.T, phases []phase, runs map[string][][]score) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	_, _ = fmt.Fprintf(table, "%s: goodput, median, p99", t.Name())
	for _, p := range phases {
		_, _ = fmt.Fprint(table, "\t", p.name)
	}
	for _, l := range limiters {
		_, _ = fmt.Fprint(table, "\n", l.name)
		for i := range phases {
			var sum score
			answered := 0
			for _, run := range runs[l.name] {
				sum = score{sum.goodput + run[i].goodput, sum.median + run[i].median, sum.p99 + run[i].p99}
				if run[i].goodput > 0 {
					answered++
				}
			}
			mean := func(d time.Duration) int64 { return d.Milliseconds() / int64(max(answered, 1)) }
			_, _ = fmt.Fprintf(table, "\t%.3f, %d ms, %d ms", sum.goodput/float64(len(runs[l.name])), mean(sum.median), mean(sum.p99))
		}
	}
	_, _ = fmt.Fprintln(table)
	_ = table.Flush()
}
