package httpcache_test

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/snowshed/snowshed/internal/httpcache"
)

// slowClient reads nothing until resume is closed.
type slowClient struct {
	header http.Header
	resume <-chan struct{}
	read   int
}

func (c *slowClient) Header() http.Header { return c.header }
func (c *slowClient) WriteHeader(int)     {}

func (c *slowClient) Write(p []byte) (int, error) {
	<-c.resume
	c.read += len(p)
	runtime.KeepAlive(p)
	return len(p), nil
}

const mib = 1 << 20

var bigPage = make([]byte, mib)

func TestSlowReadersHoldBoundedMemoryAndTakeNoHits(t *testing.T) {
	const readers = 100
	for name, extra := range map[string][]byte{"copies": nil, "bodies that turn out too large": {0}} {
		inBubble(t, name, func(t *testing.T) {
			cache := newCache(t, httpcache.Config{MaxBytes: 8 * mib})
			s := siteOn(t, cache, forAMinute, &source{handle: func(w http.ResponseWriter, r *http.Request, _ int) {
				_, _ = w.Write(bigPage)
				if r.URL.Path != "/fast" {
					_, _ = w.Write(extra)
				}
			}})
			before, resume := liveHeap(), make(chan struct{})
			var all sync.WaitGroup
			var whole atomic.Int64
			for i := range readers {
				all.Go(func() {
					var kept *httpcache.Fill // as a gateway would
					c := caller{handle: func(w http.ResponseWriter, _ *http.Request, a *httpcache.Fill) error {
						kept = a
						s.source.ServeHTTP(w, request(http.MethodGet, "/slow"))
						return nil
					}}
					w := &slowClient{header: http.Header{}, resume: resume}
					r := request(http.MethodGet, fmt.Sprint("/", i))
					r.RemoteAddr = fmt.Sprintf("192.0.2.%d:1", i)
					answer, err := c.serve(s.route, w, r)
					if complete := w.read == mib+len(extra); err != nil || complete == answer.Lost {
						t.Errorf("after %d bytes: %+v, %v", w.read, answer, err)
					} else if complete {
						whole.Add(1)
					}
					runtime.KeepAlive(kept)
				})
				synctest.Wait()
			}
			if held := liveHeap() - before; held > (8+16+8)*mib { // the cache, half of the least budget, and the connections
				t.Errorf("%d slow readers hold %d MiB", readers, held/mib)
			}
			for range 2 {
				if got := s.get("/fast"); got.Body.Len() != mib {
					t.Errorf("a fast reader got %d bytes", got.Body.Len())
				}
			}
			close(resume)
			if all.Wait(); whole.Load() < 14 {
				t.Errorf("only %d slow readers got their whole body", whole.Load())
			}
		})
	}
}

func TestAGreedyClientCutsOnlyItsOwnDownloads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := siteOn(t, newCache(t, httpcache.Config{MaxBytes: 1 << 10}), forAMinute, &source{handle: func(w http.ResponseWriter, _ *http.Request, _ int) {
			_, _ = w.Write(bigPage)
		}})
		resume, cut := make(chan struct{}), [2]atomic.Int64{}
		var all sync.WaitGroup
		for i := range 60 {
			client, r := 0, request(http.MethodGet, fmt.Sprint("/", i))
			if i >= 20 && i < 30 { // more than can be written directly
				client, r.RemoteAddr = 1, fmt.Sprintf("198.51.100.%d:1", i)
			}
			all.Go(func() {
				if answer, _ := s.callerFor(r).serve(s.route, &slowClient{header: http.Header{}, resume: resume}, r); answer.Lost {
					cut[client].Add(1)
				}
			})
			synctest.Wait()
		}
		liveHeap()
		close(resume)
		if all.Wait(); cut[0].Load() < 40 || cut[1].Load() != 0 {
			t.Errorf("%d of the greedy client's 50 downloads were cut, and %d of the others'", cut[0].Load(), cut[1].Load())
		}
	})
}

func TestFillsPastTheBudgetAreSentAndNotStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		finish := make(chan struct{})
		s := siteOn(t, newCache(t, httpcache.Config{MaxBytes: 32 * mib}), forAMinute, &source{handle: func(w http.ResponseWriter, r *http.Request, _ int) {
			if r.URL.Path != "/small" {
				_, _ = w.Write(bigPage)
				<-finish
			}
		}})
		var replies []func() reply
		for i := range 20 {
			replies = append(replies, s.lead(fmt.Sprint("/", i)))
		}
		outcomes := map[string]int{}
		note := func(got reply) {
			status := got.Header().Get("Cache-Status")
			outcomes[fmt.Sprint(got.Body.Len()/mib, status[strings.LastIndex(status, " "):])]++
		}
		note(s.get("/small"))
		close(finish)
		for _, wait := range replies {
			note(wait())
		}
		note(s.get("/later"))
		if got := fmt.Sprint(outcomes); got != "map[0 stored:1 1 detail=no-room:4 1 stored:17]" {
			t.Error(got)
		}
	})
}
