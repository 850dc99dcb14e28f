package limiter

import (
	"math"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

// One bucket is charged by redis_rate alone, and another by the two scripts in a random order.
func TestBothScriptsKeepTheSameBucket(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		r, random := newFleet(t, s.Addr(), 1, Limit{Rate: Rate{10, 10 * day}})[0], rand.New(rand.NewPCG(1, 2))
		level := r.burst
		for step := range 150 {
			tokens, overdraft := float64(random.IntN(9)-3), float64(random.IntN(3))+0.5
			if level-tokens > r.burst-0.5 {
				continue // a refund that fills a bucket is dropped, and timing would decide whether it does
			}
			want, err := r.chargeAlone(t.Context(), r.redisKey(r.suffix("alone")), tokens, overdraft)
			if err != nil {
				t.Fatal(err)
			}
			level = want.level
			charge := r.chargeWithOthers
			if random.IntN(3) == 0 {
				charge = r.chargeAlone
			}
			got, err := charge(t.Context(), r.redisKey(r.suffix("mixed")), tokens, overdraft)
			if err != nil || got.granted != want.granted || math.Abs(got.level-want.level) > 0.01 {
				t.Fatalf("step %d, %g tokens: got %+v, %v; want %+v", step, tokens, got, err, want)
			}
		}
		redistest.CheckKeys(t, redistest.Client(t, s.Addr()), "snowshed:")
	})
}

func TestConcurrentQuietKeysAreExact(t *testing.T) {
	t.Parallel()
	const keys, burst = 200, 2
	f := newFleet(t, redistest.Real(t).Addr(), 3, Limit{Rate: Rate{burst, time.Hour}})
	var granted [keys]atomic.Int32
	var all sync.WaitGroup
	for key := range keys {
		for _, r := range f {
			all.Go(func() { granted[key].Add(int32(admitted(r, strconv.Itoa(key), 1))) })
		}
	}
	all.Wait()
	for key := range keys {
		if got := granted[key].Load(); got != burst {
			t.Errorf("key %d got %d tokens, want %d", key, got, burst)
		}
	}
}
