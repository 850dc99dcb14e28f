package journal

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyASignOfHealthCountsAgainstAWrite(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, c := range []struct {
		name    string
		traffic func(*evidence)
		result  Result
		only    bool
		within  time.Duration // 0 if it must not be set aside
	}{
		{name: "no other traffic", only: true},
		{name: "all writes fail", traffic: func(e *evidence) { e.record(false) }},
		{name: "half of the writes fail", traffic: func(e *evidence) { e.record(random.IntN(2) == 0) }},
		{name: "reads succeed, and other keys wait too", result: Result{OthersSucceed: true}},
		{name: "reads succeed, and it times out", result: Result{OthersSucceed: true, Unavailable: true}, only: true},
		{name: "reads succeed, and no other key waits", result: Result{OthersSucceed: true}, only: true, within: time.Minute},
		{name: "other writes succeed", traffic: func(e *evidence) { e.record(true) }, result: Result{Unexplained: true}, within: 10 * time.Second},
		{name: "other writes succeed, and its part of the backend is unavailable", traffic: func(e *evidence) { e.record(true) }, result: Result{Unavailable: true}},
	} {
		synctest.Test(t, func(t *testing.T) {
			var e evidence
			var f failures
			began := time.Now()
			for f.blame < blameLimit && time.Since(began) < 5*time.Minute {
				for range 32 {
					if time.Sleep(f.retryAfter() / 32); c.traffic != nil {
						c.traffic(&e)
					}
				}
				f = parseFailures(f.add(time.Now(), c.result, &e, c.only).String())
			}
			if blamed := f.blame >= blameLimit; blamed != (c.within > 0) || blamed && time.Since(began) > c.within {
				t.Errorf("%s: blame %d after %v", c.name, f.blame, time.Since(began))
			}
		})
	}
}
