package gateway_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

// order posts a body, and returns the answer's status and body as one text.
func (s *site) order(ctx context.Context, body string, header ...string) (string, http.Header) {
	// A connection in memory has no buffer, so a backend that answers without reading the body can break the proxy's write.
	app := *s.app.Load()
	s.handle(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		app(w, r)
	})
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://site.test/orders", strings.NewReader(body))
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	r.Host = r.Header.Get("Site")
	r.Header.Del("Site")
	res, err := s.transport.RoundTrip(r)
	if err != nil {
		return "no answer", nil
	}
	defer res.Body.Close()
	text, _ := io.ReadAll(res.Body)
	return fmt.Sprint(res.StatusCode, " ", string(text)), res.Header
}

func (s *site) orders(want, body, key string, header ...string) http.Header {
	s.Helper()
	if key != "" {
		header = append(header, "Idempotency-Key", key)
	}
	got, h := s.order(s.Context(), body, header...)
	if !strings.HasPrefix(got, want) {
		s.Errorf("key %q with %q: got %.100q, want %q", key, header, got, want)
	}
	return h
}

func TestIdempotency(t *testing.T) {
	const usual = `routes: [{match: POST /orders, timeout: 10s, idempotency: {ttl: 1h, max_body: 1KiB}}]`
	runScenarios(t, []scenario{
		{name: "a repeat gets the first answer", config: usual, run: func(s *site) {
			s.orders("201 call 1", "skis", "k", "Do", "201")
			h := s.orders("201 call 1", "skis", `"k"`, "Do", "201", "X-Attempt", "2")
			equal(s, "headers", h.Get("Idempotent-Replayed")+h.Get("Call"), "true1")
			s.outcome("repeated 201")
			s.orders("422", "boots", "k", "Do", "201")
			s.orders("200 call 2", "skis", "")
			time.Sleep(time.Hour)
			s.orders("201 call 3", "skis", "k", "Do", "201")
		}},
		{name: "a key is its caller's own", config: usual, run: func(s *site) {
			for i, who := range [][]string{{}, {"Peer", "192.0.2.2:1"}, {"Authorization", "a"}, {"Authorization", "b"}, {"Cookie", "a=1"}, {"User", "ann"}} {
				s.orders(fmt.Sprint("200 call ", i+1), "skis", "k", who...)
			}
			s.orders("200 call 3", "skis", "k", "Authorization", "a", "Cookie", "_ga=2")
			s.orders("200 call 6", "skis", "k", "User", "ann", "Authorization", "renewed")
		}},
		{name: "users whom any header tells apart never share an answer", config: usual, run: func(s *site) {
			calls := 0
			for _, header := range []string{"X-Auth-Token", "Api-Key", "X-Tenant"} {
				for _, user := range []string{"ann", "bob"} {
					calls++
					s.orders(fmt.Sprint("200 call ", calls), "skis", "k", header, user)
					s.orders(fmt.Sprint("200 call ", calls), "skis", "k", header, user)
				}
			}
			s.orders("200 call 7", "skis", "k", "X-On-Behalf-Of", "ann")
			s.orders("409", "skis", "k", "X-On-Behalf-Of", "bob")
			s.orders("409", "skis", "k")
			s.called(7)
		}},
		{name: "users whom a certificate tells apart never share an answer", config: usual, run: func(s *site) {
			server := s.server
			s.server = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				r.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Raw: []byte(r.UserAgent())}}}
				server.ServeHTTP(w, r)
			})
			for range 2 {
				s.orders("200 call 1", "skis", "k", "User-Agent", "ann")
				s.orders("200 call 2", "skis", "k", "User-Agent", "bob")
			}
		}},
		{name: "a random key is a retry whoever sends it", config: usual, run: func(s *site) {
			const key = "8e03978e-40d5-43e8-bc93-6894a57f9324"
			s.orders("200 call 1", "skis", key, "Authorization", "old", "Cookie", "session=1")
			s.orders("200 call 1", "skis", key, "Authorization", "old", "Cookie", "session=2")
			for _, who := range [][]string{{"Authorization", "new"}, {"X-Tenant", "another"}, {"Peer", "192.0.2.2:1"}} {
				got, h := s.order(s.Context(), "skis", append(who, "Idempotency-Key", key)...)
				if !strings.HasPrefix(got, "409") || !strings.Contains(got, "was done") || h.Get("Retry-After")+h.Get("Call") != "" {
					s.Errorf("%q got %q with %v", who, got, h)
				}
			}
			s.called(1)
		}},
		{name: "a retry's fields may come in another order", config: usual, run: func(s *site) {
			s.orders("200 call 1", `{"item":"skis","count":2}`, "json")
			s.orders("200 call 1", `{"count": 2, "item": "skis"}`, "json")
			s.orders("422", `{"count":3,"item":"skis"}`, "json")
			for _, form := range []string{"item=skis&count=2", "count=2&item=skis"} {
				s.orders("200 call 2", form, "form", "Content-Type", "application/x-www-form-urlencoded")
			}
		}},
		{name: "one site's answer does not go to another", config: usual, run: func(s *site) {
			s.orders("200 call 1", "skis", "k", "Site", "ann.test")
			s.orders("200 call 1", "skis", "k", "Site", "ANN.test:8080")
			s.orders("422", "skis", "k", "Site", "bob.test")
			s.orders("200 call 2", "skis", "direct", "Site", "192.0.2.7:8080")
			s.orders("200 call 2", "skis", "direct", "Site", "[2001:db8::8]")
		}},
		{name: "a write outlasts its client", config: usual, run: func(s *site) {
			ctx, cancel := context.WithTimeout(s.Context(), time.Second)
			defer cancel()
			s.order(ctx, "skis", "Idempotency-Key", "k", "Take", "3s")
			equal(s, "Retry-After", s.orders("409", "skis", "k", "Take", "3s").Get("Retry-After"), "1")
			time.Sleep(3 * time.Second)
			s.orders("200 call 1", "skis", "k", "Take", "3s")
		}},
		{name: "failures are not remembered", config: `routes: [{match: POST /orders, timeout: 10s, idempotency: {}, fallback: {status: 403}}]`, run: func(s *site) {
			s.orders("403", "skis", "k", "Do", "500")
			s.orders("403", "skis", "k", "Do", "panic")
			s.orders("403", "skis", "k", "Take", "15s")
			s.orders("429", "skis", "k", "Do", "429")
			s.orders("404 call 5", "skis", "k", "Do", "404")
			s.orders("404 call 5", "skis", "k", "Do", "404")
		}},
		{name: "a write whose answer is lost does not run again", config: usual, run: func(s *site) {
			s.order(s.Context(), "skis", "Idempotency-Key", "cut", "Do", "cut off")
			s.handle(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("x", 2000)) })
			s.orders("200 "+strings.Repeat("x", 2000), "skis", "large", "Do", "cut off")
			for _, key := range []string{"cut", "large"} {
				equal(s, key, s.orders("200 ", "skis", key, "Do", "cut off").Get("Snowshed-Body"), "omitted")
			}
			s.called(2)
		}},
		{name: "only a known caller gets its cookie again", config: usual, run: func(s *site) {
			s.handle(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Set-Cookie", "cart=1") })
			for _, c := range [][2]string{{"", "cart=1"}, {"", ""}, {"ann", "cart=1"}, {"ann", "cart=1"}} {
				equal(s, "cookie", s.orders("200", "", "k", "User", c[0]).Get("Set-Cookie"), c[1])
			}
		}},
		{name: "bad input", config: `routes: [{match: POST /orders, idempotency: {required: true, max_body: 1KiB}}]`, run: func(s *site) {
			s.orders("400", "skis", "")
			s.orders("400", "skis", strings.Repeat("k", 256))
			s.orders("413", strings.Repeat("x", 1025), "k")
			s.outcome("rejected 413")
			s.orders("200 call 1", strings.Repeat("x", 1024), "k")
		}},
		{name: "shadow changes nothing", config: `routes: [{match: POST /orders, mode: shadow, idempotency: {required: true}}]`, run: func(s *site) {
			s.orders("200 call 1", "skis", "")
			s.outcome("rejected 200")
			s.orders("200 call 2", "skis", "k")
			s.orders("200 call 3", "skis", "k")
		}},
	})
}
