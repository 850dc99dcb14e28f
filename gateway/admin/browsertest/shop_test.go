package browsertest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// TestShop follows the storefront's own instructions, with the dashboard in a second window.
func TestShop(t *testing.T) {
	if os.Getenv("SNOWSHED_LONG") == "" {
		t.Skip("it waits in line for half a minute; set SNOWSHED_LONG=1")
	}
	binary, browser := build(t, "examples/shop"), startBrowser(t)
	shop, dashboard := startShop(t, binary)
	operator, visitor := openTab(t, browser), openTab(t, browser)
	operator.do(chromedp.Navigate(dashboard))
	visitor.onAPhone("en")

	visitor.do(chromedp.Navigate(shop))
	visitor.click(`a[href="/store/3"]`)
	visitor.see("#reviews", "None yet")
	operator.act("Database", "Fail")
	visitor.typeIn("#text", "<b>Warm</b>\r")
	visitor.seePage("accepted")
	visitor.do(chromedp.Reload())
	operator.act("Database", "Restore")
	visitor.see("#reviews", "<b>Warm</b>")
	if got := visitor.text("#reviews"); got != "<b>Warm</b>guest" {
		t.Errorf("the reviews are %q", got)
	}

	operator.act("Traffic", "Start a flash sale")
	_, token, _ := strings.Cut(dashboard, "token=")
	status := fmt.Sprintf(fetchStatus, token)
	operator.waitFor(status + ".rooms[0].waiting > 100")
	visitor.click(`a[href="/sale"]`)
	visitor.seePage("waiting", "People ahead of you")
	operator.act("Redis", "Kill")
	operator.waitFor("!" + status + ".redis.healthy")
	visitor.see("form", "Buy one")
}

const fetchStatus = `(r => (r.open("GET", "api/status", false), r.setRequestHeader("Authorization", "Bearer %s"), r.send(),
	JSON.parse(r.response)))(new XMLHttpRequest)`

// act presses one of the application's buttons on the dashboard.
func (b *tab) act(group, label string) {
	b.t.Helper()
	b.waitFor(fmt.Sprintf(`![...[...document.querySelectorAll("#actions .row")].find(row => row.firstChild.textContent == %q).children]
		.find(node => node.textContent == %q).click()`, group, label))
	b.see("#toast", group, label)
}

// startShop returns the two addresses that the shop prints.
func startShop(t *testing.T, binary string) (shop, dashboard string) {
	printed, err := os.Create(filepath.Join(t.TempDir(), "printed"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = printed.Close() }()
	runProgram(t, binary, printed, "-listen", "127.0.0.1:0", "-traffic=false")
	link := regexp.MustCompile(`(http://\S+/)admin/#token=\w+`)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		text, _ := os.ReadFile(printed.Name())
		if found := link.FindStringSubmatch(string(text)); found != nil {
			return found[1], found[0]
		}
	}
	t.Fatal("the shop printed no link to its dashboard")
	return "", ""
}
