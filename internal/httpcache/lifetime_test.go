package httpcache_test

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache"
)

func TestCopyLastsForTheTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, forAMinute, numbered)
		wantHeaders(t, s.wantBody("/a", "1").Header(), "Cache-Status: snowshed; fwd=uri-miss; fwd-status=200; stored", "Age:")
		time.Sleep(59 * time.Second)
		wantHeaders(t, s.wantBody("/a", "1").Header(), "Cache-Status: snowshed; hit; ttl=1", "Age: 59", "Content-Length: 1")
		time.Sleep(time.Second)
		s.wantBody("/a", "2")
	})
}

func TestJitterSpreadsExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pages = 400
		s := newSite(t, policy{Lifetime: lifetime{TTL: 100 * time.Second, Jitter: 0.2}}, numbered)
		reloadsAfter := func(d time.Duration) int {
			time.Sleep(d)
			for page := range pages {
				s.get(fmt.Sprint("/", page))
			}
			return s.calls() - pages
		}
		reloadsAfter(0)
		early, half, late := reloadsAfter(100*time.Second-1), reloadsAfter(10*time.Second), reloadsAfter(10*time.Second+1)
		if early != 0 || half < pages/4 || half > 3*pages/4 || late != pages {
			t.Errorf("of %d copies, %d had expired at the TTL, %d at 1.1 times and %d at 1.2 times", pages, early, half, late)
		}
	})
}

func TestNotFoundHasItsOwnTTLAndNoStaleWindow(t *testing.T) {
	missing := func(w http.ResponseWriter, r *http.Request, call int) {
		w.WriteHeader([]int{404, 410, 500}[call-1])
		numbered(w, r, call)
	}
	inBubble(t, "on", func(t *testing.T) {
		s := newSite(t, policy{Lifetime: lifetime{TTL: time.Hour, NegativeTTL: time.Second, StaleIfError: time.Hour}}, missing)
		want(t, 404, "1", s.get("/a"), s.get("/a"))
		time.Sleep(time.Second)
		want(t, 410, "2", s.get("/a"), s.get("/a"))
		time.Sleep(time.Second)
		want(t, 500, "3", s.get("/a"))
	})
	inBubble(t, "off", func(t *testing.T) {
		s := newSite(t, forAMinute, missing)
		want(t, 404, "1", s.get("/a"))
		want(t, 410, "2", s.get("/a"))
	})
}

func TestStaleWhileRevalidate(t *testing.T) {
	p := policy{Lifetime: lifetime{TTL: time.Minute, StaleWhileRevalidate: time.Minute}}
	for name, refresherGets := range map[string]string{"foreground": "2", "background": "1"} {
		inBubble(t, name, func(t *testing.T) {
			s := newSite(t, p, slowly(numbered))
			s.background = name == "background"
			s.wantBody("/a", "1")
			time.Sleep(90 * time.Second)

			start, refresher := time.Now(), s.lead("/a")
			others := s.crowd(10, "/a")
			want(t, 200, "1", others...)
			wantHeaders(t, others[0].Header(), "Cache-Status: snowshed; hit; ttl=-31", "Snowshed-Degraded:")
			if waited := time.Since(start); waited > 0 {
				t.Errorf("requests with a copy waited %v", waited)
			}
			want(t, 200, refresherGets, refresher())
			time.Sleep(2 * time.Second)
			s.wantBody("/a", "2")

			time.Sleep(2 * time.Minute)
			want(t, 200, "3", s.crowd(10, "/a")...)
		})
	}
}

func TestBackgroundRefreshMayPanicOrHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, policy{Lifetime: lifetime{TTL: time.Minute, StaleWhileRevalidate: time.Hour}}, func(w http.ResponseWriter, r *http.Request, call int) {
			switch call {
			case 2:
				panic("a bug")
			case 3:
				<-r.Context().Done()
			default:
				numbered(w, r, call)
			}
		})
		s.background = true
		for range 4 {
			s.wantBody("/a", "1")
			time.Sleep(time.Minute)
		}
		s.wantBody("/a", "4")
	})
}

