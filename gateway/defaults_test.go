package gateway_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

// Every config here is one that a user writes first.

func echoHeaders(names ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "for ")
		for _, name := range names {
			fmt.Fprint(w, r.Header.Get(name))
		}
	}
}

func (s *site) unshared() gateway.Unshared {
	s.Helper()
	u := s.gw.Status().Routes[0].Unshared
	if u == nil {
		s.Fatal("the status names no header")
	}
	return *u
}

func TestUsersStayApart(t *testing.T) {
	const cached = `routes: [{match: "/p/:id", cache: {ttl: 1m}}]`
	runScenarios(t, []scenario{{
		name: "whatever header tells them apart", config: cached,
		run: func(s *site) {
			names := []string{"X-Auth-Token", "Api-Key", "X-Auth-Request-Email", "X-Tenant", "X-Forwarded-Email"}
			s.handle(echoHeaders(names...))
			for _, name := range names {
				s.do("/p/"+name, name+": ann").says("for ann")
				s.do("/p/"+name, name+": bob").says("for bob")
				s.do("/p/" + name).says("for ")
			}
			s.called(15)
			s.do("/p/X-Tenant", "X-Tenant: ann").says("for ann")
			s.called(15)
			s.do("/p/Api-Key", "Api-Key: ann").has("Cache-Status", "snowshed; fwd=bypass; detail=credentials")
		},
	}, {
		name: "browsers behind a CDN share one copy", config: cached,
		run: func(s *site) {
			for i := range 5 {
				var headers []string
				for name := range strings.FieldsSeq(`User-Agent Referer Accept-Language Sec-Ch-Ua Sec-Ch-Ua-Model Sec-Fetch-User Priority
					X-Request-Id Traceparent X-Amzn-Trace-Id X-B3-Spanid Cf-Ray Cf-Connecting-Ip Cloudfront-Viewer-City`) {
					headers = append(headers, fmt.Sprint(name, ": ", i))
				}
				s.do("/p/1", headers...).says("call 1")
			}
			equal(s, "advice", s.gw.Status().Routes[0].Unshared, nil)
		},
	}, {
		name: "the owner or the response may say that all share",
		config: `routes: [{match: /ignored, cache: {ttl: 1m, ignore_headers: [x-tenant, X-Client-Key]}},
			{match: /public, cache: {ttl: 1m, public: true}}, {match: /stated, cache: {}}]`,
		run: func(s *site) {
			s.do("/ignored", "X-Tenant: a", "X-Client-Key: a").says("call 1")
			s.do("/ignored", "X-Tenant: b", "X-Client-Key: b").says("call 1")
			s.do("/public", "X-Tenant: a", "X-Auth-Token: a").says("call 2")
			s.do("/public", "X-Tenant: b", "X-Auth-Token: b").says("call 2")
			s.handle(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Cache-Control", "max-age=60")
				obey(w, r)
			})
			s.do("/stated", "X-Tenant: a").says("call 3")
			s.do("/stated", "X-Tenant: b").says("call 3")
			s.do("/stated", "X-Auth-Token: a").says("call 4")
		},
	}, {
		name: "the status names the header and what to set", config: cached,
		run: func(s *site) {
			for i := range 4 {
				s.do("/p/1", fmt.Sprint("X-Build: ", i), "X-Stage: live")
			}
			u := s.unshared()
			equal(s, "split", fmt.Sprint(u.Header, u.Bypasses, strings.Contains(u.Advice, "ignore_headers")), "X-Buildfalse true")
			for range 5 {
				s.do("/p/1", "Cookie: _ga=1")
			}
			u = s.unshared()
			equal(s, "bypass", fmt.Sprint(u.Header, u.Bypasses, strings.Contains(u.Advice, "credentials.cookies")), "Cookietrue true")
			time.Sleep(time.Hour)
			equal(s, "an hour later", s.gw.Status().Routes[0].Unshared, nil)
		},
	}, {
		name: "per that names no credential",
		config: `routes: [{match: /language, cache: {ttl: 1m, per: "header:Accept-Language"}},
			{match: /currency, cache: {ttl: 1m, per: "cookie:currency"}}, {match: /session, cache: {ttl: 1m, per: "cookie:session"}}]`,
		run: func(s *site) {
			call := 0
			for _, credential := range []string{"Authorization: ", "X-Auth-Token: ", "Cookie: id="} {
				for _, request := range [][2]string{{"/language", "Accept-Language: en"}, {"/currency", "Cookie: currency=EUR"}} {
					s.do(request[0], request[1], credential+"ann").says(fmt.Sprint("call ", call+1))
					s.do(request[0], request[1], credential+"bob").says(fmt.Sprint("call ", call+2))
					s.do(request[0], request[1], credential+"ann").says(fmt.Sprint("call ", call+1))
					call += 2
				}
			}
			s.do("/session", "Cookie: session=ann; _ga=1").says("call 13")
			s.do("/session", "Cookie: session=ann; _ga=2").says("call 13")
		},
	}, {
		name: "a client certificate is a credential", config: cached, only: "nethttp",
		run: func(s *site) {
			for _, user := range []string{"ann", "bob"} {
				w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/p/1", nil)
				r.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Raw: []byte(user)}}}
				s.requests.Add(1)
				s.server.ServeHTTP(w, r)
			}
			s.called(2)
		},
	}})
}

