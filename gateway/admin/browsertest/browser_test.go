package browsertest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/redis/go-redis/v9/logging"
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis prints every failed dial
	m.Run()
}

func TestDashboard(t *testing.T) {
	runInTabs(t, map[string]func(*tab){
		"steering": steering, "signing in": signingIn, "outage": outage, "sparse failures": sparseFailures, "fleet": fleet,
		"shadow": shadow, "phone": phone, "set aside": setAside, "users": users, "waiting room": waitingRoom,
	})
}

// runInTabs runs each scenario in a window of one browser. They mostly
// wait, so all run at once, which t.Parallel would bound by the cores.
func runInTabs(t *testing.T, scenarios map[string]func(*tab)) {
	t.Parallel()
	browser := startBrowser(t)
	var running sync.WaitGroup
	for name, scenario := range scenarios {
		running.Go(func() { t.Run(name, func(t *testing.T) { scenario(openTab(t, browser)) }) })
	}
	running.Wait()
}

func startBrowser(t *testing.T) context.Context {
	t.Helper()
	// The headless shell has no windows to draw, and so takes half the CPU.
	browsers := []string{"chromium-headless-shell", "chromium", "google-chrome"}
	found := slices.IndexFunc(browsers, func(name string) bool { _, err := exec.LookPath(name); return err == nil })
	if found < 0 {
		t.Skipf("none of %s is on the PATH", browsers)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(browsers[found]), chromedp.DisableGPU, chromedp.WindowSize(1200, 800),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, timeUp := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(timeUp)
	ctx, stop := chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(stop)
	ctx, closeFirstTab := chromedp.NewContext(ctx)
	t.Cleanup(closeFirstTab)
	if err := chromedp.Do(ctx); err != nil {
		t.Fatal(err)
	}
	return ctx
}

// tab is one page, and a record of what it did.
type tab struct {
	t   *testing.T
	ctx context.Context

	mu       sync.Mutex
	console  []string
	requests []string
}

func openTab(t *testing.T, browser context.Context) *tab {
	t.Helper()
	ctx, closeTab := chromedp.NewContext(browser)
	b := &tab{t: t, ctx: ctx}
	var listeners sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		listeners.Wait()
	})
	messages, requests := chromedp.Console(ctx), chromedp.Events(ctx, network.RequestWillBeSent)
	listeners.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if b.note(&b.console, m.Text); m.Type == chromedp.ConsoleException {
				t.Errorf("the page threw %s", m.Text)
			}
		}
	})
	listeners.Go(func() {
		for r, err := range requests {
			if err != nil {
				return
			}
			b.note(&b.requests, r.Request.URL)
		}
	})
	return b
}

func (b *tab) note(list *[]string, line string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	*list = append(*list, line)
}

func (b *tab) record() (console, requests []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.console), slices.Clone(b.requests)
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func (b *tab) open(s *site) {
	b.t.Helper()
	b.do(chromedp.Navigate(s.URL + "/ops#token=" + token))
	b.see("#connection", "Live")
}

// afterDoubleClick is a little longer than the page takes two clicks for one.
const afterDoubleClick = 550 * time.Millisecond

// click finds its element and clicks it in one step, since the page moves as the news changes.
func (b *tab) click(selector string) {
	b.t.Helper()
	b.waitFor(fmt.Sprintf("(node => node.checkVisibility() && !node.click())(document.querySelector(%q))", selector))
}

// press clicks the first button with a label inside what matches the selector.
func (b *tab) press(selector, label string) {
	b.t.Helper()
	b.waitFor(fmt.Sprintf("(node => node.checkVisibility() && !node.click())([...document.querySelectorAll(%q)].find(node => node.textContent === %q))", selector+" button", label))
}

// confirm clicks a button, and says yes to the question that follows.
func (b *tab) confirm(selector string, question ...string) {
	b.t.Helper()
	b.click(selector)
	b.see("#warning", question...)
	b.click("#go-on")
}

// shoot saves the page for a person to look at, if SNOWSHED_SCREENSHOTS names a directory.
func (b *tab) shoot(name string) {
	b.t.Helper()
	if dir := os.Getenv("SNOWSHED_SCREENSHOTS"); dir != "" {
		png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		if err := errors.Join(err, os.WriteFile(filepath.Join(dir, name+".png"), png, 0o600)); err != nil {
			b.t.Error(err)
		}
	}
}

// clickAt clicks as a pointer at x would, for the nth time in a row.
func clickAt(selector string, x, nth int) string {
	return fmt.Sprintf(`(document.querySelector(%q).dispatchEvent(new MouseEvent("click", {bubbles: true, cancelable: true, clientX: %d, detail: %d})), true)`, selector, x, nth)
}

// doubleClick sends its second click, when the first has had its effect, to the element that has then come under the pointer.
func (b *tab) doubleClick(first string, effect func(), second string) {
	b.t.Helper()
	time.Sleep(afterDoubleClick)
	b.waitFor(clickAt(first, 0, 1))
	effect()
	b.waitFor(clickAt(second, 0, 2))
}

func (b *tab) choose(selector, value string) {
	b.t.Helper()
	b.waitFor(fmt.Sprintf(`Object.assign(document.querySelector(%q), {value: %q}).dispatchEvent(new Event("change"))`, selector, value))
}

// typeIn replaces a field's text. "\r" is the Enter key.
func (b *tab) typeIn(selector, text string) {
	b.t.Helper()
	b.waitFor(fmt.Sprintf(`Object.assign(document.querySelector(%q), {value: ""})`, selector))
	b.do(chromedp.SendKeys(chromedp.CSS(selector), text))
}

// shows is the condition that one visible element has all the texts.
func shows(selector string, texts ...string) string {
	condition := "node.checkVisibility()"
	for _, text := range texts {
		condition += " && node.textContent.includes(" + strconv.Quote(text) + ")"
	}
	return fmt.Sprintf("[...document.querySelectorAll(%q)].some(node => %s)", selector, condition)
}

func (b *tab) see(selector string, texts ...string) {
	b.t.Helper()
	b.waitFor(shows(selector, texts...))
}

func (b *tab) seeNo(selector string, texts ...string) {
	b.t.Helper()
	b.waitFor("!" + shows(selector, texts...))
}

// text is that of the first match, at once.
func (b *tab) text(selector string) string {
	b.t.Helper()
	return b.value(fmt.Sprintf("document.querySelector(%q).textContent", selector))
}

func (b *tab) value(expression string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](expression))
	if err != nil {
		b.t.Fatal(err)
	}
	return text
}

// waitFor polls a JavaScript condition.
func (b *tab) waitFor(condition string) {
	b.t.Helper()
	for deadline := time.Now().Add(45 * time.Second); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if holds, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+condition+")")); holds {
			return
		}
	}
	text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
	console, _ := b.record()
	b.t.Fatalf("never true: %s\nconsole: %q\npage: %q", condition, console, text)
}
