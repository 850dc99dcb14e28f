package admin

import (
	"strings"
	"testing"
)

func TestRoomIsCountedAndSteered(t *testing.T) {
	r := newRig(t, nil, parse(t, "secret: "+strings.Repeat("s", 32)+`
rooms: {sale: {rate: 1/h, per_address: 2}}
routes: [{name: sale, match: GET /sale, room: sale}]`), Config{Token: testToken})
	for range 4 {
		r.visit("/sale")
	}
	r.expect(r.ask("POST /api/controls", `{"kind": "room-rate", "target": "sale", "rate": "1/100s"}`), 200)
	r.expect(r.ask("POST /api/controls", `{"kind": "room-stop", "target": "sale"}`), 200)
	r.expect(r.ask("POST /api/controls", `{"kind": "room-stop", "target": "sael"}`), 400, "no room")
	r.expect(r.ask("GET /metrics", ""), 200,
		`outcome="waiting",reason="waiting-room",route="sale",shadow="false"} 2`,
		`snowshed_room_waiting{room="sale",shadow="false"} 2`,
		`snowshed_room_visitors_total{result="admitted",room="sale",shadow="false"} 1`,
		`snowshed_room_visitors_total{result="crowded",room="sale",shadow="false"} 1`,
		`snowshed_room_rate{room="sale"} 0.01`, `snowshed_room_stopped{room="sale"} 1`, `snowshed_controls{kind="room-stop"} 1`)
}
