package httpcache_test

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache"
)

func TestRangesThatAreAnsweredWhole(t *testing.T) {
	page := strings.Repeat("x", 1000)
	s := newSite(t, forAMinute, func(w http.ResponseWriter, _ *http.Request, _ int) {
		w.Header().Set("Vary", "Accept-Encoding")
		fmt.Fprint(w, page)
	})
	s.get("/a")
	for _, c := range []struct {
		outer, accept string
		ranges        int
		status        int
	}{
		{"X: 1", "gzip", 1, 206}, {"X: 1", "gzip", 16, 206}, {"X: 1", "gzip", 17, 200}, {"X: 1", "gzip", 30000, 200},
		{"Vary: Origin, Accept-Encoding", "gzip", 1, 200}, {"Content-Encoding: gzip", "gzip", 1, 200},
		{"Vary: Accept-Encoding", "identity", 1, 206},
	} {
		outer := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			addLines(w.Header(), []string{c.outer})
			s.ServeHTTP(w, r)
		})
		got := serve(outer, request(http.MethodGet, "/a", "Accept-Encoding: "+c.accept, "Range: bytes=0-0"+strings.Repeat(",2-2", c.ranges-1)))
		if got.Code != c.status || c.status == http.StatusOK && got.Body.String() != page {
			t.Errorf("%v: got %d with %d bytes", c, got.Code, got.Body.Len())
		}
	}
	s.wantCalls(1)
}

func TestRFC9213(t *testing.T) {
	asks := forAMinute
	asks.CDNCacheControl = true
	for _, c := range []struct {
		policy       policy
		cdn, browser string
		freshFor     int // seconds
	}{
		{policy{}, "max-age=100", "max-age=5", 100},
		{policy{}, "max-age=100", "no-store", 100},
		{policy{}, `max-age=1, x=(a "b,c");y, max-age=100;z=?1, private=?0`, "", 100},
		{policy{}, "no-store", "max-age=100", 0},
		{policy{}, "private", "max-age=100", 0},
		{policy{}, "no-cache, max-age=100", "", 0},
		{policy{}, `max-age="100"`, "", 0},
		{policy{}, "public", "max-age=100", 0},
		{policy{}, "max-age=100, &&&", "max-age=5", 5},
		{policy{}, "Max-Age=100", "max-age=5", 5},
		{policy{}, "", "max-age=5", 5},
		{forAMinute, "max-age=100", "", 60},
		{asks, "max-age=100", "max-age=5", 100},
	} {
		inBubble(t, c.cdn+"|"+c.browser, func(t *testing.T) {
			s := newSite(t, c.policy, withHeaders("CDN-Cache-Control: "+c.cdn, "Cache-Control: "+c.browser))
			s.get("/a")
			if c.freshFor > 0 {
				time.Sleep(time.Duration(c.freshFor-1) * time.Second)
				wantHeaders(t, s.wantBody("/a", "1").Header(), "Cache-Control: "+c.browser)
				time.Sleep(time.Second)
			}
			s.wantBody("/a", "2")
		})
	}
}

// hintRecorder keeps the headers of each 1xx response.
type hintRecorder struct {
	reply
	hints []http.Header
}

func (w *hintRecorder) WriteHeader(status int) {
	if status < http.StatusOK {
		w.hints = append(w.hints, maps.Clone(w.Header()))
		return
	}
	w.reply.WriteHeader(status)
}

func TestInterimResponsesReachTheLeader(t *testing.T) {
	s := newSite(t, forAMinute, func(w http.ResponseWriter, r *http.Request, call int) {
		addLines(w.Header(), []string{"Link: </a.css>", "Snowshed-Tags: secret"})
		w.WriteHeader(http.StatusEarlyHints)
		clear(w.Header()) // as a reverse proxy does
		numbered(w, r, call)
	})
	w := &hintRecorder{reply: httptest.NewRecorder()}
	w.Header().Set("X-Request-Id", "7")
	s.ServeHTTP(w, request(http.MethodGet, "/a"))
	if len(w.hints) != 1 {
		t.Fatalf("got %d interim responses", len(w.hints))
	}
	wantHeaders(t, w.hints[0], "Link: </a.css>", "Snowshed-Tags:", "Cache-Status:")
	wantHeaders(t, w.Header(), "Link:", "X-Request-Id: 7")
	want(t, http.StatusOK, "1", w.reply, s.get("/a"))
}

func TestRFC9211SaysWhetherTheBackendWasCalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, staleForLong, thenAnswers(http.StatusBadGateway))
		s.get("/a")
		time.Sleep(3500 * time.Millisecond)
		refuses := gate{admit: func() error { return errOpen }}
		fails := gate{fetch: func(http.ResponseWriter, *httpcache.Fill) error { return errOpen }}
		for _, c := range []struct {
			gate                 gate
			method, path, status string
		}{
			{gate{}, "GET", "/a", "fwd=stale; fwd-status=502; ttl=-3"},
			{fails, "GET", "/a", "fwd=stale; ttl=-3"},
			{refuses, "GET", "/a", "hit; ttl=-3"},
			{gate{refusal: errOpen}, "GET", "/a", "hit; ttl=-3"},
			{fails, "GET", "/b", "fwd=uri-miss"},
			{refuses, "GET", "/b", "detail=refused"},
			{fails, "POST", "/b", "fwd=method"},
			{refuses, "POST", "/b", "detail=refused"},
		} {
			wantHeaders(t, s.through(c.gate, request(c.method, c.path)).Header(), "Cache-Status: snowshed; "+c.status)
		}
	})
}

func TestACopyFromRedisIsAHitForAllWhoWaitedForIt(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		f.join().get("/a")
		for _, got := range f.join().crowd(50, "/a") {
			if status := got.Header().Get("Cache-Status"); !strings.HasPrefix(status, "snowshed; hit") {
				t.Fatalf("Cache-Status is %q", status)
			}
		}
	})
}
