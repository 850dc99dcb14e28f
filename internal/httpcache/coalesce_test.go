package httpcache_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache"
)

const page = "the whole page"

func servePage(w http.ResponseWriter, r *http.Request, _ int) {
	w.Header().Set("Etag", `"v1"`)
	http.ServeContent(w, r, "page.txt", time.Time{}, strings.NewReader(page))
}

// firstThenPage serves the first call with first.
func firstThenPage(first handler) handler {
	return slowly(func(w http.ResponseWriter, r *http.Request, call int) {
		if call == 1 {
			first(w, r, call)
		} else {
			servePage(w, r, call)
		}
	})
}

func TestWaitersGetTheWholePageWhateverCameFirst(t *testing.T) {
	for _, c := range []struct {
		name, method, header string
		first                handler
		status               int
		body                 string
		calls                int
	}{
		{name: "plain", first: servePage, status: 200, body: page, calls: 1},
		{name: "HEAD", method: http.MethodHead, first: servePage, status: 200, calls: 2},
		{name: "ranged", header: "Range: bytes=0-2", first: servePage, status: 206, body: "the", calls: 2},
		{name: "conditional", header: `If-None-Match: "v1"`, first: servePage, status: 304, calls: 1},
		{name: "failing a precondition", header: `If-Match: "v0"`, first: servePage, status: 412, calls: 2},
		{name: "asking not to store", header: "Cache-Control: no-store", first: servePage, status: 200, body: page, calls: 2},
		{name: "cut off", status: 503, body: "backend-error\n", calls: 2, first: func(w http.ResponseWriter, _ *http.Request, _ int) {
			w.Header().Set("Content-Length", "100")
			fmt.Fprint(w, "the")
		}},
		{name: "panicking", status: panicked, calls: 2, first: func(w http.ResponseWriter, _ *http.Request, _ int) {
			fmt.Fprint(w, "the")
			panic(http.ErrAbortHandler)
		}},
		{name: "flushed in pieces", status: 200, body: page, calls: 1, first: func(w http.ResponseWriter, _ *http.Request, _ int) {
			fmt.Fprint(w, page[:3])
			w.(http.Flusher).Flush()
			time.Sleep(time.Second)
			fmt.Fprint(w, page[3:])
		}},
		{name: "refused", status: 403, calls: 2, first: func(w http.ResponseWriter, _ *http.Request, _ int) {
			w.WriteHeader(http.StatusForbidden)
		}},
	} {
		inBubble(t, c.name, func(t *testing.T) {
			s := newSite(t, forAMinute, firstThenPage(c.first))
			first := s.start(request(c.method, "/a", strings.FieldsFunc(c.header, func(r rune) bool { return r == '\n' })...))
			synctest.Wait()
			want(t, 200, page, s.crowd(20, "/a")...)
			want(t, c.status, c.body, first())
			s.wantBody("/a", page)
			s.wantCalls(c.calls)
		})
	}
}

// heedful gives up without a word when its context ends.
func heedful(w http.ResponseWriter, r *http.Request, call int) {
	select {
	case <-time.After(time.Second):
		servePage(w, r, call)
	case <-r.Context().Done():
	}
}

func TestRebuildOutlivesItsClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, forAMinute, heedful)
		ctx, hangUp := context.WithCancel(t.Context())
		first := s.start(request(http.MethodGet, "/a").WithContext(ctx))
		synctest.Wait()
		waiter := s.lead("/a")
		hangUp()
		want(t, 200, page, waiter())
		wantHeaders(t, waiter().Header(), "Cache-Status: snowshed; fwd=uri-miss; collapsed")
		first()
		s.wantCalls(1)
	})
}

func TestHandlerThatGaveUpLeavesNothing(t *testing.T) {
	for _, written := range []string{"", "the wh"} {
		inBubble(t, fmt.Sprintf("after %q", written), func(t *testing.T) {
			s := newSite(t, forAMinute, firstThenPage(func(w http.ResponseWriter, r *http.Request, _ int) {
				if written != "" {
					fmt.Fprint(w, written)
				}
				<-r.Context().Done()
			}))
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			s.start(request(http.MethodGet, "/a").WithContext(ctx))
			synctest.Wait()
			want(t, 200, page, s.crowd(5, "/a")...)
			s.wantCalls(2)
		})
	}
}

func TestWaiterLeavesWithItsClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, forAMinute, slowly(numbered))
		first, start := s.lead("/a"), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if got := serve(s, request(http.MethodGet, "/a").WithContext(ctx)); got.Code != 503 || time.Since(start) != time.Millisecond {
			t.Errorf("got %d after %v", got.Code, time.Since(start))
		}
		want(t, 200, "1", first())
	})
}

func TestHungRebuildIsGivenUpOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, forAMinute, firstThenPage(func(http.ResponseWriter, *http.Request, int) { time.Sleep(time.Hour) }))
		hung, start := s.lead("/a"), time.Now()
		early := s.lead("/a")
		time.Sleep(5 * time.Second)
		late := s.lead("/a")
		want(t, 503, httpcache.ErrOverdue.Error()+"\n", early())
		if waited := time.Since(start); waited != 10*time.Second {
			t.Errorf("it waited %v", waited)
		}
		want(t, 200, page, late(), s.get("/a"))
		s.wantCalls(2)
		hung()
	})
}

func TestWaitersDoNotRepeatAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, forAMinute, slowly(failing))
		first := s.lead("/a")
		want(t, 503, "backend-error\n", s.crowd(20, "/a")...)
		want(t, 500, "", first())
		s.wantCalls(1)
	})
}

// stalledClient reads nothing for an hour.
type stalledClient struct{ reply }

func (c stalledClient) Write(p []byte) (int, error) {
	time.Sleep(time.Hour)
	return c.reply.Write(p)
}

func TestStalledClientDelaysNobody(t *testing.T) {
	for name, maxSize := range map[string]int64{"stored": 100, "too large": 5} {
		inBubble(t, name, func(t *testing.T) {
			s := newSite(t, policy{Lifetime: forAMinute.Lifetime, MaxSize: maxSize}, slowly(servePage))
			go s.ServeHTTP(stalledClient{httptest.NewRecorder()}, request(http.MethodGet, "/a"))
			synctest.Wait()
			start := time.Now()
			want(t, 200, page, s.crowd(20, "/a")...)
			if waited := time.Since(start); waited > 2*time.Second {
				t.Errorf("the others waited %v", waited)
			}
			time.Sleep(2 * time.Hour)
		})
	}
}

func TestEventStreamPassesThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, forAMinute, func(w http.ResponseWriter, r *http.Request, call int) {
			w.Header().Set("Content-Type", "text/event-stream")
			numbered(w, r, call)
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		})
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		for i := range 3 {
			w := httptest.NewRecorder()
			go s.ServeHTTP(w, request(http.MethodGet, "/a").WithContext(ctx))
			synctest.Wait()
			if want(t, 200, fmt.Sprint(i+1), w); !w.Flushed {
				t.Error("the event was not flushed")
			}
		}
	})
}

func TestUncacheableKeyIsNotCoalescedForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, forAMinute, slowly(withHeaders("Cache-Control: private")))
		s.get("/a")
		start := time.Now()
		s.crowd(20, "/a")
		if s.wantCalls(21); time.Since(start) != time.Second {
			t.Errorf("the requests took %v", time.Since(start))
		}

		s.handle = slowly(servePage)
		for range 12 { // a 304 says nothing about the page, and must not prolong it
			want(t, 304, "", s.get("/a", `If-None-Match: "v1"`))
		}
		before := s.calls()
		want(t, 200, page, s.crowd(20, "/a")...)
		s.wantCalls(before)
	})
}

func TestInvalidationRetiresARebuild(t *testing.T) {
	for _, tag := range []string{"a", "added"} {
		for _, soft := range []bool{false, true} {
			inBubble(t, fmt.Sprint(tag, " soft=", soft), func(t *testing.T) {
				s := newSite(t, forAMinute, slowly(func(w http.ResponseWriter, r *http.Request, call int) {
					httpcache.AddTags(r.Context(), "added")
					numbered(w, r, call)
				}))
				first := s.lead("/a")
				time.Sleep(time.Millisecond)
				if soft {
					s.expire(tag)
				} else {
					s.invalidate(tag)
				}
				want(t, 200, "2", s.crowd(10, "/a")...)
				want(t, 200, "1", first())
				s.wantBody("/a", "2")
			})
		}
	}
}

func TestEachVariantIsRebuiltOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, forAMinute, slowly(func(w http.ResponseWriter, r *http.Request, _ int) {
			w.Header().Set("Vary", "accept-language")
			fmt.Fprint(w, r.Header.Get("Accept-Language"))
		}))
		languages := []string{"de", "fr", "ja"}
		for round := range 2 {
			for range 2 {
				together(30, func(i int) reply { return s.wantBody("/a", languages[i%3], "Accept-Language: "+languages[i%3]) })
			}
			s.wantCalls(3 * (round + 1))
			s.invalidate("a")
		}
	})
}
