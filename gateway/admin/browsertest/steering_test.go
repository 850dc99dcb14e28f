package browsertest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/admin"
)

const hostileKey = "GET /products/1?q=<img/src=x/onerror=alert(1)>"

func steering(b *tab) {
	cfg := parse(b.t, `
backends: {db: {adaptive: {}, breaker: {}}}
routes:
  - {match: GET /products/:id, backend: db, cache: {ttl: 1h, tags: ["product:{id}"]}, limits: [{name: browsing, rate: 5000/s}]}
  - {name: shadowed, match: GET /shadowed, mode: shadow}`)
	cfg.Routes[0].Name = hostile
	for i := range 998 {
		cfg.Routes = append(cfg.Routes, gateway.Route{Match: fmt.Sprintf("GET /idle/%d", i)})
	}
	s := newSite(b.t, nil, cfg, admin.Action{Group: hostile, Label: hostile, Run: func(context.Context) error { return nil }})
	for range 2000 {
		s.send(shopper, hostileKey)
	}
	for range 3 {
		r := httptest.NewRequest(http.MethodGet, "/products/1", nil)
		r.Header.Set("<img/src=x>-Token", "1")
		s.app.ServeHTTP(httptest.NewRecorder(), r)
	}
	b.open(s)
	b.waitFor(`location.pathname === "/ops/" && location.hash === ""`)

	b.t.Log("the busiest route comes first, and users' text stays text")
	b.see("#scope", "This instance alone: no Redis is configured")
	b.see(".route:first-child", hostile, "limit browsing: 5000/s")
	b.see("#route-count", "6 of 1,000")
	b.see(".backend", "no limit until overloaded")
	b.click("#redis summary")
	b.see("#unshared li", hostile, "<img/src=x>-Token bypasses the cache (3 requests)", "cache.ignore_headers")
	b.click("#hot summary")
	b.see("#hot-keys li", "onerror", " requests")
	b.waitFor(`document.querySelector('.route path[data-series="fresh"]').getAttribute("d")`)
	b.waitFor(`document.querySelectorAll("main img").length === 0`)

	doubleClicks(b, s)
	durations(b, s)
	purges(b, s)

	b.t.Log("the filter finds a quiet route")
	b.typeIn("#filter", "SHADOWED")
	b.see("#route-count", "1 route,")
	b.see(".route .pill", "shadow")

	console, requests := b.record()
	if len(console) > 0 || len(requests) == 0 {
		b.t.Errorf("after %d requests the console says %q", len(requests), console)
	}
	for _, url := range requests {
		if !strings.HasPrefix(url, s.URL+"/ops") {
			b.t.Errorf("the page asked for %s", url)
		}
	}
}

func doubleClicks(b *tab, s *site) {
	b.t.Log("a double click does not answer its own question")
	b.doubleClick(".route button", func() { b.see("#warning", "Switch off "+hostile+" until cleared?") }, "#go-on")
	b.see("#warning")
	s.expect(shopper, "GET /products/2", http.StatusOK)
	b.click("#go-on")
	b.see("#toast", "Switched off "+hostile+". Applied")
	s.expect(shopper, "GET /products/3", http.StatusServiceUnavailable)

	b.t.Log("a double click makes one change, and the message names it")
	once := func(selector, message, changed, to string) {
		b.t.Helper()
		before := s.changes.Load()
		b.doubleClick(selector, func() { b.see("#toast", message); b.see(changed, to) }, selector)
		time.Sleep(200 * time.Millisecond)
		if n := s.changes.Load() - before; n != 1 {
			b.t.Errorf("%q took %d requests", message, n)
		}
	}
	b.confirm(".backend button", "Hold open the breaker of db")
	b.see("#controls li:first-child", "breaker of db")
	once("#controls button", "Released the breaker of db", "#controls li:first-child", hostile)
	once("#actions button", hostile+": done", "#actions", hostile)

	b.t.Log("a quick click on another button counts")
	b.waitFor(clickAt("#actions button", 100, 1) + " && " + clickAt("#controls button", 200, 1))
	b.see(".route:first-child button", "Switch off")
	s.expect(shopper, "GET /products/3", http.StatusOK)
}

func durations(b *tab, s *site) {
	b.t.Log("a duration holds for the next control alone, and is counted by the server's clock")
	b.waitFor(`Date.now = (now => () => now() + 120_000)(Date.now)`)
	b.choose("#control-for", "1m")
	b.see(".route button", "Switch off for 1 min")
	b.confirm(".route button", "for 1 min?")
	b.waitFor(`/[1-6]\d s left/.test(document.querySelector("#controls").textContent)`)

	b.t.Log("an override shows on its route, and its target is trimmed")
	b.choose("#control-kind", "limit")
	b.typeIn("#control-rate", " 7/s")
	b.typeIn("#control-target", " browsing \r")
	b.click("#go-on")
	b.see("#toast", "Overrode the limit browsing to 7/s.")
	b.see("#controls li", "browsing", "until cleared")
	b.see(".route .pill", "browsing: 7/s, configured 5000/s")
	for _, c := range s.gw.Status().Controls {
		_, _ = s.gw.ClearControl(b.t.Context(), c.Kind, c.Target)
	}
}

