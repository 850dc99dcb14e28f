package httpcache_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache"
)

// down answers as a gate whose breaker is open.
func (s *site) down(target string, headers ...string) gatedReply {
	return s.through(gate{refusal: errOpen}, request(http.MethodGet, target, headers...))
}

func (s *site) wantStandIn(target, body string, headers ...string) {
	s.t.Helper()
	got := s.down(target, headers...)
	want(s.t, http.StatusOK, body, got.reply)
	wantHeaders(s.t, got.Header(), "Snowshed-Degraded: breaker")
}

func (s *site) wantNoStandIn(target string, headers ...string) {
	s.t.Helper()
	if got := s.down(target, headers...); got.err == nil {
		s.t.Errorf("%s was answered by %q", target, got.Body)
	}
}

func TestTheSiteIsPartOfTheKey(t *testing.T) {
	s := newSite(t, forAMinute, numbered)
	sites := [][]string{
		nil,
		{"X-Forwarded-Proto: http"}, {"X-Forwarded-Proto: https"}, {"X-Forwarded-Proto: https", "X-Forwarded-Proto: http"},
		{"X-Forwarded-Ssl: on"}, {"X-Url-Scheme: https"}, {"X-Forwarded-Host: a"}, {"X-Forwarded-Host: b"},
		{"X-Forwarded-Port: 8443"}, {"X-Forwarded-Prefix: /v1"}, {"X-Forwarded-Prefix: /v1", "Connection: x-forwarded-prefix"},
		{"X-Forwarded-Prefix: " + strings.Repeat("a", 500)}, {"X-Forwarded-Prefix: " + strings.Repeat("a", 501)},
		{"Forwarded: for=1.1.1.1;proto=https"}, {"Forwarded: for=1.1.1.1;proto=http"}, {"Forwarded: for=1.1.1.1;host=a"},
		{`Forwarded: for="a;proto=https;by="`}, {"X-HTTP-Method-Override: DELETE"},
	}
	for range 2 {
		for i, headers := range sites {
			s.wantBody("/a", fmt.Sprint(i+1), headers...)
		}
	}
	s.wantBody("/a", "3", "X-Forwarded-Proto: https", "X-Forwarded-For: 2.2.2.2", "X-Request-Id: 7")
	s.wantBody("/a", "14", `Forwarded: for="[::2]:80";proto=https;by=3.3.3.3`)

	secure := request(http.MethodGet, "/a")
	secure.TLS = &tls.ConnectionState{}
	want(t, http.StatusOK, fmt.Sprint(len(sites)+1), serve(s, secure))
}

func TestAWarmUpServesEverySiteButLoopsNone(t *testing.T) {
	p := forAMinute
	eachFleet(t, p, func(t *testing.T, f *fleet) {
		f.source.handle = func(w http.ResponseWriter, r *http.Request, call int) {
			if r.URL.Path == "/secure" && r.Header.Get("X-Forwarded-Proto") != "https" {
				http.Redirect(w, r, "https://example.com/secure", http.StatusMovedPermanently)
				return
			}
			numbered(w, r, call)
		}
		warmed, other := f.join(), f.join()
		warmed.get("/a", "Purpose: warm-up")
		warmed.get("/secure", "Purpose: warm-up")
		for _, in := range []*instance{warmed, other} {
			in.wantBody("/a", "1")
			in.wantBody("/a", "1", "X-Forwarded-Proto: https")
			in.wantBody("/secure", "3", "X-Forwarded-Proto: https")
		}
	})
}

func TestAWarmUpServesNoOtherHostOrPrefix(t *testing.T) {
	p := forAMinute
	s := newSite(t, p, numbered)
	s.get("/a", "Purpose: warm-up")
	s.get("/a", "Purpose: warm-up", "X-Forwarded-Host: b")
	s.wantBody("/a", "1", "X-Forwarded-Host: example.com", "X-Forwarded-Port: 443", "X-Original-Url: /a", "Cf-Visitor: x")
	s.wantBody("/a", "1", `Forwarded: proto=https;host="example.com"`)
	s.wantBody("/a", "2", "X-Forwarded-Host: b", "X-Forwarded-Proto: https")
	for i, header := range []string{"X-Forwarded-Host: c", "Forwarded: host=c", "X-Forwarded-Prefix: /v2"} {
		s.wantBody("/a", fmt.Sprint(3+i), header)
	}
}

