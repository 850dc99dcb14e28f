package gateway_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/responsecache"
)

func TestCache(t *testing.T) { runScenarios(t, append(cacheScenarios, firstRequestScenarios()...)) }

// firstRequestScenarios show that the others get a right and whole answer, whatever came first.
func firstRequestScenarios() (all []scenario) {
	for name, first := range map[string]struct {
		request []string
		status  int // 0: anything
		calls   int32
	}{
		"plain":       {[]string{"/a"}, 200, 1},
		"HEAD":        {[]string{"HEAD /a"}, 200, 2},
		"ranged":      {[]string{"/a", "Range: bytes=0-1"}, 206, 2},
		"conditional": {[]string{"/a", `If-None-Match: "v"`}, 304, 1},
		"cancelled":   {[]string{"/a"}, 0, 1},
		"cut off":     {[]string{"/a", "Do: cut off"}, 503, 2},
		"stalled":     {[]string{"/a", "Do: stall"}, 503, 2},
		"streamed":    {[]string{"/a", "Do: stream"}, 200, 0},
		"hung":        {[]string{"/a", "Take: 1h"}, 503, 2},
		"panicking":   {[]string{"/a", "Do: panic"}, 0, 0},
	} {
		all = append(all, scenario{
			name:   "first request " + name,
			config: `{backends: {db: {timeout: 1s, concurrency: 8, queue: {}}}, routes: [{match: /a, backend: db, cache: {ttl: 1m}}]}`,
			run: func(s *site) {
				s.handle(func(w http.ResponseWriter, r *http.Request) {
					time.Sleep(100 * time.Millisecond)
					if r.Header.Get("Do")+r.Header.Get("Take") != "" {
						obey(w, r)
						return
					}
					w.Header().Set("ETag", `"v"`)
					http.ServeContent(w, r, "a.txt", time.Time{}, strings.NewReader("the whole"))
				})
				leader := s.start(first.request[0], first.request[1:]...)
				others := []pending{s.start("/a"), s.start("/a"), s.start("/a")}
				if name == "cancelled" {
					leader.hangUp()
				}
				for _, other := range others {
					if got := other.wait(); name == "panicking" && s.proxied {
						got.busy("backend-error") // to a proxy, it is a backend that cannot be reached
					} else {
						got.says("the whole")
					}
				}
				if got := leader.wait(); first.status != 0 {
					got.is(first.status)
				}
				if first.calls != 0 {
					s.called(first.calls)
				}
			},
		})
	}
	return all
}

var cacheScenarios = []scenario{{
	name: "hit and expiry", config: `routes: [{match: /a, cache: {ttl: 5s, ignore_query: ["utm_*"]}}]`,
	run: func(s *site) {
		s.do("/a").says("call 1").has("Cache-Status", "snowshed; fwd=uri-miss; fwd-status=200; stored")
		s.outcome("served 200")
		time.Sleep(2 * time.Second)
		s.do("/a?utm_source=x").says("call 1").has("Age", "2").has("Cache-Status", "snowshed; hit; ttl=3")
		s.outcome("fresh 200")
		s.do("HEAD /a").says("").has("Call", "1")
		s.do("/a?page=2").says("call 2")
		time.Sleep(3 * time.Second)
		s.do("/a").says("call 3")
	},
}, {
	name: "negative", config: `routes: [{match: /a, cache: {ttl: 1m, negative_ttl: 1s}}]`,
	run: func(s *site) {
		s.do("/a", "Do: 404").is(404)
		s.do("/a").is(404)
		time.Sleep(time.Second)
		s.do("/a").says("call 2")
	},
}, {
	name: "one request refreshes a stale copy", config: `routes: [{match: /a, cache: {ttl: 1s, stale_while_revalidate: 1m}}]`,
	run: func(s *site) {
		s.do("/a")
		time.Sleep(2 * time.Second)
		refresher := s.start("/a", "Take: 500ms")
		s.do("/a").says("call 1").after(0).has("Snowshed-Degraded", "")
		s.outcome("stale 200")
		if s.proxied {
			refresher.wait().says("call 1").after(0)
		} else {
			refresher.wait().says("call 2")
		}
		time.Sleep(600 * time.Millisecond)
		s.do("/a").says("call 2")
	},
}, {
	name:   "a leader that leaves the queue strands nobody",
	config: `{backends: {db: {concurrency: 1, queue: {}}}, routes: [{match: "/:id", backend: db, cache: {ttl: 1m}}]}`,
	run: func(s *site) {
		s.start("/other", "Take: 50ms")
		leader, follower := s.start("/a"), s.start("/a")
		leader.hangUp()
		follower.wait().says("call 2")
	},
}, {
	name: "waiters take the ladder after an error", config: `routes: [{match: /a, cache: {ttl: 1m}}]`,
	run: func(s *site) {
		leader, follower := s.start("/a", "Take: 50ms", "Do: 500"), s.start("/a")
		leader.wait().is(500).mentions("call 1")
		follower.wait().busy("backend-error")
		s.called(1)
	},
}, {
	name: "credentials neither read, fill nor join", config: `{credentials: {headers: [X-Token]}, routes: [{match: /a, cache: {ttl: 1m}}]}`,
	run: func(s *site) {
		private := s.start("/a", "Authorization: ann", "Take: 1s")
		s.do("/a").says("call 2").after(0)
		private.wait().says("call 1")
		for i, credential := range []string{"Authorization: x", "X-Api-Key: x", "X-Token: x", "Cookie: any=x", "User: ann"} {
			s.do("/a", credential).says(fmt.Sprint("call ", i+3)).has("Cache-Status", "snowshed; fwd=bypass; detail=credentials")
		}
		s.do("/a").says("call 2")
	},
}, {
	name: "per and public",
	config: `routes: [{match: /me, cache: {ttl: 1m, per: identity}}, {match: /key, cache: {ttl: 1m, per: "header:x-key"}},
		{match: /all, cache: {ttl: 1m, public: true}}]`,
	run: func(s *site) {
		for range 2 {
			s.do("/me", "User: ann").says("call 1")
			s.do("/me", "User: bob").says("call 2")
			s.do("/key", "X-Key: ann").says("call 3")
			s.do("/all", "User: ann").says("call 4")
			s.do("/all", "Authorization: bob").says("call 4")
		}
		s.do("/me").says("call 5")
		s.do("/me").says("call 6")
		s.do("/key", "X-Key: ann", "X-Key: bob").says("call 7")
	},
}, {
	name: "a cookie is not shared with waiters", config: `routes: [{match: /a, cache: {ttl: 1m}}]`,
	run: func(s *site) {
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Set-Cookie", "id="+w.Header().Get("Call"))
			obey(w, r)
		})
		leader, follower := s.start("/a", "Take: 50ms"), s.start("/a")
		leader.wait().says("call 1").has("Set-Cookie", "id=1")
		follower.wait().says("call 2").has("Set-Cookie", "id=2")
	},
}, {
	name: "a handler's own tags", config: `routes: [{match: /a, cache: {ttl: 1m}}]`, inProcess: true,
	run: func(s *site) {
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			responsecache.AddTags(r.Context(), "p:7")
			obey(w, r)
		})
		s.do("/a")
		s.do("/a").says("call 1")
		must(s.T, s.gw.Invalidate(s.Context(), "p:7"))
		s.do("/a").says("call 2")
	},
}}
