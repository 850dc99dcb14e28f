package breaker_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/breaker"
)

func TestAFailingRouteAndAFailingCallerTogetherRefuseNobodyElse(t *testing.T) {
	for _, users := range []int{1, 3, 50} {
		for seed := range uint64(10) {
			synctest.Test(t, func(t *testing.T) {
				random := rand.New(rand.NewPCG(seed, 1))
				b, _ := breaker.New(breaker.Config{})
				var sound, refused int
				for range 500 {
					r, outcome := by(fmt.Sprint("user", random.IntN(users)), fmt.Sprint("route", random.IntN(2))), breaker.Failure
					switch dice := random.IntN(10); {
					case dice < 3:
						r.Route = "broken"
					case dice < 6:
						r.Caller = "eve"
					default:
						outcome = breaker.Success
						sound++
					}
					call, err := b.Admit(r)
					time.Sleep(20 * time.Millisecond)
					if call.Done(outcome); err != nil && outcome == breaker.Success {
						refused++
					}
				}
				if refused*100 > sound {
					t.Errorf("%d users, seed %d: %d of %d sound calls were refused", users, seed, refused, sound)
				}
			})
		}
	}
}