func TestMadeUpSitesPushOutNoHotCopy(t *testing.T) {
	s := siteOn(t, newCache(t, httpcache.Config{MaxBytes: 100 << 10}), forAMinute, &source{handle: numbered})
	for i := range 2000 {
		if i%100 == 0 {
			s.wantBody("/hot", "1")
			s.wantBody("/hot", "1")
		}
		s.get("/a", fmt.Sprint("X-Host: ", i))
	}
}

func TestVaryAddsToTheKeyAndKeepsTheBypass(t *testing.T) {
	p := forAMinute
	p.Vary, p.VaryCookies, p.CredentialCookies = []string{"accept-language"}, []string{"currency"}, []string{"session"}
	s := newSite(t, p, numbered)
	for range 2 {
		s.wantBody("/a", "1")
		s.wantBody("/a", "2", "Accept-Language: de")
		s.wantBody("/a", "3", "Accept-Language: fr")
		s.wantBody("/a", "4", "Accept-Language: fr", "Cookie: currency=eur")
		s.wantBody("/a", "5", "Accept-Language: fr", "Cookie: x=1, currency=usd")
	}
	s.wantBody("/a", "4", "Accept-Language: fr", "Cookie: seen=1; currency=eur")
	s.wantBody("/a", "6", "Accept-Language: de", "Authorization: ann")
	s.wantBody("/a", "7", "Accept-Language: de", "Cookie: session=ann")
}

func TestAnonymousVisitorsCanShareACopy(t *testing.T) {
	p := forAMinute
	p.Per, p.ShareAnonymous = func(r *http.Request) string { return r.Header.Get("User") }, true
	s := newSite(t, p, numbered)
	for range 2 {
		s.wantBody("/a", "1", "User: ann")
		s.wantBody("/a", "2")
	}
	s.wantBody("/a", "3", "Authorization: unknown")
	s.wantBody("/a", "4", "Cookie: session=unknown")

	csrf := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Set-Cookie", "csrf=1")
		s.ServeHTTP(w, r)
	})
	want(t, http.StatusOK, "5", serve(csrf, request(http.MethodGet, "/form")))
	s.wantBody("/form", "6")
}

// encoding answers in the first of codings that the request names.
func encoding(vary string, codings ...string) handler {
	return func(w http.ResponseWriter, r *http.Request, call int) {
		w.Header().Set("Vary", vary)
		for _, coding := range codings {
			if strings.Contains(r.Header.Get("Accept-Encoding"), coding) {
				w.Header().Set("Content-Encoding", coding)
				break
			}
		}
		fmt.Fprint(w, w.Header().Get("Content-Encoding"), call)
	}
}

func TestAnyClientThatCanTakeAnEncodingGetsIt(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		f.source.handle = encoding("Accept-Encoding, Accept-Language", "br", "gzip")
		for _, in := range []*instance{f.join(), f.join()} {
			for _, c := range [][3]string{
				{"en", "gzip, deflate, br, zstd", "br1"}, {"en", "gzip, deflate, br", "br1"}, {"en", "BR;q=0.5", "br1"}, {"en", "*", "br1"},
				{"en", "gzip", "gzip2"}, {"en", "deflate, gzip", "gzip2"}, {"en", "gzip, br;q=0", "gzip2"}, {"en", "br;q=0.000, *", "gzip2"},
				{"en", "identity", "3"}, {"en", "", "3"}, {"en", "deflate", "3"},
				{"de", "br, gzip", "br4"}, {"de", "br", "br4"}, {"de", "", "5"}, {"de", "gzip", "5"},
				{"de", "gzip, identity;q=0", "gzip6"},
			} {
				in.wantBody("/a", c[2], "Accept-Language: "+c[0], "Accept-Encoding: "+c[1])
			}
		}
	})
}