func purges(b *tab, s *site) {
	b.t.Log("a purge that can match nothing says so, and a real one empties the cache")
	purge := func(kind, name string, wantCalls int32, message ...string) {
		b.t.Helper()
		b.choose("#purge-kind", kind)
		b.typeIn("#purge-name", name+"\r")
		b.see(map[int32]string{0: `#toast[data-tone="warn"]`, 1: `#toast[data-tone="good"]`}[wantCalls], message...)
		before := s.calls.Load()
		if s.send(shopper, hostileKey); s.calls.Load()-before != wantCalls {
			b.t.Errorf("after a purge of %s the handler ran %d times", name, s.calls.Load()-before)
		}
	}
	purge("tags", "product1", 0, "Nothing can match this", `"product:{id}"`)
	purge("urls", "/product/1", 0, "Nothing can match this", `"/products/:id"`)
	purge("routes", "shadowed", 0, "Nothing can match this", "onerror")
	purge("tags", "product:*", 0, "Purge the tag product:*: ", "not as a pattern")
	purge("urls", "/products/1o", 0, "held no copy")
	purge("urls", "/products/1#reviews", 1, "Purged the URL")
	purge("tags", " product:1", 1, "Purged the tag product:1. This instance held 1 copy.")
}

// lowestContrast is that of the tones' pills, on the page itself, by WCAG's formula.
const lowestContrast = `Math.min(...["good", "warn", "bad", "note", ""].map(tone => {
	const pill = document.querySelector("#connection"), canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
	pill.dataset.tone = tone;
	const luminance = (...layers) => {
		for (canvas.fillStyle of layers) canvas.fillRect(0, 0, 1, 1);
		const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(v => v <= 10 ? v / 3294 : ((v / 255 + 0.055) / 1.055) ** 2.4);
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
	};
	const style = getComputedStyle(pill), ratio = luminance(style.color) / luminance(getComputedStyle(document.body).backgroundColor, style.backgroundColor);
	return Math.max(ratio, 1 / ratio);
}))`

func signingIn(b *tab) {
	s := newSite(b.t, nil, parse(b.t, `{backends: {db: {}}, routes: [{name: a, match: /a, backend: db, limits: [{name: n, rate: 9/s}]}, {match: /b}]}`))
	b.t.Log("the page says where the token comes from, and takes the printed address for it")
	b.do(chromedp.Navigate(s.URL + "/ops/"))
	b.see("#sign-in", "admin.token", "this tab only")
	b.typeIn("#token", "wrong\r")
	b.see("#sign-in", "refused")
	b.typeIn("#token", " "+s.URL+"/ops/#token="+token+"\r")
	b.see("#headline", "Quiet")
	b.do(chromedp.Reload())
	b.see("#headline", "Quiet")
	b.waitFor(`document.cookie === "" && localStorage.length === 0`)

	b.t.Log("errors are in an operator's words")
	b.typeIn("#control-target", "nope\r")
	b.click("#go-on")
	b.waitFor(`document.querySelector("#toast").textContent === 'no route is named "nope"'`)
	b.choose("#control-kind", "limit")
	b.typeIn("#control-rate", "fast")
	b.typeIn("#control-target", "n\r")
	b.click("#go-on")
	b.see("#toast", `"fast"`)
	if text := b.text("#toast"); strings.Contains(text, "body") || strings.Contains(text, "limiter:") {
		b.t.Errorf("a wrong rate gets %q", text)
	}

	b.t.Log("pills can be read in both themes")
	for _, scheme := range []string{"dark", "light"} {
		if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}); err != nil {
			b.t.Fatal(err)
		}
		b.waitFor(lowestContrast + " >= 4.5")
	}

	b.t.Log("on a phone the controls are on the first screen, and large enough for a finger")
	b.do(chromedp.EmulateViewport(360, 740))
	b.waitFor(`innerWidth === 360 && document.documentElement.scrollWidth <= 360`)
	b.waitFor(`document.querySelector("#control-form").getBoundingClientRect().bottom + scrollY < 740`)
	b.waitFor(`[...document.querySelectorAll("button, select, input, summary")].every(node => !node.checkVisibility() || node.offsetHeight >= 44)`)

	b.t.Log("it says when it has lost its server, and recovers")
	s.down.Store(true)
	b.see("#trouble", "not answering")
	s.down.Store(false)
	b.see("#connection", "Live")
}
