package httpcache_test

import (
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"runtime"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache"
)

// 6,000 URLs are twice what the cache holds, and their tags fill a generation of invalidations.
var floodSize = flag.Int("flood", 6000, "how many distinct URLs and tags flood the cache")

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestFloodsLeaveTheHeapBoundedAndHotCopiesInPlace(t *testing.T) {
	const maxBytes, hotPages = 4 << 20, 50
	bookkeeping := map[string]int64{"URLs": 2 << 20, "tags": 12 << 20}
	for name, flood := range map[string]func(s *site, i int){
		"URLs": func(s *site, i int) {
			serve(s, &http.Request{Method: http.MethodGet, URL: &url.URL{Path: fmt.Sprint("/cold/", i)}})
		},
		"tags": func(s *site, i int) { s.invalidate(fmt.Sprint("a", i), fmt.Sprint("b", i), fmt.Sprint("c", i)) },
	} {
		t.Run(name, func(t *testing.T) {
			before := liveHeap()
			s := siteOn(t, newCache(t, httpcache.Config{MaxBytes: maxBytes}), policy{Lifetime: lifetime{TTL: time.Hour}}, &source{handle: numbered})
			readHot := func() (misses int) {
				calls := s.calls()
				for page := range hotPages {
					s.get(fmt.Sprint("/hot/", page))
				}
				return s.calls() - calls
			}
			for range 20 {
				readHot()
			}
			misses := 0
			for i := range *floodSize {
				if flood(s, i); i%500 == 0 {
					misses += readHot()
				}
			}
			grown := liveHeap() - before
			t.Logf("the heap grew by %.1f MiB; hot copies missed %d times", float64(grown)/(1<<20), misses)
			// Eviction is approximate, so 1% of the hot reads may miss.
			if grown > maxBytes+bookkeeping[name] || misses > *floodSize/500*hotPages/100 {
				t.Fail()
			}
		})
	}
}
