package admit

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/queue"
)

func TestACallThatShouldNotWaitDoesSoBrieflyIfItsTurnIsNear(t *testing.T) {
	for name, tc := range map[string]struct {
		req      Request
		callTime time.Duration
		admitted bool
		waited   time.Duration
	}{
		"a light caller":            {Request{FairKey: "light"}, 50 * ms, true, 50 * ms},
		"a higher priority":         {Request{FairKey: "heavy", Priority: queue.High}, 50 * ms, true, 50 * ms},
		"a light caller in a stall": {Request{FairKey: "light"}, 200 * ms, false, briefWait},
		"an equal":                  {Request{FairKey: "heavy"}, 50 * ms, false, 0},
		"a lower priority":          {Request{FairKey: "light", Priority: queue.Low}, 50 * ms, false, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRoute(t, Config{Slots: queue.Config{Slots: 1, Size: 8, Wait: time.Second}}, RouteConfig{})
			first := mustAdmit(t, r, Request{FairKey: "heavy"}) // gives the route its usual cost
			time.Sleep(tc.callTime)
			first.Done(Result{Status: 200})

			var flood sync.WaitGroup
			for range 9 {
				flood.Go(func() {
					if p := new(Permit); r.Admit(t.Context(), Request{FairKey: "heavy", MayWait: true}, p) == nil {
						time.Sleep(tc.callTime)
						p.Done(Result{Status: 200})
					}
				})
			}
			time.Sleep(tc.callTime) // its first calls count as light
			synctest.Wait()
			start, p := time.Now(), new(Permit)
			err := r.Admit(t.Context(), tc.req, p)
			if waited := time.Since(start); (err == nil) != tc.admitted || waited != tc.waited {
				t.Errorf("%s: got %v after %v", name, err, waited)
			}
			if err == nil {
				p.Done(Result{Status: 200})
			}
			flood.Wait()
		})
	}
}
