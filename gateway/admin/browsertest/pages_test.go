package browsertest

import (
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway/echov4"
	"github.com/snowshed/snowshed/internal/redistest"
)

const guestbookPolicy = `
secret: 0123456789abcdef0123456789abcdef
redis: {timeout: 5s}
backends:
  db: {health: /health, breaker: {min_requests: 3, open_for: 1s}}
routes:
  - {match: "POST /entries", backend: db, defer: {volatile: true}}
  - {match: "GET /limited", backend: db, limits: [{rate: 1/3s}]}
  - {match: "GET /quota", backend: db, limits: [{quota: 1/month}]}
  - {match: "/*", backend: db}
`

// A guestbook is an application of plain forms, which knows nothing of the gateway.
type guestbook struct {
	down    atomic.Bool
	mu      sync.Mutex
	entries []string
}

func (g *guestbook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.down.Load():
		http.Error(w, "no database", http.StatusInternalServerError)
	case r.Method == http.MethodPost:
		g.entries = append(g.entries, r.FormValue("text"))
		http.Redirect(w, r, "/entries", http.StatusSeeOther)
	default:
		fmt.Fprintf(w, `<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,"><h1>Guestbook</h1><p id="entries">[%s]</p>
			<form method="post" action="/entries"><input name="text"></form>`, html.EscapeString(strings.Join(g.entries, ",")))
	}
}

// withPolicy stands for the middleware of security headers that many applications have outermost.
func withPolicy(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:")
		next.ServeHTTP(w, r)
	})
}

func serve(t *testing.T, h http.Handler) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

// A mount puts a gateway with a policy in front of app, and returns its URL.
type mount func(t *testing.T, policy string, app http.Handler) string

func inNetHTTP(t *testing.T, policy string, app http.Handler) string {
	gw := newGateway(t, redistest.Client(t, redistest.Mini(t).Addr()), parse(t, policy))
	h := withPolicy(gw.Middleware(app))
	gw.Replay(h)
	return serve(t, h)
}

func inEcho(t *testing.T, policy string, app http.Handler) string {
	gw, e := newGateway(t, redistest.Client(t, redistest.Mini(t).Addr()), parse(t, policy)), echo.New()
	e.Use(echo.WrapMiddleware(withPolicy), echov4.Middleware(gw))
	for _, path := range []string{"/entries", "/limited", "/quota", "/*"} {
		e.Any(path, echo.WrapHandler(app))
	}
	gw.Replay(e)
	return serve(t, e)
}

func inProxy(binary string) mount {
	return func(t *testing.T, policy string, app http.Handler) string {
		address, file := redistest.FreeAddr(t), filepath.Join(t.TempDir(), "gateway.yaml")
		policy = strings.NewReplacer(
			"db: {", fmt.Sprintf("db: {url: %q, ", serve(t, app)),
			"redis: {", fmt.Sprintf("listen: %q\nredis: {url: redis://%s, ", address, redistest.Mini(t).Addr()),
		).Replace(policy)
		if err := os.WriteFile(file, []byte(policy), 0o600); err != nil {
			t.Fatal(err)
		}
		runProgram(t, binary, t.Output(), "serve", "--config", file, "--log-level", "warn")
		redistest.Eventually(t, "the proxy listens", func() bool { return statusOf("http://"+address) == http.StatusOK })
		return "http://" + address
	}
}

// build returns the binary of the command in a directory of the repository.
func build(t *testing.T, dir string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "program")
	if text, err := exec.Command("go", "build", "-C", filepath.Join("../../..", dir), "-o", binary).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	return binary
}

// runProgram runs a binary until the test ends.
func runProgram(t *testing.T, binary string, out io.Writer, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), binary, args...)
	cmd.Stdout, cmd.Stderr = out, t.Output()
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 15*time.Second
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
}

// statusOf is 0 without an answer.
func statusOf(url string) int {
	res, err := http.Get(url)
	if err != nil {
		return 0
	}
	_ = res.Body.Close()
	return res.StatusCode
}

