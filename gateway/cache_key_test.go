package gateway_test

import (
	"compress/gzip"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov4"
)

func TestCacheKeys(t *testing.T) { runScenarios(t, cacheKeyScenarios) }

var cacheKeyScenarios = []scenario{{
	name: "a warm-up serves clients behind a proxy, whose sites stay apart", config: `routes: [{match: /a, cache: {ttl: 1m}}]`,
	run: func(s *site) {
		_, err := s.gw.Warm(s.Context(), s.server, slices.Values([]*http.Request{newRequest(s.Context(), "/a")}), nil)
		must(s.T, err)
		s.do("/a", "X-Forwarded-Proto: https").says("call 1")
		time.Sleep(time.Minute)
		s.do("/a", "X-Forwarded-Proto: http", "Do: 301").is(301)
		s.do("/a", "X-Forwarded-Proto: https").is(200).says("call 3")
	},
}, {
	name:   "vary",
	config: `{credentials: {cookies: [session]}, routes: [{match: /a, cache: {ttl: 1m, vary: [accept-language, "cookie:currency"]}}]}`,
	run: func(s *site) {
		for range 2 {
			s.do("/a", "Accept-Language: de").says("call 1")
			s.do("/a", "Accept-Language: fr").says("call 2")
			s.do("/a", "Accept-Language: fr", "Cookie: currency=eur").says("call 3")
		}
		s.do("/a", "Accept-Language: de", "Authorization: ann").says("call 4")
	},
}, {
	name: "anonymous visitors share a copy", config: `routes: [{match: /a, cache: {ttl: 1m, per: "header:X-Token", share_anonymous: true}}]`,
	run: func(s *site) {
		s.handle(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, "for "+r.Header.Get("X-Token")) })
		twice := newRequest(s.Context(), "/a")
		twice.Header["X-Token"] = []string{"ann", "ann"}
		response, err := s.transport.RoundTrip(twice)
		must(s.T, err)
		must(s.T, response.Body.Close())
		s.do("/a").says("for ")
		s.do("/a").says("for ")
		s.do("/a", "X-Token: ann").says("for ann")
		s.called(3)
	},
}, {
	name: "tags from the identity and the query",
	config: `routes: [
	{match: GET /a, cache: {ttl: 1m, per: identity, tags: ["user:{identity}:{query:list}"]}},
	{match: POST /b, invalidates: ["user:{identity}:{query:list}"]}]`,
	run: func(s *site) {
		s.do("/a?list=1", "User: ann")
		s.do("/a?list=2", "User: ann")
		s.do("/a?list=1", "User: bob")
		s.do("POST /b?list=1", "User: ann")
		s.do("/a?list=1", "User: ann").says("call 5")
		s.do("/a?list=2", "User: ann").says("call 2")
		s.do("/a?list=1", "User: bob").says("call 3")
	},
}, {
	name: "a reload that adds a tag keeps the stale copies", config: `routes: [{match: /a, cache: {ttl: 1m, stale_if_error: 1h}}]`,
	run: func(s *site) {
		s.do("/a")
		must(s.T, s.gw.Reload(parse(s.T, `routes: [{match: /a, cache: {ttl: 1m, stale_if_error: 1h, tags: [new]}}]`)))
		s.do("/a", "Do: 500").says("call 1").degraded("backend-error")
		s.do("/a").says("call 3")
	},
}, {
	name: "CDN-Cache-Control", config: `routes: [{match: /a, cache: {ttl: 1s, cdn_cache_control: true}}]`,
	run: func(s *site) {
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("CDN-Cache-Control", "max-age=60")
			w.Header().Set("Cache-Control", "no-cache")
			obey(w, r)
		})
		s.do("/a")
		time.Sleep(59 * time.Second)
		s.do("/a").says("call 1").has("Cache-Control", "no-cache")
	},
}, {
	name: "a new id ends its cached 404", adjust: listOneID,
	config: `{filters: {ids: {capacity: 100}}, routes: [
	{match: "GET /p/:id", cache: {ttl: 1m, negative_ttl: 1m}, exists: {filter: ids, param: id}},
	{match: POST /p, creates: {filter: ids, from: "header:Id"}},
	{match: "PUT /new/:id", creates: {filter: ids, from: "param:id"}}]}`,
	run: func(s *site) {
		synctest.Wait()
		add := func(ids ...string) { must(s.T, s.gw.AddIDs(s.Context(), "ids", ids...)) }
		add("a", "b", "c", "d", "e")
		kept := s.do("/p/1").is(200).body
		for _, c := range []struct {
			id     string
			create func()
			alone  bool
		}{
			{"a", func() { s.do("PUT /new/a", "Do: 201") }, true},
			{"b", func() { add("b") }, true},
			{"c", func() { add(slices.Repeat([]string{"c"}, 100)...) }, false},
			{"d", func() { s.do("POST /p", "Do: 201") }, false}, // it does not say which id
		} {
			s.do("/p/e", "Do: 404")
			s.do("/p/"+c.id, "Do: 404")
			s.do("/p/" + c.id).is(404)
			c.create()
			s.do("/p/" + c.id).is(200)
			if c.alone {
				s.do("/p/e").is(404)
			}
		}
		s.do("/p/1").says(kept)
	},
}}

func TestMistakesInACacheKeyAreNamed(t *testing.T) {
	for cache, want := range map[string]string{
		`{share_anonymous: true}`:                   "needs per",
		`{vary: [identity]}`:                        "write per: identity",
		`{vary: ["query:a"]}`:                       "use one of header:NAME, cookie:NAME",
		`{tags: ["{identity}"]}`:                    "needs per: identity",
		`{tags: ["{query:a}"], query: [b]}`:         "left out of the key",
		`{tags: ["{query:a}"], ignore_query: [a*]}`: "left out of the key",
		`{tags: ["{header:A}"]}`:                    "{identity} or {query:NAME}",
	} {
		if _, err := gateway.ParseConfig([]byte(`routes: [{match: /a, cache: ` + cache + `}]`)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", cache, err, want)
		}
	}
}

func TestARangeUnderEchosGzipGetsTheWholeBody(t *testing.T) {
	gw, err := gateway.New(nil, parse(t, `routes: [{match: /a, cache: {ttl: 1m}}]`))
	must(t, err)
	defer func() { _ = gw.Shutdown(context.Background()) }()
	page, e := strings.Repeat("snow ", 100), echo.New()
	e.Use(middleware.Gzip(), echov4.Middleware(gw))
	e.GET("/a", func(c echo.Context) error { return c.String(http.StatusOK, page) })
	get := func(headers ...string) *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		e.ServeHTTP(w, newRequest(t.Context(), "/a", headers...))
		return w
	}
	get()
	equal(t, "a plain range", get("Range: bytes=0-3").Body.String(), "snow")
	w := get("Range: bytes=0-3", "Accept-Encoding: gzip")
	equal(t, "status", w.Code, http.StatusOK)
	body, err := gzip.NewReader(w.Body)
	must(t, err)
	got, err := io.ReadAll(body)
	must(t, err)
	equal(t, "body", string(got), page)
}
