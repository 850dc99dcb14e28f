package gateway_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/limiter"
)

const saleRoom = `
	secret: 0123456789abcdef0123456789abcdef
	backends: {db: {url: "http://origin", breaker: {}}}
	rooms: {sale: {rate: 1/10s, per_address: 3}}
	`

// browser keeps the room's cookie.
type browser struct {
	site   *site
	cookie string
}

func (b *browser) do(line string, headers ...string) reply {
	if b.cookie != "" {
		headers = append(headers, "Cookie: "+b.cookie)
	}
	got := b.site.do(line, headers...)
	for _, line := range got.header["Set-Cookie"] {
		if pair, _, _ := strings.Cut(line, ";"); strings.HasPrefix(pair, "snowshed_room_sale=") {
			b.cookie = pair
		}
	}
	return got
}

// oneInOneWaiting uses up the burst of one.
func (s *site) oneInOneWaiting() (in, waiting *browser) {
	s.Helper()
	in, waiting = &browser{site: s}, &browser{site: s}
	in.do("/sale/skis").is(200)
	waiting.do("/sale/skis").is(503).degraded("waiting-room")
	return in, waiting
}

func TestRoom(t *testing.T) {
	const plain = saleRoom + `routes: [{match: "/sale/*", backend: db, room: sale}, {match: "/other"}]`
	runScenarios(t, []scenario{{
		name: "a waiter gets in in their turn", config: plain,
		run: func(s *site) {
			in, waiting := s.oneInOneWaiting()
			s.outcome("waiting waiting-room 503")
			(&browser{site: s}).do("/sale/skis").has("Cache-Control", "no-store").mentions(`"ahead":1,"wait":20`)
			in.do("/sale/boots").is(200).has("Set-Cookie", "")
			time.Sleep(9 * time.Second)
			waiting.do("/sale/skis", "Accept: text/html").is(503).has("Retry-After", "1").has("Refresh", "1; url=?")
			time.Sleep(time.Second)
			waiting.do("/sale/skis").is(200)
			s.called(3)
			room := s.gw.Status().Rooms[0]
			equal(s, "status", fmt.Sprintln(room.Name, room.Waiting, room.Admitted, room.Queued), "sale 1 2 2\n")
		},
	}, {
		name: "a write without a pass is refused, and gets a place", config: plain,
		run: func(s *site) {
			s.do("POST /sale/order").is(200)
			b := &browser{site: s}
			b.do("POST /sale/order", "Accept: text/html").is(503).has("Refresh", "")
			b.do("POST /sale/order").mentions(`"kind":"no_pass"`)
			s.called(1)
			time.Sleep(10 * time.Second)
			b.do("POST /sale/order").is(200)
		},
	}, {
		name: "an address has only so many places", config: plain,
		run: func(s *site) {
			s.oneInOneWaiting()
			s.repeat(2, 503, "/sale/skis")
			s.do("/sale/skis").is(429).has("Set-Cookie", "").degraded("waiting-room")
			s.do("/sale/skis", "Peer: 192.0.2.9:1").mentions(`"ahead":3`)
		},
	}, {
		name:   "its cookie reaches no handler and no copy",
		config: saleRoom + `routes: [{match: "/sale/*", room: sale, cache: {ttl: 1h}}, {match: "/other", cache: {ttl: 1h}}, {match: /echo}]`,
		run: func(s *site) {
			in, waiting := s.oneInOneWaiting()
			in.do("/sale/skis").has("Call", "1").has("Set-Cookie", "")
			waiting.do("/sale/skis").is(503) // though there is a copy
			in.do("/other").has("Call", "2")
			waiting.do("/other").has("Call", "2")
			s.handle(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header["Cookie"]) })
			s.do("/echo", "Cookie: a=1; "+in.cookie+"; b=2").says("[a=1; b=2]")
			in.do("/echo").says("[]")
			s.do("/echo", "Cookie: snowshed_room_inner=1; "+in.cookie).says("[snowshed_room_inner=1]")
		},
	}, {
		name:   "its cookie is no credential for identity",
		config: saleRoom + `routes: [{match: "/sale/*", room: sale, limits: [{key: identity, rate: 9/s}]}]`,
		adjust: func(c *gateway.Config) {
			c.Identify = func(r *http.Request) (gateway.Identity, error) {
				return gateway.Identity{ID: r.Header.Get("Cookie")}, nil
			}
		},
		inProcess: true,
		run: func(s *site) {
			in, _ := s.oneInOneWaiting()
			s.handle(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprintf(w, "%q", gateway.IdentityFrom(r.Context()).ID)
			})
			in.do("/sale/skis").says(`""`)
			s.do("/sale/skis", "Cookie: session=ann; "+in.cookie).says(`"session=ann"`)
		},
	}, {
		name: "a pass is given whatever answers, and is not stored",
		config: saleRoom + `routes: [{match: "GET /sale/:id", backend: db, room: sale, cache: {ttl: 1s, stale_if_error: 1h}},
			{match: "GET /sale/:id/more", backend: db, room: sale, timeout: 1s, fallback: {body: later}},
			{match: "POST /sale/:id", backend: db, room: sale, idempotency: {}}]`,
		run: func(s *site) {
			passes := map[string]bool{}
			walkIn := func(line string, headers ...string) reply {
				s.Helper()
				time.Sleep(10 * time.Second)
				got := s.do(line, headers...)
				if pass := got.header["Set-Cookie"]; len(pass) != 1 || passes[pass[0]] {
					s.Errorf("%s %s: got the cookies %q, want one new pass", line, headers, pass)
				}
				passes[got.header.Get("Set-Cookie")] = true
				return got
			}
			walkIn("/sale/skis").is(200)
			walkIn("/sale/skis", "Do: 500").is(200).degraded("backend-error")
			walkIn("/sale/boots", "Do: 500")
			walkIn("/sale/skis/more", "Take: 2s").says("later")
			write := []string{"Authorization: Bearer ann", "Idempotency-Key: 6f1c0e52-8d0b-4a55-9a57-0c1d2e3f4a5b"}
			walkIn("POST /sale/order", write...).is(200)
			walkIn("POST /sale/order", write...).has("Idempotent-Replayed", "true")
		},
	}, {
		name:   "a line that a failing backend has halted moves again with nobody inside to probe",
		config: strings.Replace(plain, "breaker: {}", "breaker: {min_requests: 2, open_for: 1m}", 1),
		run: func(s *site) {
			in, waiting := s.oneInOneWaiting()
			for n := 0; s.backend().Breaker != "open" && n < 100; n++ {
				in.do(fmt.Sprint("/sale/", n), "Do: 500", fmt.Sprintf("Peer: 192.0.2.%d:1", n))
			}
			time.Sleep(30 * time.Second)
			waiting.do("/sale/skis").mentions(`"kind":"stopped"`)
			time.Sleep(time.Minute)
			waiting.do("/sale/skis").is(200)
		},
	}, {
		name: "a handler's own cookie does not replace the pass", config: plain,
		run: func(s *site) {
			s.handle(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Set-Cookie", "cart=1")
				fmt.Fprint(w, "skis")
			})
			in, _ := s.oneInOneWaiting()
			in.do("/sale/skis").says("skis")
		},
	}, {
		name:   "copies of a pass share a limit, and waiters spend none but their address's",
		config: saleRoom + `routes: [{match: "/sale/*", room: sale, limits: [{key: visitor, rate: 2/h}, {key: global, rate: 3/h}, {key: ip, rate: 6/h}]}]`,
		run: func(s *site) {
			in, waiting := s.oneInOneWaiting()
			in.do("/sale/skis", "Peer: 192.0.2.7:1").is(200)
			in.do("/sale/skis", "Peer: 192.0.2.8:1").is(429)
			for range 4 {
				waiting.do("/sale/skis").is(503)
			}
			waiting.do("/sale/skis").is(429)
			time.Sleep(10 * time.Second)
			waiting.do("/sale/skis", "Peer: 192.0.2.9:1").is(200)
		},
	}, {
		name: "another spelling of the path is no way round", only: "proxy",
		config: saleRoom + `routes: [{match: "/sale/*", backend: db, room: sale}, {match: "/*", backend: db}]`,
		run: func(s *site) {
			in, waiting := s.oneInOneWaiting()
			waiting.do("/SALE/skis").is(503)
			in.do("/SALE/skis").is(200)
		},
	}, {
		name: "exempt addresses and preflights pass", config: "exempt: [192.0.2.9]" + plain,
		run: func(s *site) {
			s.oneInOneWaiting()
			s.do("/sale/skis", "Peer: 192.0.2.9:1").is(200)
			s.do("OPTIONS /sale/skis", "Origin: https://a.test", "Access-Control-Request-Method: PUT").is(200)
		},
	}, {
		name: "shadow only counts", config: "mode: shadow" + plain,
		run: func(s *site) {
			s.do("/sale/skis").is(200).has("Set-Cookie", "")
			s.do("/sale/boots").is(200)
			equal(s, "outcome", s.lastEvent().Outcome, gateway.OutcomeServed)
			s.do("/sale/skis", "Peer: 192.0.2.9:1").is(200).has("Set-Cookie", "").has("Snowshed-Degraded", "")
			equal(s, "outcome", s.lastEvent().Outcome, gateway.OutcomeWaiting)
			room := s.gw.Status().Rooms[0]
			equal(s, "waiting, and in shadow", fmt.Sprint(room.Waiting, room.Shadow.Waiting), "0 1")
		},
	}, {
		name: "an operator stops the line and changes the rate", config: plain,
		run: func(s *site) {
			in, waiting := s.oneInOneWaiting()
			s.control(gateway.Control{Kind: gateway.ControlRoomStop, Target: "sale"})
			s.control(gateway.Control{Kind: gateway.ControlRoomRate, Target: "sale", Rate: limiter.Rate{Count: 1, Per: time.Second}})
			time.Sleep(time.Minute)
			waiting.do("/sale/skis").mentions(`"kind":"stopped"`)
			in.do("/sale/skis").is(200)
			_, err := s.gw.ClearControl(s.Context(), gateway.ControlRoomStop, "sale")
			must(s.T, err)
			time.Sleep(time.Second)
			waiting.do("/sale/skis").is(200)
			if _, err := s.gw.SetControl(s.Context(), gateway.Control{Kind: gateway.ControlRoomStop, Target: "other"}); err == nil {
				s.Error("a room that does not exist was stopped")
			}
		},
	}, {
		name: "the line stands still while the breaker is open", config: plain,
		run: func(s *site) {
			_, waiting := s.oneInOneWaiting()
			s.control(gateway.Control{Kind: gateway.ControlBreakerOpen, Target: "db", Until: time.Now().Add(time.Minute)})
			time.Sleep(59 * time.Second)
			waiting.do("/sale/skis").mentions(`"kind":"stopped"`)
			time.Sleep(12 * time.Second)
			waiting.do("/sale/skis").is(200)
		},
	}, {
		name: "a reload keeps passes and places", config: plain,
		run: func(s *site) {
			in, waiting := s.oneInOneWaiting()
			must(s.T, s.gw.Reload(parse(s.T, strings.Replace(plain, "1/10s", "1/5s", 1))))
			in.do("/sale/skis").is(200)
			s.do("/sale/skis").mentions(`"ahead":1,`)
			time.Sleep(5 * time.Second)
			waiting.do("/sale/skis").is(200)
			must(s.T, s.gw.Reload(parse(s.T, `routes: [{match: "/sale/*"}]`)))
			s.do("/sale/skis").is(200)
		},
	}})
}

