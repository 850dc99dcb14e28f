package httpcache_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/responsecache"
)

type (
	policy   = httpcache.Policy
	lifetime = httpcache.Lifetime
	change   = httpcache.Change
	reply    = *httptest.ResponseRecorder
)

var forAMinute = policy{Lifetime: lifetime{TTL: time.Minute}}

// handler is told which of the source's calls it is serving, from 1.
type handler func(w http.ResponseWriter, r *http.Request, call int)

func numbered(w http.ResponseWriter, _ *http.Request, call int) { fmt.Fprint(w, call) }

// slowly takes a second before next, so that other requests can join.
func slowly(next handler) handler {
	return func(w http.ResponseWriter, r *http.Request, call int) {
		time.Sleep(time.Second)
		next(w, r, call)
	}
}

// withHeaders is numbered with headers written as "Name: value".
func withHeaders(lines ...string) handler {
	return func(w http.ResponseWriter, r *http.Request, call int) {
		addLines(w.Header(), lines)
		numbered(w, r, call)
	}
}

func addLines(h http.Header, lines []string) {
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ":")
		h.Add(name, strings.TrimSpace(value))
	}
}

// source is a handler that counts its calls. Sites may share one.
type source struct {
	handle handler
	count  atomic.Int64
}

func (s *source) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.handle(w, r, int(s.count.Add(1)))
}

func (s *source) calls() int { return int(s.count.Load()) }

// caller takes the cache's steps for one request, as the gateway does.
type caller struct {
	miss httpcache.Miss
	// handle runs the handler, and its error voids the response.
	handle func(w http.ResponseWriter, r *http.Request, fill *httpcache.Fill) error
	// admit, if set, may refuse the request after it has become the leader.
	admit func() error
}

func (c caller) serve(rt *httpcache.Route, w http.ResponseWriter, r *http.Request) (httpcache.Answer, error) {
	lookup := rt.Lookup(r.Context(), w, r, nil, nil)
	if lookup.Hit() {
		return lookup.Send(), nil
	}
	answer, fill, err := lookup.Join(r.Context(), c.miss)
	if fill == nil {
		return answer, nil
	}
	if err == nil && fill.CanWait() {
		refresh, _, r := fill.InBackground()
		go func() {
			defer func() { _ = recover() }()
			_, _ = c.lead(refresh, r)
		}()
		return fill.SendCopy(), nil
	}
	if err == nil {
		if answer, err = c.lead(fill, r); err == nil {
			return answer, nil
		}
	}
	if fill.Sent() {
		return httpcache.Answer{Lost: true}, err
	}
	if answer = fill.Stale(reasonOf(err)); answer.Status != 0 {
		return answer, nil
	}
	return answer, err
}

func (c caller) lead(fill *httpcache.Fill, r *http.Request) (_ httpcache.Answer, err error) {
	defer func() { fill.Abandon(cmp.Or(err, httpcache.ErrInterrupted)) }()
	if c.miss.Refusal != nil {
		return httpcache.Answer{}, c.miss.Refusal
	}
	if c.admit != nil {
		if err := c.admit(); err != nil {
			return httpcache.Answer{}, err
		}
	}
	w, r := fill.Begin(r.Context())
	if err := c.handle(w, r, fill); err != nil {
		return httpcache.Answer{}, err
	}
	return fill.Commit(false)
}

func reasonOf(err error) string {
	if errors.Is(err, httpcache.ErrServerError) || errors.Is(err, httpcache.ErrCutOff) {
		return "backend-error"
	}
	return err.Error()
}

func calling(h http.Handler, tag string) caller {
	return caller{miss: httpcache.Miss{Tags: []string{tag}}, handle: func(w http.ResponseWriter, r *http.Request, _ *httpcache.Fill) error {
		h.ServeHTTP(w, r)
		return nil
	}}
}

// site is one cached route in front of a source.
type site struct {
	*source
	t          testing.TB
	cache      *httpcache.Cache
	route      *httpcache.Route
	lifetime   lifetime
	background bool
}

func newCache(t testing.TB, cfg httpcache.Config) *httpcache.Cache {
	t.Helper()
	cache, err := httpcache.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		_ = cache.Shutdown(ctx) // some tests end with Redis away
	})
	return cache
}

