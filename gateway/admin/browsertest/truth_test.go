package browsertest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redistest"
)

func shadow(b *tab) {
	s := newSite(b.t, nil, parse(b.t, `{mode: shadow, routes: [{name: search, match: /search, limits: [{name: few, rate: 1/h}]}]}`))
	s.status.Store(http.StatusInternalServerError)
	s.send(shopper, "GET /search")
	s.every(100*time.Millisecond, func() { s.send(shopper, "GET /search") })
	b.open(s)

	b.t.Log("the figures are what clients got, and what would have happened is called that")
	b.see("#headline", "100% of requests get an error")
	b.see("#figures", "Answered0%")
	b.see("#findings", "In shadow", "would be refused by the limit few")
	b.see("#clients li", "would be refused by the limit few")
	b.see(".route .remarks", " failed")

	b.t.Log("a switch and a block say that they change nothing")
	b.confirm(".route button", "Switch off search")
	b.see(`#toast[data-tone="warn"]`, "Switch off search: ", "Nothing changes for search")
	b.see("#controls li", "Nothing changes")
	b.confirm("#clients button", "Block ip:"+shopper)
	b.see(`#toast[data-tone="warn"]`, "Block ip:", "Nothing changes for search")
	b.waitFor(`document.querySelector('#control-kind [value="backend-rate"]').disabled`)
}

const longName = "GET /api/v2/organisations/:organisation/projects/:project/environments/"

// phone is an overloaded site with one quiet route in trouble, on a narrow screen.
func phone(b *tab) {
	cfg := parse(b.t, `
backends: {db: {rate: 2/s}}
routes: [{name: sale, match: /sale, backend: db}, {name: login, match: /login, limits: [{name: keyed, key: "header:X-Key", rate: 1/h}]}]`)
	cfg.Routes = append(cfg.Routes, gateway.Route{Match: longName + "one"}, gateway.Route{Match: longName + "two"})
	s := newSite(b.t, nil, cfg)
	s.send("192.0.2.9", "GET /sale")
	s.every(time.Second, func() { s.send(shopper, "GET /login") })
	s.every(100*time.Millisecond, func() {
		for range 20 {
			s.send(bot, "GET /sale")
		}
	})
	b.do(chromedp.EmulateViewport(320, 640, chromedp.EmulateTouch))
	b.open(s)

	b.t.Log("an overload names its backend, and a quiet route's trouble is not lost beside it")
	b.see("#headline", "db is overloaded")
	b.see(".backend .pill", "overloaded")
	b.see("#findings", "login: ", "refused by the limit keyed")
	b.see("#clients li", "192.0.2.9")
	b.seeNo("#clients li", "192.0.2.9", "1 requests")

	b.t.Log("no name is cut, and no two labels touch")
	b.see(".route h3", longName+"two")
	b.waitFor(`[...document.querySelectorAll("html, h2, h3, label, .route span, dt")].every(node => node.scrollWidth <= node.clientWidth || !node.clientWidth)`)
	b.waitFor(`["#figures dt", ".axis span"].every(selector => [...document.querySelectorAll(selector)].filter(node => node.checkVisibility())
		.map(node => { const range = new Range(); range.selectNodeContents(node); return range.getBoundingClientRect() })
		.every((box, i, all) => !i || box.top > all[i-1].top || box.left >= all[i-1].right + 8))`)
	b.shoot("phone")

	b.t.Log("a block asks first, and names whom it will hit")
	b.click("#clients button")
	b.see("#warning", "Block ip:"+bot+" for 15 min?", "requests", "403")
	b.shoot("phone-block")
	b.click("#warning button")
	b.seeNo("#warning")
	if n := s.changes.Load(); n != 0 {
		b.t.Errorf("%d changes were sent after Cancel", n)
	}
}