func TestEverySpellingIsLimited(t *testing.T) {
	spellings := []string{"/login", "/login/", "//login", "/LOGIN", "/a/../login", "/./login", "/%6Cogin", "/a/%2e%2e/Login/", "/login;x=1", "/a/..;/login", "/login.json", "/a%2F..%2Flogin"}
	runScenarios(t, []scenario{{
		name: "of a path", config: `routes: [{match: POST /login, limits: [{rate: 5/h}]}, {match: "/*", limits: [{rate: 99/h}]}]`,
		run: func(s *site) {
			var got []string
			s.handle(func(_ http.ResponseWriter, r *http.Request) { got = append(got, r.RequestURI) })
			for i, path := range spellings[1:] {
				s.do("POST " + path).is(map[bool]int{true: 200, false: 429}[i < 5])
			}
			equal(s, "route", s.lastEvent().Route, "POST /login")
			equal(s, "what the backend got", fmt.Sprint(got), fmt.Sprint(spellings[1:6]))
			s.do("POST /login").is(429)
			s.do("POST /logins").is(200)
			s.do("/login/").is(200)
		},
	}, {
		name: "beside no other route", config: `routes: [{match: POST /login, limits: [{rate: 1/h}]}]`, inProcess: true,
		run: func(s *site) {
			s.do("POST /login").is(200)
			for _, path := range spellings {
				s.do("POST " + path).is(429)
			}
		},
	}, {
		name: "and keeps the limits of the route that it matches as written", config: `routes: [{match: /health}, {match: "/*", limits: [{rate: 1/h}]}]`,
		run: func(s *site) {
			s.do("/x/../health").is(200)
			s.do("/HEALTH").is(429)
			s.do("/health").is(200)
		},
	}, {
		name: "of a method", config: `routes: [{match: "DELETE /items/:id", limits: [{rate: 1/h}]}, {match: "/*"}]`, only: "proxy",
		run: func(s *site) {
			s.do("DELETE /items/1").is(200)
			s.do("delete /items/1").is(429)
			s.do("POST /items/1", "X-HTTP-Method-Override: DELETE").is(429)
			s.do("POST /items/1?%5Fmethod=delete", "X-HTTP-Method-Override: POST").is(429)
			s.do("POST /items/1").is(200)
		},
	}, {
		name: "of a parameter, but not ids with a dot", config: `routes: [{match: "POST /users/:name", limits: [{key: "param:name", rate: 1/h}]}, {match: "/*"}]`, only: "proxy",
		run: func(s *site) {
			for _, name := range []string{"john", "john.doe", "john.smith"} {
				s.do("POST /users/" + name).is(200)
			}
			for _, name := range []string{"john.json", "john.json/", "john;x", "john.doe/"} {
				s.do("POST /users/" + name).is(429)
			}
		},
	}, {
		name: "that counts only failures", config: `routes: [{match: POST /login, limits: [{rate: 2/h, count: ["401"]}]}, {match: "/*"}]`,
		run: func(s *site) {
			s.do("POST /login/").is(200)
			s.do("POST /login/", "Do: 401").is(401)
			s.do("POST /LOGIN", "Do: 401").is(401)
			s.do("POST /login").is(429)
		},
	}, {
		name: "invalidates",
		config: `routes: [{match: "GET /p/:id", cache: {ttl: 1h, tags: ["p:{id}"]}},
			{match: "PUT /p/:id", invalidates: ["p:{id}"]}, {match: "/page", cache: {ttl: 1h}}, {match: "/*"}]`,
		run: func(s *site) {
			for i, write := range []string{"PUT //p/Ab", "PUT /P/Ab/", "PUT /x/../p/Ab"} {
				s.do("/p/Ab").says(fmt.Sprint("call ", 2*i+1))
				s.do(write)
			}
			s.do("/p/Ab").says("call 7")
			s.do("/page").says("call 8")
			s.do("POST /Page/")
			s.do("/page").says("call 10")
		},
	}, {
		name: "uses no copy under another route's policy", config: `routes: [{match: /account}, {match: "/*", cache: {ttl: 1h, public: true}}]`,
		run: func(s *site) {
			s.do("/Account", "Authorization: ann").says("call 1")
			s.do("/Account").says("call 2")
			for _, path := range []string{"/docs/", "/Docs/Guide.html", "/a%20b"} {
				first := s.do(path).body
				s.do(path).says(first)
			}
		},
	}, {
		name: "uses no copy when it climbs out of its route", config: `routes: [{match: "/static/*", cache: {ttl: 1h, public: true}}]`,
		run: func(s *site) {
			s.do("/static/../account", "Authorization: ann").says("call 1")
			s.do("/static/../account").says("call 2")
		},
	}, {
		name: "of a token", config: `routes: [{match: /a, limits: [{key: "header:Authorization", quota: 3/day}]}]`,
		run: func(s *site) {
			for _, spellings := range [][4]string{
				{"Bearer abc", "bearer abc", "BEARER   abc", "beareR\tabc"}, {"Custom abc", "custom abc", "CUSTOM abc", "cUSTOM  abc"},
				{"Basic YTpiYw==", "basic YTpiYx==", "Basic YTpiYw", "BASIC YTpiYy=="}, {"Bearer ABC", "Bearer ABC", "Bearer ABC", "bearer ABC"},
			} {
				for i, token := range spellings {
					s.do("/a", "Authorization: "+token).is(map[bool]int{true: 200, false: 429}[i < 3])
				}
			}
		},
	}, {
		name: "of a key that is sent twice",
		config: `routes: [{match: /header, limits: [{key: "header:X-Api-Key", rate: 1/h}]},
			{match: /query, limits: [{key: "query:key", rate: 1/h}]}, {match: /cookie, limits: [{key: "cookie:sid", rate: 1/h}]}]`,
		run: func(s *site) {
			s.do("/header", "X-Api-Key: junk", "X-Api-Key: real").is(400)
			s.do("/header", "X-Api-Key: real", "X-Api-Key: real").is(200)
			s.do("/query?key=junk&key=real").is(400)
			s.do("/cookie", "Cookie: sid=abc").is(200)
			s.do("/cookie", "Cookie: sid=%61bc").is(429)
			s.do("/cookie", "Cookie: sid=junk1; sid=real").is(200)
			s.do("/cookie", "Cookie: sid=junk2; sid=real").is(429)
		},
	}})
}

