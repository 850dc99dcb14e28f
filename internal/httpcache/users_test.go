package httpcache_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func TestCredentialsNeitherReadFillNorJoin(t *testing.T) {
	p := forAMinute
	p.CredentialHeaders, p.CredentialCookies = []string{"x-token"}, []string{"session"}
	p.Identified = func(r *http.Request) bool { return r.Header.Get("X-Known") != "" }
	for _, credential := range []string{
		"Authorization: Bearer a", "Authorization:", "X-Api-Key: a", "X-Token: a", "X-Known: yes",
		"Cookie: session=a", `Cookie: theme=dark; Session="a b\"`, "Cookie: theme=dark, session=a",
	} {
		inBubble(t, credential, func(t *testing.T) {
			s := newSite(t, p, slowly(withHeaders("Cache-Control: public, max-age=60")))
			wantHeaders(t, s.wantBody("/a", "1", credential).Header(), "Cache-Status: snowshed; fwd=bypass; detail=credentials")
			anonymous := s.lead("/a")
			s.wantBody("/a", "3", credential)
			want(t, 200, "2", anonymous())
			s.wantBody("/a", "4", credential)
			s.wantBody("/a", "2", "Cookie: theme=dark")
		})
	}
}

func TestAnyCookieIsACredentialByDefault(t *testing.T) {
	s := newSite(t, forAMinute, numbered)
	s.wantBody("/a", "1")
	s.wantBody("/a", "2", "Cookie: theme=dark")
}

func TestPerKeepsACopyForEachUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := forAMinute
		p.Per = func(r *http.Request) string { return r.Header.Get("Authorization") }
		s := newSite(t, p, slowly(func(w http.ResponseWriter, r *http.Request, _ int) { fmt.Fprint(w, p.Per(r)) }))
		for range 2 {
			together(30, func(i int) reply { return s.wantBody("/a", fmt.Sprint(i%3), fmt.Sprint("Authorization: ", i%3)) })
		}
		s.wantCalls(3)
		s.wantBody("/a", "11", "Authorization: 11")
		s.wantBody("/a1", "1", "Authorization: 1")
		s.get("/a")
		wantHeaders(t, s.get("/a").Header(), "Cache-Status: snowshed; fwd=bypass; detail=no-per-value")
		s.wantCalls(7)
	})
}

func TestPublicSharesUntilThePolicyChanges(t *testing.T) {
	p := forAMinute
	p.Public = true
	s := newSite(t, p, numbered)
	want(t, 200, "1", s.get("/a", "Authorization: a"), s.get("/a", "Cookie: b=c"), s.get("/a"))
	siteOn(t, s.cache, forAMinute, s.source).wantBody("/a", "2")
}

func TestPersonalResponsesAreNeverShared(t *testing.T) {
	p := forAMinute
	p.Public = true
	for _, header := range []string{
		"Set-Cookie: id=1", "Cache-Control: private", `Cache-Control: max-age=60, PRIVATE="X-A"`, "Cache-Control: no-store",
		"Cache-Control: no-cache", "Vary: *", "Vary: Accept, *",
	} {
		inBubble(t, header, func(t *testing.T) {
			s := newSite(t, p, slowly(withHeaders(header)))
			seen := map[string]bool{}
			for _, got := range s.crowd(20, "/a") {
				seen[got.Body.String()] = true
				wantHeaders(t, got.Header(), header)
			}
			if len(seen) != 20 {
				t.Errorf("20 users got %d different answers", len(seen))
			}
			time.Sleep(20 * time.Second)
			s.wantBody("/a", "21")
		})
	}
}

func TestCookieInAnySpellingIsNotStored(t *testing.T) {
	s := newSite(t, forAMinute, func(w http.ResponseWriter, r *http.Request, call int) {
		w.Header()["set-cookie"] = []string{"id=1"}
		numbered(w, r, call)
	})
	s.wantBody("/a", "1")
	s.wantBody("/a", "2")
}

func TestOuterHeadersAreNotStored(t *testing.T) {
	p := forAMinute
	p.CredentialCookies = []string{"session"}
	s := newSite(t, p, func(w http.ResponseWriter, r *http.Request, call int) {
		w.Header().Add("Vary", "Accept-Language")
		w.Header().Add("X-Served-By", "handler")
		w.Header().Set("X-Frame-Options", "DENY")
		numbered(w, r, call)
	})
	behind := func(outer ...string) http.Header {
		got := serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			addLines(w.Header(), outer)
			s.ServeHTTP(w, r)
			w.Header().Set("Content-Encoding", "gzip")
		}), request(http.MethodGet, "/a"))
		want(t, 200, "1", got)
		return got.Result().Header
	}
	behind("X-Request-Id: 1", "Access-Control-Allow-Origin: https://a.example", "Vary: Origin", "Set-Cookie: id=1",
		"X-Served-By: outer", "X-Frame-Options: DENY")
	wantHeaders(t, behind("X-Request-Id: 2"), "X-Request-Id: 2", "Access-Control-Allow-Origin:", "Vary: Accept-Language",
		"Set-Cookie:", "X-Served-By: handler", "X-Frame-Options: DENY", "Content-Encoding:")
	wantHeaders(t, behind("Vary: Origin"), "Vary: Origin, Accept-Language")
}

func TestOuterMiddlewareCanMakeAResponsePersonal(t *testing.T) {
	public := forAMinute
	public.Public = true
	for _, outer := range []string{"Set-Cookie: _csrf=1", "Cache-Control: private", "Cache-Control: no-store"} {
		for second, p := range map[string]policy{"2": forAMinute, "1": public} {
			s := newSite(t, p, numbered)
			serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				addLines(w.Header(), []string{outer})
				s.ServeHTTP(w, r)
			}), request(http.MethodGet, "/a"))
			s.wantBody("/a", second)
		}
	}
}