func TestAStaleCopyStandsInForAnySpellingOfItsEncoding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, staleForLong, encoding("Accept-Encoding", "gzip"))
		s.get("/a", "Accept-Encoding: gzip, deflate, br, zstd")
		time.Sleep(time.Minute)
		s.wantStandIn("/a", "gzip1", "Accept-Encoding: gzip, deflate, br")
		s.wantNoStandIn("/a", "Accept-Encoding: br")
	})
}

func TestAnUncompressedCopyIsNotRenewedForClientsThatCompress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, staleForLong, func(w http.ResponseWriter, r *http.Request, call int) {
			if w.Header().Set("Etag", `W/"1"`); r.Header.Get("If-None-Match") != "" {
				w.WriteHeader(http.StatusNotModified)
				return
			}
			encoding("Accept-Encoding", "gzip")(w, r, call)
		})
		s.wantBody("/a", "1")
		time.Sleep(time.Minute)
		s.wantBody("/a", "gzip2", "Accept-Encoding: gzip")
	})
}

func TestCopiesFromAnOlderPolicyStandIn(t *testing.T) {
	before := policy{Lifetime: lifetime{TTL: time.Hour, StaleWhileRevalidate: time.Hour, StaleIfError: time.Hour}, IgnoreQuery: []string{"page"}}
	for name, c := range map[string]struct {
		change   func(*policy)
		standsIn bool
	}{
		"tags":        {func(p *policy) { p.TagRevision = "2" }, true},
		"query":       {func(p *policy) { p.IgnoreQuery = nil }, true},
		"credentials": {func(p *policy) { p.CredentialHeaders = []string{"X-Token"} }, false},
		"public":      {func(p *policy) { p.Public = true }, false},
		"vary":        {func(p *policy) { p.Vary = []string{"X-Tenant"} }, false},
	} {
		t.Run(name, func(t *testing.T) {
			eachFleet(t, before, func(t *testing.T, f *fleet) {
				old := f.join()
				old.get("/a")
				old.get("/b?page=2")
				c.change(&f.policy)
				for _, s := range []*site{f.join().site, siteOn(t, old.cache, f.policy, f.source)} {
					if c.standsIn {
						s.wantStandIn("/a", "1")
					} else {
						s.wantNoStandIn("/a")
					}
					if name == "query" {
						s.wantNoStandIn("/b")
					}
				}
				f.join().wantBody("/a", "3")
			})
		})
	}
}

func TestANewTagEndsCopiesFromBeforeIt(t *testing.T) {
	eachFleet(t, policy{Lifetime: lifetime{TTL: time.Hour, StaleIfError: time.Hour}}, func(t *testing.T, f *fleet) {
		old := f.join()
		serve(old.middleware(f.source), request(http.MethodGet, "/a")) // without the tag "a"
		time.Sleep(100 * time.Millisecond)
		old.invalidate("a")
		f.policy.TagRevision = "2"
		f.join().wantNoStandIn("/a")
		siteOn(t, old.cache, f.policy, f.source).wantNoStandIn("/a")
	})
}

func TestTheHeaderThatSplitsCopiesIsNamedAmongConstantOnes(t *testing.T) {
	var constant []string
	for i := range 20 {
		constant = append(constant, fmt.Sprintf("X-Fixed-%d: same", i))
	}
	cache := newCache(t, httpcache.Config{})
	for i := range 30 {
		s, name := siteOn(t, cache, forAMinute, &source{handle: numbered}), fmt.Sprint("X-Tenant-", i)
		s.get("/a", append(constant, name+": a")...)
		s.get("/a", append(constant, name+": b")...)
		if got := s.route.TopSplit(); got != (httpcache.Split{Header: name, Requests: 1}) {
			t.Errorf("%s splits the copies, but the route names %+v", name, got)
		}
	}
}
