package chaos

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/limiter"
)

// mostlyToOne sends nine requests in ten to the first instance. Even shares
// would admit less than half of the limit.
func mostlyToOne(n int) (instance int) {
	if n%10 != 0 {
		return 0
	}
	return 1 + n/10%(fleetSize-1)
}

func skewedOutage(r *rig) {
	r.sustain("with Redis", limitsAreReached, limitsHold)
	kill(r)
	r.awaitRedisLost()
	r.sustain("without Redis", limitAtLeast(0.85), limitsHold)
	restart(r)
}

func onOutage(policy limiter.Outage) func(*gateway.Config) {
	return func(cfg *gateway.Config) { cfg.Routes[0].Limits[0].OnOutage = policy }
}

func saleInOutage(status int) func(*rig) {
	return func(r *rig) {
		kill(r)
		r.awaitRedisLost()
		r.watch("as the leases run out", brief)
		r.watch("without Redis", brief, answers("sale", status), backendAtMost(1.1))
		restart(r)
	}
}

const budget = 180 // Redis calls a second

func withBudget(cfg *gateway.Config) {
	cfg.Redis.MaxRate = limiter.Rate{Count: budget, Per: time.Second}
}

// overBudget adds a flood of new clients, each of which would cost a call.
func overBudget(r *rig) {
	const (
		background = 9 // each instance's exempt calls in a second
		burst      = 8 // of each instance's part of the budget
		perWrite   = 2 // exempt too: one for the tag, one for a rebuild's lease
	)
	endFlood := r.offer(stream{route: "quota", perSecond: 2 * budget}, evenly, r.record)
	defer endFlood()
	var calls int
	var seconds float64
	r.during("over the budget", func() {
		began, before := time.Now(), r.scriptCalls()
		time.Sleep(steady)
		calls, seconds = r.scriptCalls()-before, time.Since(began).Seconds()
	}, limitsHold, limitAtLeast(0.8), everyoneReadsEveryWrite, func(vs visits) error {
		most := budget*seconds + fleetSize*(background*seconds+burst) + float64(perWrite*len(vs.to("restock"))+vs.to("product", "stock").queries())
		newcomers := vs.to("quota").where(func(v visit) bool { return v.id != exhaustedClient })
		if float64(calls) > most {
			return fmt.Errorf("%d scripts ran for %d new clients in %.2fs, want at most %.0f", calls, len(newcomers), seconds, most)
		}
		return newcomers.all("a new client is served", visit.ok)
	})
}

var scriptStats = regexp.MustCompile(`cmdstat_evalsha:calls=(\d+)`)

func (r *rig) scriptCalls() int {
	stats, err := r.redis.admin.Info(context.Background(), "commandstats").Result()
	r.must(err)
	calls, err := strconv.Atoi(scriptStats.FindStringSubmatch(stats)[1])
	r.must(err)
	return calls
}

func switchSurvives(r *rig) {
	ctx := context.Background()
	off := gateway.Control{Kind: gateway.ControlRouteOff, Target: "search"}
	isOff := func(s gateway.Status) bool { return len(s.Controls) == 1 }
	_, err := r.fleet[0].SetControl(ctx, off)
	r.must(err)
	r.awaitAll("the route is off", isOff)

	r.during("with the route off", func() {
		kill(r)
		r.awaitRedisLost()
		restart(r)
		r.awaitRedisFound()
		newcomer := r.startGateway()
		r.await("a new instance learns of the switch", func() bool { return isOff(newcomer.Status()) })
		r.must(newcomer.Shutdown(ctx))
		time.Sleep(brief)
	}, answers("search", http.StatusServiceUnavailable))

	_, err = r.fleet[1].ClearControl(ctx, off.Kind, off.Target)
	r.must(err)
	r.awaitAll("the route is on", func(s gateway.Status) bool { return !isOff(s) })
}
