package chaos

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/limiter"
)

const (
	tokenBudget, tokensReserved, tokensUsed = 1200, 100, 300
	guesses                                 = 6
	dailyQuota                              = 90
	concurrent                              = 6
)

func withMetering(cfg *gateway.Config) {
	daily := func(count int) limiter.Rate { return limiter.Rate{Count: count, Per: 24 * time.Hour} }
	zone := "UTC"
	if time.Now().UTC().Hour() == 23 { // the day must not end in the test
		zone = "Asia/Tokyo"
	}
	for _, limit := range []gateway.Limit{
		{Name: "tokens", Rate: daily(tokenBudget), Cost: tokensReserved, CostFrom: "header:X-Tokens"},
		{Name: "login", Rate: daily(guesses), Count: []string{"401"}, Ban: time.Hour},
		{Name: "daily", Quota: limiter.Quota{Count: dailyQuota, Per: limiter.Day}, Timezone: zone},
		{Name: "work", Concurrency: concurrent},
	} {
		limit.Key = "param:id"
		cfg.Routes = append(cfg.Routes, gateway.Route{Match: "GET /" + limit.Name + "/:id", Limits: []gateway.Limit{limit}})
	}
}

// inFlight counts the requests that are in a handler.
type inFlight struct {
	sync.Mutex
	now, most int
}

func (f *inFlight) add(n int) {
	f.Lock()
	defer f.Unlock()
	f.now += n
	f.most = max(f.most, f.now)
}

func (r *rig) mountMetered(e *echo.Echo) {
	e.GET("/tokens/:id", func(c echo.Context) error {
		c.Response().Header().Set("X-Tokens", strconv.Itoa(tokensUsed))
		return c.NoContent(http.StatusOK)
	})
	e.GET("/login/:id", func(c echo.Context) error {
		if c.Param("id") == "right" {
			return c.NoContent(http.StatusOK)
		}
		return echo.ErrUnauthorized
	})
	e.GET("/daily/:id", func(c echo.Context) error { return c.NoContent(http.StatusOK) })
	e.GET("/work/:id", func(c echo.Context) error {
		r.working.add(1)
		defer r.working.add(-1)
		time.Sleep(200 * time.Millisecond)
		return c.NoContent(http.StatusOK)
	})
}

func promote(r *rig) { r.redis.sentinel.AwaitPromotion() }

// metered uses each kind of limit before, during and after an outage.
func metered(fail, mend func(*rig)) func(*rig) {
	return func(r *rig) {
		ctx := context.Background()
		r.awaitRedisFound()
		used := r.passes(dailyQuota/3, "daily", "ann", dailyQuota/3, dailyQuota/3)
		r.checkEachKind("before", 0)
		_, err := r.fleet[0].Block(ctx, "ip:198.51.100.1", time.Hour)
		r.must(err)
		r.awaitRefusals("before", 1)
		for _, i := range r.fleet {
			r.await("the leases of the quota are back", func() bool { u, _ := i.Usage(ctx, "daily", "ann"); return u.Used == used })
		}

		fail(r)
		r.awaitRedisLost()
		r.stillRefused("before")
		used += r.passes(2*dailyQuota, "daily", "ann", dailyQuota-used-fleetSize, dailyQuota-used+fleetSize-1)
		// Each instance can overrun its share by one answer.
		r.checkEachKind("during", fleetSize-1)

		mend(r)
		r.awaitRedisFound()
		r.awaitRefusals("during", 2)
		r.stillRefused("before")
		r.stillRefused("during")
		newcomer := r.startGateway()
		r.await("a new instance learns of the quota, the bans and the block", func() bool {
			u, _ := newcomer.Usage(ctx, "daily", "ann")
			_, bans := newcomer.Bans(0)
			return u.Used == used && bans == 2 && len(newcomer.Blocks()) == 1
		})
		r.must(newcomer.Shutdown(ctx))
	}
}

// passes sends requests one at a time, round the fleet, and checks how many the limits let through.
func (r *rig) passes(requests int, route, client string, least, most int) (passed int) {
	r.t.Helper()
	for n := range requests {
		if r.visit(evenly(n), route, client).status != http.StatusTooManyRequests {
			passed++
		}
	}
	if passed < least || passed > most {
		r.t.Errorf("%d of %d requests for /%s/%s passed, want %d to %d", passed, requests, route, client, least, most)
	}
	return passed
}

// checkEachKind has a new client exhaust its tokens, its guesses and its slots.
func (r *rig) checkEachKind(client string, overrun int) {
	r.t.Helper()
	const answers = tokenBudget / tokensUsed
	r.passes(4*answers, "tokens", client, answers, answers+overrun)
	r.passes(2*guesses, "login", "right", 2*guesses, 2*guesses)
	r.passes(6*guesses, "login", client, guesses, guesses)

	served := make([]bool, 4*concurrent)
	var clients sync.WaitGroup
	for n := range served {
		clients.Go(func() { served[n] = r.visit(evenly(n), "work", client).ok() })
	}
	clients.Wait()
	if !slices.Contains(served, true) || r.working.most > concurrent {
		r.t.Errorf("%s the outage, %d requests ran at once, want 1 to %d", client, r.working.most, concurrent)
	}
}

func (r *rig) awaitRefusals(client string, bans int) {
	r.t.Helper()
	for _, i := range r.fleet {
		r.await("every instance has the block and the ban from "+client+" the outage", func() bool {
			_, total := i.Bans(0)
			return total == bans && len(i.Blocks()) == 1
		})
	}
}

func (r *rig) stillRefused(client string) {
	r.t.Helper()
	r.passes(fleetSize, "tokens", client, 0, 0)
	r.passes(fleetSize, "login", client, 0, 0)
}
