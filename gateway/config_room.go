package gateway

import (
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/resolve"
	"github.com/snowshed/snowshed/internal/defaults"
	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/room"
)

// Room is a waiting room, which any number of routes can share.
type Room struct {
	// Rate is how fast the whole fleet lets new visitors in, such as 20/s.
	Rate limiter.Rate `yaml:"rate"`
	// Burst is how many may walk into a quiet room at once. Default: the rate's count.
	Burst int `yaml:"burst"`
	// Session is how long a pass lasts after its holder's last request. Default 10m.
	Session time.Duration `yaml:"session"`
	// PerAddress is about how many places in the line one address may hold. Default 50.
	PerAddress int `yaml:"per_address"`
}

func (r *resolver) waitingRooms(at resolve.Field, rooms map[string]Room, hasSecret bool) map[string]Room {
	if len(rooms) > 0 && !hasSecret && !r.Unread("secret") {
		r.Fail(at, `needs a secret to sign tickets; add "secret: ${SNOWSHED_SECRET}", the same on every instance`)
	}
	for _, name := range sortedNames(rooms) {
		if name != "" && chain.CheckRoom(room.Config{Name: name, Rate: 1}) != nil {
			r.Fail(at.Key(name), `is part of a cookie's name, so it has up to 64 of a-z, A-Z, 0-9, "-" and "_"`)
		}
	}
	return resolve.EachNamed(&r.Checker, at, rooms, func(at resolve.Field, w Room) Room {
		w.Burst = r.Count(at.Key("burst"), w.Burst, w.Rate.Count)
		w.Session = r.Duration(at.Key("session"), w.Session, defaults.RoomSession)
		w.PerAddress = r.Count(at.Key("per_address"), w.PerAddress, defaults.RoomPerAddress)
		if !r.Rate(at.Key("rate"), w.Rate) {
			r.Fail(at.Key("rate"), "is missing; write how fast new visitors may come in, such as 20/s")
		} else if err := chain.CheckRoom(room.Config{Rate: charge.PerSecond(w.Rate), Session: w.Session}); err != nil && w.Rate.Count > 0 {
			r.Fail(at, "%v", err)
		}
		return w
	})
}

func (r *resolver) routeRoom(at resolve.Field, route Route) string {
	name := strings.TrimSpace(route.Room)
	if name != "" {
		resolve.Reference(&r.Checker, at.Key("room"), "room", name, r.rooms)
	}
	for i, l := range route.Limits {
		if l.Key == "visitor" && name == "" && !r.Unread(at.Key("room")) {
			r.Fail(at.Key("limits").Index(i).Key("key"), "counts the passes of a waiting room, and the route has none; give it a room")
		}
	}
	return name
}