// users is a site whose database only its identity lookups call.
func users(b *tab) {
	var down atomic.Bool
	cfg := parse(b.t, `{identity: {ttl: 1s}, routes: [{name: notes, match: /notes, cache: {ttl: 1h, per: identity}}]}`)
	cfg.Identify = func(*http.Request) (gateway.Identity, error) {
		if down.Load() {
			return gateway.Identity{}, errors.New("the database is down")
		}
		return gateway.Identity{ID: "ann"}, nil
	}
	s := newSite(b.t, nil, cfg)
	read := func() { s.send(shopper, "GET /notes", "X-Api-Key", "k1") }
	s.every(200*time.Millisecond, read)
	b.open(s)

	b.t.Log("a user is forgotten, and a wrong id says that it found nobody")
	b.see("#clients li", "identity:ann")
	b.typeIn("#forget-id", "anne\r")
	b.see(`#toast[data-tone="warn"]`, "Forget anne: ", "held nothing")
	b.typeIn("#forget-id", "ann\r")
	b.see(`#toast[data-tone="good"]`, "Forgot ann")

	b.t.Log("failing lookups are the headline, though every request is answered")
	read()
	down.Store(true)
	b.see(".verdict", "Identity lookups are failing", "Answered100%")
	b.waitFor(`/Stale[1-9]/.test(document.querySelector("#lookups").textContent)`)

	b.t.Log("a blocked key stops working, and its route says so")
	b.choose("#control-kind", "block")
	b.typeIn("#control-target", "key:k1\r")
	b.click("#go-on")
	b.see("#toast", "Blocked key:k1", "listed as key:#")
	b.see(".verdict", "notes: ", "of its latest requests blocked")
}

// cart is a backend that refuses writes, each with a message of its own.
func cart(w http.ResponseWriter, r *http.Request) {
	item, _ := io.ReadAll(r.Body)
	http.Error(w, "no such item: "+string(item), http.StatusUnprocessableEntity)
}

func setAside(b *tab) {
	server := redistest.Mini(b.t)
	s := newSite(b.t, redistest.Client(b.t, server.Addr()), parse(b.t, `
redis: {timeout: 5s}
secret: 0123456789abcdef0123456789abcdef
routes: [{name: cart, match: POST /cart, defer: {volatile: true, repeatable: true, order_by: none}}]`))
	s.app = s.gw.Middleware(http.HandlerFunc(cart))
	s.gw.Replay(s.app)
	var sent atomic.Int32
	write := func(n, thenSetAside int) {
		for range n {
			i := sent.Add(1)
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/cart", strings.NewReader(fmt.Sprint(hostile, i)))
			r.Header.Set("Prefer", "respond-async")
			r.Header.Set("Idempotency-Key", fmt.Sprint("order-", i))
			if s.app.ServeHTTP(w, r); w.Code != http.StatusAccepted {
				b.t.Fatalf("a write got %d", w.Code)
			}
		}
		b.see(".journal summary", fmt.Sprint(thenSetAside, " write"))
	}
	b.open(s)
	write(1, 1)
	write(11, 12)

	b.t.Log("each write has its client, its key and the backend's message, and all can be listed and exported")
	b.see(".write:first-child", "POST /cart", "ip:"+shopper, "key order-1", "422: no such item: "+hostile+"1")
	b.shoot("set-aside")
	b.press(".journal", "Show more")
	b.see(".write:nth-child(12)")
	b.waitFor(`URL.createObjectURL = blob => { blob.text().then(text => window.exported = text); return "#" }, HTMLAnchorElement.prototype.click = () => {}`)
	b.press(".journal", "Export")
	b.waitFor("window.exported")
	var exported []struct{ Key, Body string }
	if err := json.Unmarshal([]byte(b.value("window.exported")), &exported); err != nil || len(exported) != 12 || exported[0].Body != hostile+"1" {
		b.t.Errorf("the export is %+v: %v", exported, err)
	}

	b.t.Log("a retry that fails again says so")
	b.press(".write", "Retry")
	b.see("#toast", "1 retried write of cart failed again", "no such item")
	b.see(".write:nth-child(12)", "key order-1 ", "failed again after a retry")

	b.t.Log("Drop all drops the writes that it counted, and no later ones")
	b.see(".journal summary", "12 writes")
	b.press(".journal", "Drop all")
	b.see("#warning", "Drop 12 writes of cart?")
	write(2, 14)
	b.click("#go-on")
	b.see("#toast", "Dropped 12 writes of cart")
	b.waitFor(`document.querySelector(".journal summary").textContent === "2 writes set aside"`)

	b.t.Log("without Redis the backlog is unknown")
	server.Kill()
	b.see(`.journal .pill[data-tone="warn"]`, "backlog unknown")
	b.see(".journal", "Last seen: 0 waiting, 2 set aside")
}