func siteOn(t testing.TB, cache *httpcache.Cache, p policy, src *source) *site {
	t.Helper()
	route, err := cache.Route("site", p)
	if err != nil {
		t.Fatal(err)
	}
	return &site{source: src, t: t, cache: cache, route: route, lifetime: p.Lifetime}
}

func newSite(t testing.TB, p policy, handle handler) *site {
	t.Helper()
	return siteOn(t, newCache(t, httpcache.Config{}), p, &source{handle: handle})
}

// callerFor tags each response with its path, less the slash. A request with the header Purpose is a warm-up.
func (s *site) callerFor(r *http.Request) caller {
	c := calling(s.source, r.URL.Path[1:])
	c.miss.Background, c.miss.WarmUp, c.miss.NotFoundTags = s.background, r.Header.Get("Purpose") != "", []string{"absent"}
	return c
}

// ServeHTTP answers 503 when the cache has no answer.
func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer, err := s.callerFor(r).serve(s.route, w, r)
	if answer.Lost {
		panic(http.ErrAbortHandler)
	}
	if err != nil {
		http.Error(w, reasonOf(err), http.StatusServiceUnavailable)
	}
}

// middleware is the public way to cache next, under the site's lifetime.
func (s *site) middleware(next http.Handler) http.Handler {
	route, err := (*responsecache.Cache)(s.cache).Route("site", responsecache.Policy{Lifetime: responsecache.Lifetime(s.lifetime)})
	if err != nil {
		s.t.Fatal(err)
	}
	return route.Middleware(next)
}

func request(method, target string, headers ...string) *http.Request {
	r := httptest.NewRequest(method, target, nil)
	addLines(r.Header, headers)
	return r
}

// panicked is the status of a reply whose handler panicked.
const panicked = -1

func serve(h http.Handler, r *http.Request) (w reply) {
	w = httptest.NewRecorder()
	defer func() {
		if recover() != nil {
			w.Code = panicked
		}
	}()
	h.ServeHTTP(w, r)
	return w
}

func (s *site) get(target string, headers ...string) reply {
	return serve(s, request(http.MethodGet, target, headers...))
}

// start sends r, and returns the wait for its reply.
func (s *site) start(r *http.Request) (wait func() reply) {
	done := make(chan reply, 1)
	go func() { done <- serve(s, r) }()
	return sync.OnceValue(func() reply { return <-done })
}

// lead starts a GET and lets it run until it blocks. It needs a bubble.
func (s *site) lead(target string, headers ...string) (wait func() reply) {
	wait = s.start(request(http.MethodGet, target, headers...))
	synctest.Wait()
	return wait
}

func together(n int, send func(i int) reply) []reply {
	replies := make([]reply, n)
	var all sync.WaitGroup
	for i := range replies {
		all.Go(func() { replies[i] = send(i) })
	}
	all.Wait()
	return replies
}

func (s *site) crowd(n int, target string) []reply {
	return together(n, func(int) reply { return s.get(target) })
}

func (s *site) invalidate(tags ...string) (shared bool) {
	return s.cache.Invalidate(context.Background(), change{Tags: tags})
}

func (s *site) expire(tags ...string) {
	s.cache.Invalidate(context.Background(), change{StaleTags: tags})
}

func (s *site) wantCalls(want int) {
	s.t.Helper()
	if got := s.calls(); got != want {
		s.t.Errorf("the source had %d calls, want %d", got, want)
	}
}

// wantBody sends a GET, which must yield a 200 with that body.
func (s *site) wantBody(target, body string, headers ...string) reply {
	s.t.Helper()
	got := s.get(target, headers...)
	want(s.t, http.StatusOK, body, got)
	return got
}

func want(t testing.TB, status int, body string, replies ...reply) {
	t.Helper()
	for _, got := range replies {
		if got.Code != status || got.Body.String() != body {
			t.Errorf("got %d %.60q (%s), want %d %.60q", got.Code, got.Body, got.Header().Get("Cache-Status"), status, body)
			return
		}
	}
}

// wantHeaders takes "Name: value", with several lines joined by ", ", or "Name:" for none.
func wantHeaders(t testing.TB, h http.Header, lines ...string) {
	t.Helper()
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ":")
		if got := strings.Join(h.Values(name), ", "); got != strings.TrimSpace(value) {
			t.Errorf("%s is %q, want %q", name, got, strings.TrimSpace(value))
		}
	}
}

// inBubble is a subtest under synctest.
func inBubble(t *testing.T, name string, test func(t *testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}
