package httpcache_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache"
)

func TestKeys(t *testing.T) {
	long := "/" + strings.Repeat("x", 5000)
	only, ignoring := policy{Query: []string{"q", "f_*"}}, policy{IgnoreQuery: []string{"utm_*"}}
	for _, c := range []struct {
		policy
		a, b string
		same bool
	}{
		{a: "http://a.example/", b: "http://A.example/", same: true},
		{a: "http://a.example/", b: "http://b.example/"},
		{a: "/a/b", b: "/a%2Fb"},
		{a: "/a?b", b: "/a%3Fb"},
		{a: "/a?x=1&y=2", b: "/a?y=2&x=1"},
		{a: long + "1", b: long + "2"},
		{a: long, b: long, same: true},
		{only, "/a?q=1&f_a=2&z=3", "/a?f_a=2&q=1", true},
		{only, "/a?q=1", "/a?%71=2", false},
		{only, "/a?q=1&q=2", "/a?q=2&q=1", false},
		{ignoring, "/a?utm_source=x", "/a", true},
		{ignoring, "/a?utm_source=x;admin=1", "/a", false},
	} {
		c.TTL = time.Minute
		s := newSite(t, c.policy, numbered)
		s.get(c.a)
		if s.get(c.b); (s.calls() == 1) != c.same {
			t.Errorf("%.40s and %.40s took %d calls", c.a, c.b, s.calls())
		}
	}
}

func TestSizeLimit(t *testing.T) {
	for size, calls := range map[int]int{10: 1, 11: 2, 1000: 2} {
		for _, announced := range []bool{false, true} {
			s := newSite(t, policy{Lifetime: forAMinute.Lifetime, MaxSize: 10}, func(w http.ResponseWriter, _ *http.Request, _ int) {
				if announced {
					w.Header().Set("Content-Length", fmt.Sprint(size))
				}
				for range size {
					fmt.Fprint(w, "x")
				}
			})
			want(t, 200, strings.Repeat("x", size), s.get("/a"), s.get("/a"))
			s.wantCalls(calls)
		}
	}
}

func TestHandlerTags(t *testing.T) {
	s := newSite(t, forAMinute, func(w http.ResponseWriter, r *http.Request, call int) {
		w.Header().Set("Snowshed-Tags", "one, two")
		numbered(w, r, call)
		httpcache.AddTags(r.Context(), "three")
		if r.URL.Path == "/too-many" {
			for i := range 2000 {
				httpcache.AddTags(r.Context(), fmt.Sprint(i))
			}
		}
	})
	for i, tag := range []string{"one", "two", "three"} {
		s.wantBody("/a", fmt.Sprint(i+1))
		s.invalidate("unrelated")
		wantHeaders(t, s.wantBody("/a", fmt.Sprint(i+1)).Header(), "Snowshed-Tags:")
		s.invalidate(tag)
	}
	s.wantBody("/too-many", "4")
	wantHeaders(t, s.wantBody("/too-many", "5").Header(), "Snowshed-Tags:")
	wantHeaders(t, s.get("/a", "Authorization: a").Header(), "Snowshed-Tags:")
}

func TestHotKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, forAMinute, numbered)
		for i := range 1000 {
			s.get("/hottest?q=1")
			s.get(fmt.Sprint("/cold/", i))
			if i%4 == 0 {
				s.get("/hot")
			}
		}
		top := s.route.HotKeys(2)
		if len(top) != 2 || top[0].URL != "example.com/hottest?q=1" || top[1].URL != "example.com/hot" || top[0].Requests > 1000 || top[0].Requests < 950 {
			t.Fatalf("the hottest are %+v", top)
		}
		time.Sleep(10 * time.Second)
		if later := s.route.HotKeys(1)[0].Requests; later != top[0].Requests {
			t.Errorf("%d requests became %d", top[0].Requests, later)
		}
		time.Sleep(time.Hour)
		if left := s.route.HotKeys(10); len(left) > 0 {
			t.Errorf("%+v are still hot", left)
		}
	})
}

func TestShadowCountsHitsAndServesNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, forAMinute, numbered)
		p := forAMinute
		p.Shadow = true
		inShadow := siteOn(t, s.cache, p, s.source)
		var needless []bool
		shadow := func(headers ...string) {
			r := request(http.MethodGet, "/a", headers...)
			w := inShadow.through(gate{fetch: func(w http.ResponseWriter, fill *httpcache.Fill) error {
				needless = append(needless, fill.Needless)
				s.source.ServeHTTP(w, r)
				return nil
			}}, r).reply
			want(t, 200, fmt.Sprint(s.calls()), w)
			wantHeaders(t, w.Header(), "Cache-Status:", "Age:")
		}
		shadow()
		shadow()
		shadow("Authorization: a")
		s.invalidate("a")
		shadow()
		shadow()
		time.Sleep(time.Minute)
		shadow()
		if !slices.Equal(needless, []bool{false, true, false, false, true, false}) {
			t.Errorf("the calls that a copy would have spared: %v", needless)
		}
		s.wantBody("/a", "7")
	})
}

func TestClientDirectivesNeedPermission(t *testing.T) {
	for _, directive := range []string{"Cache-Control: no-cache", "Pragma: no-cache", "Cache-Control: max-age=5", "Cache-Control: min-fresh=55"} {
		for allowed, body := range map[bool]string{false: "1", true: "2"} {
			inBubble(t, fmt.Sprint(directive, " ", allowed), func(t *testing.T) {
				s := newSite(t, policy{Lifetime: forAMinute.Lifetime, AllowNoCache: allowed}, numbered)
				s.get("/a")
				time.Sleep(10 * time.Second)
				want(t, 200, body, s.get("/a", directive), s.get("/a"))
			})
		}
	}
}

func TestTrailersAndUpgradesReachTheClient(t *testing.T) {
	s := newSite(t, forAMinute, func(w http.ResponseWriter, r *http.Request, call int) {
		header := w.Header()
		switch r.URL.Path {
		case "/announced":
			header.Set("Trailer", "X-Sum")
			numbered(w, r, call)
			header.Set("X-Sum", fmt.Sprint(call))
		case "/unannounced":
			numbered(w, r, call)
			header.Set(http.TrailerPrefix+"X-Sum", fmt.Sprint(call))
		default:
			conn, _, err := http.NewResponseController(w).Hijack()
			if err != nil {
				t.Error(err)
				return
			}
			defer conn.Close()
			fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX-Sum: %d\r\n\r\n", call)
		}
	})
	server := httptest.NewServer(s.middleware(s.source))
	defer server.Close()
	for i, path := range []string{"/announced", "/announced", "/unannounced", "/unannounced", "/hijacked", "/hijacked"} {
		response, err := server.Client().Get(server.URL + path)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.Copy(io.Discard, response.Body)
		response.Body.Close()
		wantHeaders(t, response.Trailer, fmt.Sprint("X-Sum: ", i+1))
	}
}
