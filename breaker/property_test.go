package breaker_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/snowshed/snowshed/breaker"
)

func TestNoProbeIsLeakedAndChangesArriveInOrder(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			upTo := func(seconds int) time.Duration { return time.Duration(random.IntN(seconds+1)) * time.Second }
			heard := breaker.Closed // unguarded: the race detector checks "one at a time"
			cfg := breaker.Config{MinRequests: 1 + random.IntN(5), Probes: 1 + random.IntN(3), OnChange: func(from, to breaker.State) {
				if from != heard {
					t.Errorf("heard of a change from %v while %v", from, heard)
				}
				heard = to
			}}
			play(t, cfg, func(s scene) {
				var callers sync.WaitGroup
				for range 200 {
					arrival, work, outcome := upTo(60), upTo(7), breaker.Outcome(random.IntN(3))
					callers.Go(func() {
						time.Sleep(arrival)
						call, _ := s.Admit(breaker.Request{})
						time.Sleep(work)
						call.Done(outcome)
						call.Done(breaker.Failure)
					})
				}
				callers.Wait()

				// With nobody out, exactly the probes still needed are admitted, at once.
				if s.State() == breaker.Open {
					time.Sleep(s.RetryAfter(breaker.Request{}))
				}
				var probes []*breaker.Call
				for s.State() == breaker.HalfOpen && s.RetryAfter(breaker.Request{}) == 0 && len(probes) <= cfg.Probes {
					probes = append(probes, s.admit())
				}
				for _, probe := range probes {
					s.want(breaker.HalfOpen)
					probe.Done(breaker.Success)
				}
				s.want(breaker.Closed)
				if heard != breaker.Closed {
					s.t.Errorf("the last change heard was to %v", heard)
				}
			})
		})
	}
}
