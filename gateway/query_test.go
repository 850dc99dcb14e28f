package gateway_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

// ask sends a body, with no length if the first header is "chunked".
func (s *site) ask(line, body string, headers ...string) reply {
	r := newRequest(s.Context(), line, headers...)
	r.Body, r.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
	if r.Header["Chunked"] != nil {
		r.ContentLength = -1
		r.Header.Del("Chunked")
	}
	return s.send(r).wait()
}

func TestReadsWithABody(t *testing.T) {
	const search = `{backends: {db: {timeout: 1s}}, routes: [{match: /search, backend: db, read_only: true, cache: {ttl: 1m, stale_if_error: 1h}, fallback: {body: none}}]}`
	repeat := func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %.8s %d", w.Header().Get("Call"), body, len(body))
	}
	runScenarios(t, []scenario{{
		name: "are cached by their body and its type", config: search,
		run: func(s *site) {
			s.handle(repeat)
			s.do("/search").says("1  0")
			s.ask("POST /search", "cats").says("2 cats 4")
			s.ask("POST /search", "dogs", "chunked").says("3 dogs 4")
			s.ask("POST /search", "cats", "Content-Type: text/csv").says("4 cats 4")
			s.ask("POST /search", "cats", "chunked").says("2 cats 4")
			s.ask("POST /search", "dogs").says("3 dogs 4")
			s.ask("POST /search", "cats", "Authorization: ann").says("5 cats 4")
			s.do("/search").says("1  0")
		},
	}, {
		name: "a large body bypasses the cache, arrives whole, and invalidates nothing", config: search,
		run: func(s *site) {
			s.handle(repeat)
			s.ask("POST /search", "cats").says("1 cats 4")
			large := strings.Repeat("x", 70_000)
			s.ask("POST /search", large).says("2 xxxxxxxx 70000").has("Cache-Status", "snowshed; fwd=bypass; detail=request-body")
			s.ask("POST /search", large, "chunked").says("3 xxxxxxxx 70000")
			s.ask("POST /search", large, "chunked").says("4 xxxxxxxx 70000")
			s.ask("POST /search", "cats").says("1 cats 4")
		},
	}, {
		name: "get stale copies and fallbacks", config: search,
		run: func(s *site) {
			s.ask("POST /search", "cats").says("call 1")
			time.Sleep(2 * time.Minute)
			s.ask("POST /search", "cats", "Do: 500").says("call 1").has("Snowshed-Degraded", "backend-error")
			s.ask("POST /search", "dogs", "Do: 500").says("none")
			s.handle(func(http.ResponseWriter, *http.Request) { time.Sleep(10 * time.Second) })
			if took := s.ask("POST /search", "cats").says("call 1").took; took > 2*time.Second {
				s.Errorf("waited %v for a handler that ignores its timeout", took)
			}
		},
	}, {
		name: "other methods of the route still write", config: search,
		run: func(s *site) {
			s.ask("POST /search", "cats").says("call 1")
			s.ask("PUT /search", "cats").says("call 2")
			s.ask("PUT /search", "cats").says("call 3")
			s.ask("POST /search", "cats").says("call 4")
		},
	}, {
		name: "QUERY needs no setting, and POST does", config: `routes: [{match: /search, cache: {ttl: 1m}}]`, only: "nethttp",
		run: func(s *site) {
			s.ask("QUERY /search", "cats").says("call 1")
			s.ask("QUERY /search", "dogs").says("call 2")
			s.ask("QUERY /search", "cats").says("call 1")
			s.ask("POST /search", "cats").says("call 3")
			s.ask("POST /search", "cats").says("call 4")
		},
	}, {
		name: "a background refresh sends the body again", only: "proxy",
		config: `routes: [{match: POST /search, read_only: true, cache: {ttl: 1s, stale_while_revalidate: 1m}}]`,
		run: func(s *site) {
			s.handle(repeat)
			s.ask("POST /search", "cats").says("1 cats 4")
			time.Sleep(2 * time.Second)
			s.ask("POST /search", "cats").says("1 cats 4")
			s.ask("POST /search", "cats").says("2 cats 4")
		},
	}})
}

func TestReadOnlyContradictsWrites(t *testing.T) {
	for route, want := range map[string]string{
		"match: DELETE /a, read_only: true":                 "is for a POST",
		"match: POST /a, read_only: true, invalidates: [a]": "contradicts",
		"match: POST /a, read_only: true, idempotency: {}":  "only reads",
		"match: POST /a, cache: {ttl: 1s}":                  "read_only: true",
	} {
		if _, err := gateway.ParseConfig([]byte("routes: [{" + route + "}]")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", route, err, want)
		}
	}
}
