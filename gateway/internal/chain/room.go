package chain

import (
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/internal/pages"
	"github.com/snowshed/snowshed/internal/roomhttp"
	"github.com/snowshed/snowshed/internal/seal"
	"github.com/snowshed/snowshed/redislink"
	"github.com/snowshed/snowshed/room"
)

// Room is a waiting room under one config. The room.Room in it outlives a reload.
type Room struct {
	*room.Room
	// Cookie is the name of its cookie.
	Name, Cookie string
	// backends holds each *admit.Backend behind the room. Routes that are given in code add theirs while it runs.
	backends sync.Map
}

// CheckRoom is room.Config.Validate for a config whose secrets are checked elsewhere.
func CheckRoom(cfg room.Config) error {
	cfg.Secrets = []string{strings.Repeat("-", seal.MinSecret)}
	return cfg.Validate()
}

// AddRoom takes over the line of old, which may be nil, and keeps its config until Commit.
func (p *Policy) AddRoom(cfg room.Config, old *Room) (err error) {
	e, r := p.Engine, &Room{Name: cfg.Name, Cookie: roomhttp.CookiePrefix + cfg.Name}
	cfg.Link = (*redislink.Link)(e.Link)
	cfg.Control = func() (c room.Control) {
		if s := e.Switches.Load(); s != nil {
			c = s.rooms[r.Name]
		}
		c.Paused = r.hasBackendDown(e.GateSwitches())
		return c
	}
	if old == nil {
		r.Room, err = room.New(cfg)
	} else {
		r.Room, err = old.Room, cfg.Validate()
		p.OnCommit(func() { _ = r.Reconfigure(cfg) })
	}
	if err == nil {
		p.Rooms[r.Name], p.RoomCookies = r, append(p.RoomCookies, r.Cookie)
	}
	return err
}

// StandsBefore makes the line stand still while b's breaker is open.
func (r *Room) StandsBefore(b *admit.Backend) { r.backends.Store(b, nil) }

func (r *Room) hasBackendDown(switches *admit.Switches) (down bool) {
	r.backends.Range(func(b, _ any) bool {
		down = b.(*admit.Backend).IsOpen(switches)
		return !down
	})
	return down
}

// visit is what a request has had to do with waiting rooms.
type visit struct {
	// cookies are those of the config's rooms, which have been taken out of the request.
	cookies string
	// passed is the room that has let it through, and pass the Set-Cookie line that it has to deliver, if any.
	passed *room.Room
	pass   string
}

// enterRoom refuses a visitor who has to wait. On any route, it hides the config's rooms'
// cookies from the later steps, which would take them for credentials, and from the handler.
func (q *run) enterRoom() *refusal {
	rt, r := q.route, q.client.HTTP
	if len(rt.Policy.RoomCookies) == 0 {
		return nil
	}
	switch outer := q.outer; {
	case outer != nil:
		q.visit, q.client.Visitor = outer.visit, outer.client.Visitor
	case rt.Room != nil: // its path may have been rewritten since the last mount, or a visitor's handler may have made it
		if outer = q.engine.runIn(r.Context()); outer != nil {
			q.visit, q.client.Visitor = visit{cookies: outer.visit.cookies, passed: outer.visit.passed}, outer.client.Visitor
		}
	}
	if own, rest := roomhttp.Split(r.Header["Cookie"], rt.Policy.RoomCookies); own != "" {
		q.visit.cookies = own
		roomhttp.SetCookies(r.Header, rest)
	}
	if rt.Room == nil || q.visit.passed == rt.Room.Room || !q.metered() || httpx.IsPreflight(r) || rt.Policy.Clients.Exempts(&q.client) {
		return nil
	}
	if rt.Mode == Shadow {
		return q.observeRoom()
	}

	d := rt.Room.Admit(&q.ctx, roomhttp.Value(q.visit.cookies, rt.Room.Cookie), q.client.Address())
	pass := roomhttp.SetToken(q.w.Header(), r, rt.Room.Cookie, d.Token, d.TokenLife)
	if !d.Admitted {
		page := roomhttp.Refuse(q.w.Header(), r, pages.Page{RetryAfter: d.RetryAfter, Ahead: d.Ahead, Wait: d.Wait}, d.Crowded, d.Stopped)
		if d.Crowded {
			return &refusal{outcome: Limited, page: page}
		}
		return &refusal{outcome: Waiting, page: page}
	}
	q.visit.passed, q.visit.pass, q.client.Visitor = rt.Room.Room, pass, d.Visitor
	return nil
}

// observeRoom tells visitors apart by address and browser, since shadow sets no cookie.
func (q *run) observeRoom() *refusal {
	q.client.Visitor = q.client.Address() + " " + q.client.HTTP.UserAgent()
	if q.route.Room.Observe(&q.ctx, q.client.Visitor) {
		return nil
	}
	return &refusal{outcome: Waiting, page: pages.Page{Kind: pages.Waiting, Reason: roomhttp.Reason}}
}

// keepPass puts a new pass back among a response's headers, if the handler has replaced
// Set-Cookie. Under a fill the cache does that, since it joins the handler's cookies to ours.
func (q *run) keepPass(h http.Header) {
	if q.visit.pass != "" && q.fill == nil && !slices.Contains(h["Set-Cookie"], q.visit.pass) {
		h["Set-Cookie"] = append(slices.Clip(h["Set-Cookie"]), q.visit.pass)
	}
}