func TestAReloadFromAFileKeepsGoFields(t *testing.T) {
	const config = `{backends: {db: {}}, routes: [
		{name: a, match: /a, limits: [{rate: 9/h}, {rate: 1/h}]}, {match: "get /b", backend: db, cache: {ttl: 1h}}]}`
	attach := func(c *gateway.Config) {
		a, errA := c.Route("a")
		b, errB := c.Route("GET /b")
		if _, unknown := c.Route("c"); errA != nil || errB != nil || unknown == nil {
			panic(fmt.Sprint(errA, errB, unknown))
		}
		a.Limits[1].KeyFunc = func(r *http.Request) string { return r.Header.Get("Team") }
		b.Cache.Storable = func(int, http.Header, []byte) bool { return false }
		b.FallbackFunc = func(*http.Request, gateway.Reason) *gateway.Fallback { return &gateway.Fallback{Body: "spare"} }
		c.Render = func(w http.ResponseWriter, _ *http.Request, _ gateway.Refusal) { w.WriteHeader(http.StatusTeapot) }
		db := c.Backends["db"]
		db.Failed = func(status int, _ error) bool { return status == http.StatusNotFound }
		c.Backends["db"] = db
	}
	runScenarios(t, []scenario{{
		name: "also when they are renamed or move", config: config, adjust: attach,
		run: func(s *site) {
			changed := strings.NewReplacer("name: a", "name: renamed", "[{rate: 9/h}, {rate: 1/h}]", "[{rate: 1/h}, {rate: 8/h}]").Replace(config)
			must(s.T, s.gw.Reload(parse(s.T, strings.Replace(config, ", cache: {ttl: 1h}", "", 1))))
			must(s.T, s.gw.Reload(parse(s.T, changed)))
			s.do("/a", "Team: x").is(200)
			s.do("/a", "Team: y").is(200)
			s.do("/a", "Team: x").is(http.StatusTeapot)
			s.do("/b").says("call 3")
			s.do("/b").says("call 4")
			s.do("/b", "Do: 404")
			equal(s, "failures", s.backend().Failures, 1)
			s.do("/b", "Do: 500").says("spare")
		},
	}, {
		name: "or is refused if it cannot tell where they belong", config: config, adjust: attach, only: "nethttp",
		run: func(s *site) {
			for old, changed := range map[string]string{"name: a, match: /a": "name: c, match: /c", "{rate: 1/h}": `{key: global, rate: 2/h}`, "db": "main"} {
				if err := s.gw.Reload(parse(s.T, strings.ReplaceAll(config, old, changed))); err == nil || !strings.Contains(err.Error(), "function set in Go") {
					s.Errorf("after %q became %q: %v", old, changed, err)
				}
			}
			must(s.T, s.gw.Reload(parse(s.T, `{backends: {db: {}}, routes: [{name: a, match: /a}]}`)))
		},
	}, {
		name: "while a config made in Go says all", config: config, adjust: attach, only: "nethttp",
		run: func(s *site) {
			must(s.T, s.gw.Reload(gateway.Config{Routes: []gateway.Route{{Match: "GET /b", Cache: &gateway.Cache{TTL: time.Hour}}}}))
			s.do("/b").says("call 1")
			s.do("/b").says("call 1")
		},
	}})
}

func TestWithNoLoggerWarningsGoToTheDefault(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	gw, err := gateway.New(nil, gateway.Config{Routes: []gateway.Route{{Match: "/a"}}})
	must(t, err)
	_, err = gw.SetControl(t.Context(), gateway.Control{Kind: gateway.ControlRouteOff, Target: "/a"})
	must(t, err)
	must(t, gw.Shutdown(context.Background()))
	equal(t, "it is logged", strings.Contains(log.String(), "control set"), true)
}
