package gateway_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redistest"
)

func TestPages(t *testing.T) {
	const html = "Accept: text/html"
	runScenarios(t, []scenario{{
		name: "a quota says when it starts again", config: `routes: [{name: a, match: /a, limits: [{quota: 1/month, timezone: Asia/Shanghai}]}]`,
		run: func(s *site) {
			s.do("/a").is(200)
			s.do("/a").is(429).mentions(`"kind":"quota"`).mentions(`"restarts":"2000-02-01T00:00:00+08:00"`)
			s.do("/a", html).is(429).mentions("2000-02-01 00:00 CST").mentions("31 days").has("Refresh", "")
			s.control(gateway.Control{Kind: gateway.ControlLimitShut, Target: "a#ip"})
			s.do("/a").is(429).mentions(`"kind":"limited"`)
		},
	}, {
		name: "a Chinese message makes every page Chinese", config: `{busy: {message: 人太多了}, routes: [{match: /a, limits: [{rate: 1/m}]}]}`,
		run: func(s *site) {
			s.do("/a").is(200)
			s.do("/a", html, "Accept-Language: en-US").is(429).has("Content-Language", "zh").mentions("请求过于频繁")
		},
	}, {
		name: "a visitor whose probe fails stays on a page that returns", config: `{backends: {db: {breaker: {min_requests: 3, open_for: 1s}}}, routes: [{match: /a, backend: db}]}`,
		run: func(s *site) {
			s.handle(func(w http.ResponseWriter, _ *http.Request) {
				http.Error(w, "no database", http.StatusInternalServerError)
			})
			s.do("/a", html).is(500)
			for range 20 {
				s.do("/a")
			}
			s.do("/a", html).busy("breaker-open")
			time.Sleep(time.Minute)
			s.do("/a", html).busy("backend-error").mentions("by itself")
			time.Sleep(time.Minute)
			s.do("/a").is(500)
		},
	}, {
		name: "a write that timed out may have been applied", config: `{backends: {db: {timeout: 1s}}, routes: [{name: a, match: /a, backend: db}]}`,
		run: func(s *site) {
			s.do("POST /a", "Take: 1h", html, "Accept-Language: zh", "Referer: http://shop.test/form").
				busy("timeout").has("Refresh", "").mentions("无法确认").mentions(`href="/form"`)
			s.control(gateway.Control{Kind: gateway.ControlRouteOff, Target: "a"})
			s.do("POST /a", html).busy("switched-off").mentions("Nothing was saved")
		},
	}})
}

func TestAWrongTemplateIsAConfigError(t *testing.T) {
	_, err := gateway.ParseConfig([]byte("mode: off\npages:\n  template: '<p>{{.Titel}}'\n"))
	if got := fmt.Sprint(err); !strings.Contains(got, "3: pages.template:") || !strings.Contains(got, "Titel") {
		t.Error(got)
	}
	guide, err := os.ReadFile("../docs/pages.md")
	must(t, err)
	for _, example := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(guide, -1) {
		_, err := gateway.ParseConfig(example[1])
		must(t, err)
	}
}

func TestADeferredFormLeadsToItsResult(t *testing.T) {
	t.Parallel()
	browser := []string{"Accept", "text/html", "Content-Type", "application/x-www-form-urlencoded", "Referer", "http://shop.test/carts?tab=2"}
	app := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch body, _ := io.ReadAll(r.Body); string(body) {
		case "page":
			fmt.Fprint(w, "<p>Thanks")
		case "redirect":
			w.Header().Set("Location", "thanks?n=1")
			w.WriteHeader(http.StatusSeeOther)
		case "invalid":
			w.WriteHeader(http.StatusUnprocessableEntity)
		case "broken":
			http.Error(w, "try again", http.StatusInternalServerError)
		default:
			w.WriteHeader(http.StatusNoContent)
		}
	})
	for mount := range mounts {
		t.Run(mount, func(t *testing.T) {
			t.Parallel()
			c := newCartService(t, `routes: [{name: cart, match: "POST /carts/:id", backend: db, defer: {order_by: none}}]`)
			c.server = mounts[mount](&site{T: t, gw: c.gw}, []string{"/carts/:id"}, app)
			c.gw.Replay(c.server)
			results := map[string]string{"page": "200 <p>Thanks", "redirect": "303 .*/carts/thanks\\?n=1$", "silent": "200 .*<h1>Done.*/carts\\?tab=2", "invalid": "422 .*did not work"}
			if mount == "nethttp" { // a failure slows the other replays
				results = map[string]string{"broken": "502 .*may or may not"}
			}
			receipts := map[string]string{}
			c.whileOff("cart", func() {
				for body := range results {
					receipts[body] = c.expect("POST /carts/1 "+body, "303", browser...).Get("Location")
					page, h := c.send("GET "+receipts[body], browser[:2]...)
					if !regexp.MustCompile(`(?s)^202 .*Do not send it again.*href="/carts\?tab=2"`).MatchString(page) || h.Get("Refresh") == "" {
						t.Errorf("the receipt is %v %s", h, page)
					}
					c.expect("GET "+receipts[body], `202 {"state":"waiting"`)
				}
				c.expect("POST /carts/1 api", `202 {"state"`, "Accept", "text/html", "Content-Type", "application/json")
			})
			for body, want := range results {
				redistest.Eventually(t, "the result of "+body, func() bool {
					page, h := c.send("GET "+receipts[body], browser[:2]...)
					return regexp.MustCompile("(?s)^"+want).MatchString(page+h.Get("Location")) && h.Get("Refresh") == ""
				})
			}
			c.redis.Kill()
			for _, receipt := range receipts {
				if page, h := c.send("GET "+receipt, browser[:2]...); !strings.Contains(page, "Do not send it again") || h.Get("Refresh") == "" {
					t.Errorf("without Redis the receipt is %v %s", h, page)
				}
			}
		})
	}
}
