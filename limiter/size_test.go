package limiter

import (
	"flag"
	"runtime"
	"strconv"
	"testing"
)

var floodSize = flag.Int("flood", 50_000, "how many distinct clients flood the limiter")

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAFloodOfClientsLeavesTheHeapBounded(t *testing.T) {
	const bytesPerKey = 400
	maxKeys, before := *floodSize/10, liveHeap()
	r := newRule(t, newLimiter(t, Config{MaxKeys: maxKeys}), Limit{Rate: perHour(5)})
	admitted(r, "exhausted", 6)
	for i := range *floodSize {
		admitted(r, strconv.Itoa(i), 1)
	}
	grown := liveHeap() - before
	t.Logf("%d clients in a table of %d grew the heap by %.1f MiB", *floodSize, maxKeys, float64(grown)/(1<<20))
	if most := int64(maxKeys * bytesPerKey); grown > most {
		t.Errorf("the heap grew by %d bytes, want at most %d", grown, most)
	}
	if admitted(r, "exhausted", 1) > 0 {
		t.Error("the flood freed an exhausted client")
	}
}
