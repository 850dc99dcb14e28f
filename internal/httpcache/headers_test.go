package httpcache_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
)

func TestMinimalHeadersKeepAgeOnlyForCachesDownstream(t *testing.T) {
	p := forAMinute
	p.MinimalHeaders = true
	s := newSite(t, p, numbered)
	wantHeaders(t, s.get("/a").Header(), "Cache-Status:")
	wantHeaders(t, s.get("/a", "Authorization: ann").Header(), "Cache-Status:")
	wantHeaders(t, s.wantBody("/a", "1").Header(), "Cache-Status:", "Age:", "Date:", "Content-Length: 1")

	outer := httptest.NewRecorder()
	outer.Header().Set("Cache-Control", "max-age=60")
	s.ServeHTTP(outer, request(http.MethodGet, "/a"))
	replies := []reply{outer}
	for _, header := range []string{"Cache-Control: max-age=60", "Cdn-Cache-Control: max-age=60", "Last-Modified: Mon, 02 Jan 2006 15:04:05 GMT"} {
		s := newSite(t, p, withHeaders(header))
		s.get("/a")
		replies = append(replies, s.wantBody("/a", "1"))
	}
	for _, got := range replies {
		if h := got.Header(); h.Get("Age") == "" || h.Get("Date") == "" || h.Get("Cache-Status") != "" {
			t.Errorf("the headers are %v", h)
		}
	}
}

func TestAHitHasItsLengthOnTheWire(t *testing.T) {
	s := newSite(t, forAMinute, func(w http.ResponseWriter, r *http.Request, _ int) {
		size, _ := strconv.Atoi(r.URL.Path[1:])
		_, _ = w.Write(make([]byte, size))
	})
	for _, http2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(s)
		server.EnableHTTP2 = http2
		server.StartTLS()
		defer server.Close()
		for _, size := range []int{0, 1, 2048, 2049, 5000} {
			for _, method := range []string{http.MethodGet, http.MethodGet, http.MethodHead} {
				r, _ := http.NewRequestWithContext(t.Context(), method, server.URL+"/"+strconv.Itoa(size), nil)
				got, err := server.Client().Do(r)
				if err != nil {
					t.Fatal(err)
				}
				_, _ = io.Copy(io.Discard, got.Body)
				got.Body.Close()
				wantHeaders(t, got.Header, "Content-Length: "+strconv.Itoa(size))
			}
		}
	}
	s.wantCalls(10)
}

func TestAHitAllocatesNothing(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.ContainsFunc(info.Settings, func(s debug.BuildSetting) bool { return s.Key == "-gcflags" }) {
		t.Skip("iterators allocate without inlining; internal/released has the figures for such a build")
	}
	s := newSite(t, forAMinute, numbered)
	h, r, w := s.middleware(s.source), request(http.MethodGet, "/a", "X-Forwarded-Proto: https"), discard{}
	h.ServeHTTP(w, r)
	if n := testing.AllocsPerRun(100, func() { clear(w); h.ServeHTTP(w, r) }); n > 0 {
		t.Errorf("a hit makes %v allocations", n)
	}
}
