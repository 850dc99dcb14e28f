package browsertest

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/writebehind"
)

const fleetYAML = `
redis: {timeout: 5s}
backends: {db: {breaker: {min_requests: 3, open_for: 1h}}}
routes:
  - {name: product, match: GET /product, backend: db}
  - {name: login, match: GET /login, limits: [{name: attempts, rate: 1/h, ban: 1h}]}`

func fleet(b *tab) {
	server := redistest.Mini(b.t)
	instance := func(mode gateway.Mode) *site {
		cfg := parse(b.t, fleetYAML)
		for i := range 40 {
			cfg.Routes = append(cfg.Routes, gateway.Route{Match: fmt.Sprint("GET /idle/", i), Mode: mode})
		}
		return newSite(b.t, redistest.Client(b.t, server.Addr()), cfg)
	}
	here, there := instance(gateway.Enforce), instance(gateway.Shadow)
	newGateway(b.t, redistest.Client(b.t, server.Addr()), parse(b.t, fleetYAML)) // with no admin handler, it shares nothing
	there.status.Store(http.StatusBadGateway)
	here.every(200*time.Millisecond, func() { here.send(shopper, "GET /product") })
	stopThere := there.every(100*time.Millisecond, func() { there.send(bot, "GET /product") })
	b.open(here)

	b.t.Log("trouble on another instance shows here, and so does an instance that says nothing")
	b.see("#scope", "The fleet: 2 of 3 instances")
	b.see("#headline", "db is failing on 1 of 2 instances")
	b.see("#findings", "leave out 1 instance")
	b.see(".instance:first-child", "db is failing", "db: breaker open", "in shadow", "id "+there.gw.Link().ID())
	b.see(".instance", "(this one)", "All clear", "breakers closed", here.Listener.Addr().String())
	b.see("#fleet-count", "1 in trouble, 1 well, 1 unknown")
	b.shoot("fleet")
	b.see(".instance", "shares no summary")
	b.see(".backend", "healthy")

	b.t.Log("there is a way into that instance, and back")
	b.click(".instance:first-child a")
	b.see("#scope", "Instance ")
	b.see(".backend", "failing", "breaker open", "status 502")
	b.typeIn("#filter", "idle/39")
	b.see("#route-count", "1 route,")
	b.click(".backend button")
	b.see("#warning", "the whole fleet, of 3 instances")
	b.click("#warning button")
	b.click("#to-fleet")
	b.see("#scope", "The fleet")

	b.t.Log("the heaviest client, on whichever instance, is blocked alone")
	b.see("#clients li:first-child", bot)
	b.confirm("#clients button", bot)
	b.see("#toast", "Block ip:"+bot+" for 15 min", "Nothing changes for the routes in shadow on 1 other instance")
	b.see("#blocks li", bot, "15 min left")
	redistest.Eventually(b.t, "the block reaches the other instance", func() bool { return there.send(bot, "GET /product") == http.StatusForbidden })
	here.expect(shopper, "GET /product", http.StatusOK)

	b.t.Log("a ban is listed and lifted")
	here.send(shopper, "GET /login")
	here.expect(shopper, "GET /login", http.StatusTooManyRequests)
	b.see("#bans li", shopper, "banned by attempts")
	b.click("#bans button")
	b.see("#toast", "Lifted the ban")
	b.seeNo("#bans li")
	b.click("#blocks button")
	b.see("#toast", "Unblocked ip:"+bot)

	b.t.Log("the errors of an instance that has stopped stay in the chart")
	stopThere()
	there.admin.Close()
	_ = there.gw.Shutdown(b.t.Context())
	b.see(".instance", "Stopped")
	b.see("#scope", "The fleet: 1 of 2 instances")
	b.waitFor(`document.querySelector('#traffic path[data-series="busy"]').getAttribute("d")`)

	deferredWrites(b, here)

	b.t.Log("without Redis the page says that it shows this instance alone")
	server.Kill()
	b.see("#scope", "This instance alone", "without Redis")
	b.see(".verdict", "Redis is away")
	b.seeNo("#fleet")
}

func deferredWrites(b *tab, s *site) {
	b.t.Log("writes that were set aside are listed, dropped and retried")
	var mended atomic.Bool
	resume := make(chan struct{})
	views, err := writebehind.New(writebehind.Config[int]{Link: s.gw.Link(), Name: "views", Volatile: true, Every: 50 * time.Millisecond,
		Apply: func(ctx context.Context, _ []writebehind.Write[int]) error {
			if !mended.Load() {
				return writebehind.ErrRejected
			}
			select {
			case <-resume:
			case <-ctx.Done():
			}
			return ctx.Err()
		}})
	if err != nil || s.gw.AddJournal(views) != nil {
		b.t.Fatalf("no journal: %v", err)
	}
	defer func() { _ = views.Shutdown(b.t.Context()) }()
	for i := range 3 {
		if _, err := views.Submit(b.t.Context(), fmt.Sprint(hostile, i), 1); err != nil {
			b.t.Fatal(err)
		}
	}
	b.see(".verdict", "3 writes of views set aside")
	b.see(".journal li:nth-child(3)", hostile, "refused")
	b.click(".journal li button:last-child")
	b.see("#warning", "cannot be undone")
	b.click("#go-on")
	b.see(".journal summary", "2 writes set aside")
	mended.Store(true)
	b.press(".journal", "Retry all")
	b.see("#toast", "another try: 2 writes of views")
	b.see(".journal", "2 waiting", "The oldest for")
	close(resume)
	b.see(".journal", "none waiting")
	b.seeNo(".journal summary")
}
