package httpcache_test

import (
	"net/http"
	"testing"
)

type discard http.Header

func (d discard) Header() http.Header       { return http.Header(d) }
func (discard) WriteHeader(int)             {}
func (discard) Write(p []byte) (int, error) { return len(p), nil }

func BenchmarkHit(b *testing.B) {
	browser := []string{
		"Accept: */*", "Accept-Encoding: gzip, deflate, br, zstd", "Accept-Language: en", "User-Agent: b", "Referer: /",
		"Sec-Fetch-Dest: empty", "Sec-Fetch-Mode: cors", "Sec-Fetch-Site: same-origin", "Connection: keep-alive",
		"X-Forwarded-For: 192.0.2.7", "X-Forwarded-Proto: https", "X-Forwarded-Port: 443",
	}
	for _, c := range []struct {
		name              string
		request, response []string
	}{
		{"bare", nil, nil},
		{"client", []string{"Accept-Encoding: gzip", "User-Agent: c"}, nil},
		{"browser", browser, nil},
		{"browser-gzip", browser, []string{"Content-Encoding: gzip"}},
	} {
		b.Run(c.name, func(b *testing.B) {
			s := newSite(b, forAMinute, withHeaders(c.response...))
			h, r, w := s.middleware(s.source), request(http.MethodGet, "/a", c.request...), discard{}
			b.ReportAllocs()
			for b.Loop() {
				clear(w)
				h.ServeHTTP(w, r)
			}
		})
	}
}
