package admin

import (
	"fmt"
	"strconv"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/room"
)

var (
	roomWaiting  = gauge("room_waiting", "Places in the whole fleet's line.", "room", "shadow")
	roomWait     = gauge("room_wait_seconds", "How long a newcomer would wait, or 0 while the line stands still.", "room", "shadow")
	roomVisitors = counter("room_visitors_total", "Visitors that this instance has let in, given a place, or refused one.", "room", "result", "shadow")
	roomRate     = gauge("room_rate", "New visitors a second that the fleet may let in now.", "room")
	roomStopped  = gauge("room_stopped", "1 while an operator or an open breaker keeps the line still.", "room")
)

func (s scrape) rooms(all []gateway.RoomStatus) {
	for _, r := range all {
		s.value(roomRate, r.Rate, r.Name)
		s.value(roomStopped, oneIf(r.Stopped || r.Paused), r.Name)
		s.line(r.Name, false, r.Status)
		if r.Shadow != nil {
			s.line(r.Name, true, *r.Shadow)
		}
	}
}

func (s scrape) line(name string, shadow bool, line room.Status) {
	inShadow := strconv.FormatBool(shadow)
	s.value(roomWaiting, float64(line.Waiting), name, inShadow)
	s.value(roomWait, line.Wait.Seconds(), name, inShadow)
	s.value(roomVisitors, float64(line.Admitted), name, "admitted", inShadow)
	s.value(roomVisitors, float64(line.Queued), name, "queued", inShadow)
	s.value(roomVisitors, float64(line.Crowded), name, "crowded", inShadow)
}

// roomNews takes a line that moves for no trouble: that is what the room is for.
func roomNews(rooms []gateway.RoomStatus) (all []news) {
	for _, r := range rooms {
		waiting := fmt.Sprint(r.Waiting, " waiting")
		switch {
		case r.Stopped:
			all = append(all, news{Text: "An operator has stopped the line of room " + r.Name, Effect: waiting, Tone: warn})
		case r.Paused:
			all = append(all, news{Text: "The line of room " + r.Name + " stands still while a breaker is open", Effect: waiting, Tone: warn})
		case r.Waiting > 0:
			all = append(all, news{Text: "Room " + r.Name + " has a line", Effect: waiting, Tone: note})
		}
	}
	return all
}
