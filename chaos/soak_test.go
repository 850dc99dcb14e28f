package chaos

import (
	"context"
	"flag"
	"maps"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

var soakFor = flag.Duration("soak", 0, "how long TestSoak runs, such as 10m; give -timeout more than that")

// soakStep is how long Redis and the database stay as they are.
const soakStep = 1500 * time.Millisecond

type footprint struct{ heapKiB, goroutines int }

func TestSoak(t *testing.T) {
	if *soakFor == 0 {
		t.Skip("runs only with -soak 10m")
	}
	cfg := shopConfig()
	cfg.Memory = gateway.Memory{Cache: 256 << 10, LimiterKeys: 1000}
	r := newRig(t, redisServer, cfg)

	var mu sync.Mutex
	statuses, slowest := map[int]int{}, time.Duration(0)
	tally := func(v visit) {
		mu.Lock()
		defer mu.Unlock()
		statuses[v.status]++
		slowest = max(slowest, v.ended.Sub(v.began))
	}
	everNew := []stream{{"quota", 100, 0}, {"product", 40, 0}, {"stock", 40, 0}, {"restock", 20, 0}}
	for _, s := range slices.Concat(usualTraffic, everNew) {
		r.offer(s, evenly, tally)
	}
	// Enough tags to fill an instance's record of invalidations many times over.
	tags := 0
	stopImports := r.every(100*time.Millisecond, func() {
		batch := make([]string, 50)
		for i := range batch {
			batch[i], tags = "import:"+strconv.Itoa(tags), tags+1
		}
		if err := r.fleet[evenly(tags)].Invalidate(context.Background(), batch...); err != nil {
			t.Error(err)
		}
	})

	var rounds []footprint
	for began := time.Now(); time.Since(began) < *soakFor; {
		r.flapBoth()
		rounds = append(rounds, measureFootprint())
		t.Logf("%4.0fs: %+v", time.Since(began).Seconds(), rounds[len(rounds)-1])
	}
	stopImports()
	r.awaitRedisFound()
	r.checkNothingLeaked()

	t.Logf("%d rounds, %d tags invalidated, answers by status %v, slowest %v", len(rounds), tags, statuses, slowest)
	expected := []int{http.StatusOK, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable}
	if slices.ContainsFunc(slices.Collect(maps.Keys(statuses)), func(s int) bool { return !slices.Contains(expected, s) }) {
		t.Errorf("want no status but %v", expected)
	}
	if slowest >= hang {
		t.Errorf("a request took %v", slowest)
	}
	checkFlat(t, rounds)
}

// flapBoth takes Redis and the database through each of their failures, alone and together.
func (r *rig) flapBoth() {
	for _, step := range []func(){
		r.redis.Kill,
		func() { r.db.become(failing) },
		r.redis.Restart,
		func() { r.db.become(well) },
		r.redis.Freeze,
		func() { r.db.become(hung) },
		func() { r.db.become(slow); r.redis.Thaw() },
		func() { r.db.become(well) },
	} {
		step()
		time.Sleep(soakStep)
	}
	r.awaitRedisFound()
	r.awaitBreakers("closed")
	time.Sleep(soakStep)
}

func measureFootprint() footprint {
	runtime.GC()
	runtime.GC() // the first leaves what sync.Pools hold
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return footprint{heapKiB: int(stats.HeapAlloc >> 10), goroutines: runtime.NumGoroutine()}
}

// checkFlat compares the last third with the middle one. In the first, the bounded tables fill.
func checkFlat(t *testing.T, rounds []footprint) {
	third := len(rounds) / 3
	if third < 2 {
		t.Fatalf("%d rounds are too few to show a trend", len(rounds))
	}
	middle, last := mean(rounds[len(rounds)-2*third:len(rounds)-third]), mean(rounds[len(rounds)-third:])
	t.Logf("mean of the middle third %+v, of the last %+v", middle, last)
	if last.heapKiB > middle.heapKiB*11/10 {
		t.Error("the heap grew by more than a tenth")
	}
	if last.goroutines > middle.goroutines+10 {
		t.Error("the goroutines grew by more than ten")
	}
}

func mean(rounds []footprint) (sum footprint) {
	for _, f := range rounds {
		sum.heapKiB += f.heapKiB
		sum.goroutines += f.goroutines
	}
	return footprint{heapKiB: sum.heapKiB / len(rounds), goroutines: sum.goroutines / len(rounds)}
}