func TestStaleIfError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, withStaleCopies, withHeaders("Cache-Control: public", "Surrogate-Control: max-age=600"))
		s.wantBody("/a", "1")
		time.Sleep(time.Minute)
		s.handle = slowly(failing)

		refresher := s.lead("/a")
		wantHeaders(t, s.wantBody("/a", "1").Header(), "Snowshed-Degraded: refreshing", "Cache-Control: no-store")
		want(t, 200, "1", refresher())
		wantHeaders(t, refresher().Header(), "Snowshed-Degraded: backend-error", "Cache-Control: no-store", "Surrogate-Control:", "Age: 61")

		time.Sleep(time.Hour)
		want(t, 500, "", s.get("/a"))
	})
}

func TestDeletedThingLosesItsStaleCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, withStaleCopies, func(w http.ResponseWriter, _ *http.Request, call int) {
			w.WriteHeader([]int{200, 404, 500}[call-1])
		})
		for _, status := range []int{200, 404, 500} {
			want(t, status, "", s.get("/a"))
			time.Sleep(time.Minute)
		}
	})
}

func TestSlidingKeepsHotCopiesUpToAnAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, policy{Lifetime: lifetime{TTL: 10 * time.Second, SlideUpTo: time.Minute}}, numbered)
		s.wantBody("/hot", "1")
		s.wantBody("/cold", "2")
		for range 11 {
			time.Sleep(5 * time.Second)
			s.wantBody("/hot", "1")
		}
		s.wantBody("/cold", "3")
		time.Sleep(5 * time.Second)
		s.wantBody("/hot", "4")
		s.expire("hot")
		s.wantBody("/hot", "5")
	})
}

func TestLoweredTTLAppliesToStoredCopies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := newSite(t, forAMinute, numbered)
		old.wantBody("/a", "1")
		s := siteOn(t, old.cache, policy{Lifetime: lifetime{TTL: time.Second}}, old.source)
		s.wantBody("/a", "1")
		time.Sleep(time.Second)
		s.wantBody("/a", "2")
	})
}

func TestReplicaLagRepeatsAnInvalidation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, forAMinute, numbered)
		s.cache.SetReplicaLag(2 * time.Second)
		s.cache.Invalidate(t.Context(), change{Tags: []string{"a"}, AgainAfter: time.Second})
		start := time.Now()
		for i, due := range []time.Duration{time.Second / 4, time.Second / 2, time.Second, 2 * time.Second, 3 * time.Second} {
			s.wantBody("/a", fmt.Sprint(i+1))
			time.Sleep(due - time.Since(start) - time.Millisecond)
			s.wantBody("/a", fmt.Sprint(i+1))
			time.Sleep(110 * time.Millisecond)
		}
		s.wantBody("/a", "6")
		time.Sleep(30 * time.Second)
		s.wantBody("/a", "6")
	})
}

func TestWrongSettingsAreNamed(t *testing.T) {
	cache := newCache(t, httpcache.Config{})
	for field, p := range map[string]policy{
		"Lifetime":    {Lifetime: lifetime{StaleIfError: -1}},
		"Jitter":      {Lifetime: lifetime{Jitter: math.NaN()}},
		"MaxSize":     {MaxSize: 1 << 30},
		"Patience":    {Patience: -1},
		"Per":         {Public: true, Per: (*http.Request).UserAgent},
		"IgnoreQuery": {Query: []string{"a"}, IgnoreQuery: []string{"b"}},
	} {
		if _, err := cache.Route("wrong", p); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("a wrong %s gave %v", field, err)
		}
	}
	if _, err := httpcache.New(httpcache.Config{MaxBytes: -1}); err == nil {
		t.Error("a negative MaxBytes was accepted")
	}
}
