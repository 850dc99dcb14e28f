package limiter

import (
	"flag"
	"runtime"
	"strconv"
	"testing"
	"time"
)

var floodSize = flag.Int("flood", size(5_000, 50_000), "how many distinct clients flood the limiter")

// tableSize is large enough for the limiter's fixed memory not to matter.
func tableSize() int { return max(1500, *floodSize/10) }

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAFloodOfClientsLeavesTheHeapBounded(t *testing.T) {
	const bytesPerKey = 400
	maxKeys, before := tableSize(), liveHeap()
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

func TestAFloodOfBannedOrCountedClientsLeavesTheHeapBounded(t *testing.T) {
	for name, c := range map[string]struct {
		limit       Limit
		bytesPerKey int
	}{
		"banned": {Limit{Rate: perHour(1), Ban: time.Hour}, 600},
		"quota":  {Limit{Quota: Quota{1, Month}}, 450},
	} {
		maxKeys, before := tableSize(), liveHeap()
		l := newLimiter(t, Config{MaxKeys: maxKeys})
		r := newRule(t, l, c.limit)
		for i := range *floodSize {
			spend(r, strconv.Itoa(i), 1, 1)
			spend(r, strconv.Itoa(i), 1, 1)
		}
		grown := liveHeap() - before
		t.Logf("%s: %d clients in a table of %d grew the heap by %.1f MiB", name, *floodSize, maxKeys, float64(grown)/(1<<20))
		if most := int64(maxKeys * c.bytesPerKey); grown > most {
			t.Errorf("%s: the heap grew by %d bytes, want at most %d", name, grown, most)
		}
		if c.limit.Ban > 0 && r.banLeft(strconv.Itoa(*floodSize-1)) == 0 {
			t.Errorf("%s: the flood washed out the newest ban", name)
		}
	}
}
