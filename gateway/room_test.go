package gateway_test

import (
	"fmt"
	"net/http"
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
