package browsertest

import (
	"fmt"
	"time"
)

func waitingRoom(b *tab) {
	s := newSite(b.t, nil, parse(b.t, `
secret: 0123456789abcdef0123456789abcdef
rooms: {sale: {rate: 1/h}}
routes: [{match: GET /sale, room: sale}, {match: GET /trial, room: sale, mode: shadow}]`))
	b.open(s)
	b.see(".room", "sale", "nobody waits", "1/h")

	b.t.Log("a line is news, but no trouble")
	for i := range 31 {
		s.send(fmt.Sprint("192.0.2.", i), "GET /sale")
	}
	for i := range 3 {
		s.expect(fmt.Sprint("192.0.2.", i), "GET /trial", 200)
	}
	b.see(".room", "line is moving", "30", "31 h", "In shadow: 2 would be waiting")
	b.see("#findings", "Room sale has a line: 30 waiting")
	stop := s.every(100*time.Millisecond, func() { s.send(bot, "GET /sale") })
	b.see("#legend", "waiting")
	stop()
	b.shoot("room")

	b.t.Log("the card stops the line, changes its rate, and starts it")
	b.confirm(".room button", "Stop the line of sale until cleared?", "Passes and places hold")
	b.see("#headline", "An operator has stopped the line of room sale")
	b.typeIn(".room input", "500/s\r")
	b.see("#warning", "Set the rate of room sale to 500/s")
	b.click("#go-on")
	b.see(".room", "stopped by an operator", "500/s")
	s.expect(shopper, "GET /sale", 503)
	b.press(".room", "Start the line")
	b.see(".room", "nobody waits")
	b.press(".room", "Back to 1/h")
	b.seeNo(".room", "500/s")
	if console, _ := b.record(); len(console) > 0 || len(s.gw.Status().Controls) > 0 {
		b.t.Errorf("the console says %q, and the controls are %v", console, s.gw.Status().Controls)
	}
}