func TestRoomConfigMistakes(t *testing.T) {
	t.Parallel()
	const secret = "secret: 0123456789abcdef0123456789abcdef\n"
	for yaml, want := range map[string]string{
		"rooms: {sale: {rate: 1/s}}":                                            "needs a secret",
		secret + "rooms: {sale: {burst: 5}}":                                    "rooms.sale.rate: is missing",
		secret + "rooms: {big sale: {rate: 1/s}}":                               "cookie's name",
		secret + "rooms: {sale: {rate: 1/s, session: 9000h}}":                   "30 days",
		secret + "rooms: {sale: {rate: 1/s}}\nroutes: [{match: /, room: sael}]": `unknown room "sael"`,
		"routes: [{match: /, limits: [{key: Visitor, rate: 1/s}]}]":             "give it a room",
	} {
		if _, err := gateway.ParseConfig([]byte(yaml)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", yaml, err, want)
		}
	}
}

func TestRoomAcrossMounts(t *testing.T) {
	t.Parallel()
	gw, err := gateway.New(nil, parse(t, saleRoom+`routes: [{match: "/sale/*", room: sale, limits: [{key: visitor, rate: 2/h}]}, {match: "/code/*"}]`))
	must(t, err)
	defer func() { must(t, gw.Shutdown(t.Context())) }()
	app := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header["Cookie"]) })
	mux := http.NewServeMux()
	mux.Handle("/sale/", app)
	mux.Handle("/code/", gw.Route(gateway.Route{Name: "in code", Match: "/code/*", Room: "sale"})(app))
	server := gw.Limits(gw.Middleware(mux))
	get := func(path, cookie string) (answer string, cookies []string) {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil)
		r.Header.Set("Cookie", cookie)
		server.ServeHTTP(w, r)
		return fmt.Sprintf("%d %.2s", w.Code, w.Body), w.Header()["Set-Cookie"]
	}

	_, cookies := get("/sale/skis", "")
	if len(cookies) != 1 || gw.Status().Rooms[0].Admitted != 1 {
		t.Fatalf("one visitor got %q, and the room has %+v", cookies, gw.Status().Rooms[0])
	}
	pass, _, _ := strings.Cut(cookies[0], ";")
	for _, c := range [][3]string{
		{"/sale/skis", pass, "200 []"}, {"/sale/skis", pass, `429 {"`}, {"/code/a", pass, "200 []"}, {"/code/a", "", `503 {"`}, {"/sale/skis", "", `503 {"`},
	} {
		got, _ := get(c[0], c[1])
		equal(t, c[0], got, c[2])
	}
}