// onAPhone makes the tab narrow and dark, and turns off the pages' scripts.
func (b *tab) onAPhone(language string) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(320, 568, chromedp.EmulateMobile))
	dark := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: "dark"}}
	_, media := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: dark})
	_, scripts := chromedp.Call(b.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	_, agent := chromedp.Call(b.ctx, emulation.SetUserAgentOverride, emulation.SetUserAgentOverrideParams{UserAgent: "Phone", AcceptLanguage: language})
	if err := errors.Join(media, scripts, agent); err != nil {
		b.t.Fatal(err)
	}
}

// seePage waits for a page of the gateway's that is dark and fits a phone.
func (b *tab) seePage(kind string, texts ...string) {
	b.t.Helper()
	b.waitFor(shows("main."+kind, texts...) +
		` && document.documentElement.scrollWidth <= 320 && getComputedStyle(document.body).backgroundColor == "rgb(14, 19, 26)"`)
}

// A guest is a visitor to the guestbook at one of the mounts.
type guest struct {
	*tab
	app *guestbook
	url string
}

func guestAt(at mount, language string, visit func(guest)) func(*tab) {
	return func(b *tab) {
		g := guest{tab: b, app: &guestbook{}}
		g.url = at(b.t, guestbookPolicy, g.app)
		b.onAPhone(language)
		visit(g)
		_, requests := b.record()
		if i := slices.IndexFunc(requests, func(url string) bool { return !strings.HasPrefix(url, g.url) && url != "data:," }); i >= 0 {
			b.t.Errorf("a page loaded %s", requests[i])
		}
	}
}

func (g guest) outage() {
	g.app.down.Store(true)
	redistest.Eventually(g.t, "the breaker opens", func() bool { return statusOf(g.url) == http.StatusServiceUnavailable })
}

func formInAnOutage(g guest) {
	g.do(chromedp.Navigate(g.url + "/form?page=2"))
	g.outage()
	g.typeIn("input", "Hello\r")
	g.seePage("accepted", "We have it", "Do not send it again")
	g.do(chromedp.Reload())
	g.seePage("accepted")
	g.see(`a[href="/form?page=2"]`, "Go back")
	g.app.down.Store(false)
	g.see("#entries", "[Hello]")
}

func refusals(g guest) {
	g.do(chromedp.Navigate(g.url+"/quota"), chromedp.Reload())
	now := time.Now().UTC()
	g.seePage("quota", "配额恢复时间", time.Date(now.Year(), now.Month()+1, 1, 0, 0, 0, 0, time.UTC).Format("2006-01-02 15:04 MST"))

	g.outage()
	g.do(chromedp.Navigate(g.url + "/#entries")) // a plain Refresh would only scroll to the fragment
	g.seePage("busy", "系统繁忙", "秒")
	g.app.down.Store(false)
	g.see("h1", "Guestbook")
}

func limited(g guest) {
	g.do(chromedp.Navigate(g.url + "/limited"))
	redistest.Eventually(g.t, "the limit is reached", func() bool {
		g.do(chromedp.Reload())
		return g.text("h1") != "Guestbook"
	})
	g.seePage("limited", "Time to wait", "seconds", "by itself")
	g.see("h1", "Guestbook")
}

func TestPages(t *testing.T) {
	scenarios := map[string]func(*tab){}
	mounts := map[string]mount{"echo": inEcho}
	if os.Getenv("SNOWSHED_LONG") == "1" { // package gateway tests the same pages at every mount, without a browser
		mounts["nethttp"], mounts["proxy"] = inNetHTTP, inProxy(build(t, "cmd/snowshed"))
	}
	for name, at := range mounts {
		scenarios[name+"/form"] = guestAt(at, "en-GB", formInAnOutage)
		scenarios[name+"/refusals"] = guestAt(at, "zh-CN", refusals)
		scenarios[name+"/limited"] = guestAt(at, "fr", limited)
	}
	runInTabs(t, scenarios)
}
