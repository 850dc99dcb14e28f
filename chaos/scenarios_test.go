package chaos

import (
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/limiter"
)

// scenario is one failure. Its play begins with the load running and the cache
// warm, and ends with the failure mended. run checks the rest.
type scenario struct {
	// variant says that another scenario has the same kind of fault. It runs only with SNOWSHED_LONG=1.
	variant bool
	name    string
	redis   func(*testing.T) *deployment
	play    func(*rig)

	tune   func(*gateway.Config)
	spread func(n int) (instance int) // of the sale's traffic; default evenly
	// excess is what the fleet may admit over the whole run beyond the usual
	// 1.1 times its limits, as a share of them.
	excess float64
}

var scenarios = []scenario{
	{name: "miniredis/killed", redis: miniredis, play: outage(kill, restart)},
	{name: "miniredis/hung", redis: miniredis, play: outage(freeze, thaw), variant: true},
	{name: "miniredis/slowed", redis: proxied(miniredis), play: slowed},
	{name: "miniredis/restarted_empty", redis: miniredis, play: losesData(restart), variant: true},
	{name: "miniredis/down_at_start", redis: killed(miniredis), play: outage(nothing, restart)},

	{name: "redis/SIGKILL", redis: redisServer, play: outage(kill, restart)},
	{name: "redis/SIGSTOP", redis: redisServer, play: outage(freeze, thaw)},
	{name: "redis/restarted_empty", redis: redisServer, play: losesData(restart)},
	{name: "redis/SIGKILL_with_TLS_and_ACL", redis: secured, play: outage(kill, restart)},
	{name: "redis/flapping", redis: redisServer, play: flapping},
	{name: "redis/SCRIPT_FLUSH", redis: redisServer, play: losesScripts},
	{name: "redis/FLUSHALL", redis: redisServer, play: losesData(send("FLUSHALL")), variant: true},
	{name: "redis/out_of_memory", redis: redisServer, play: outage(send("CONFIG", "SET", "maxmemory", 1), send("CONFIG", "SET", "maxmemory", 0))},
	{name: "redis/read_only", redis: redisServer, play: outage(demote, send("REPLICAOF", "NO", "ONE"))},
	{name: "redis/one_instance_cut_off", redis: proxied(redisServer), play: cutOffAlone, excess: 1.0 / fleetSize},
	{name: "redis/gentle_return", redis: redisServer, play: gentleReturn},

	{name: "eviction/allkeys-lru", redis: redisServer, play: evicting("allkeys-lru", limitsHold)},
	{name: "eviction/volatile-lfu", redis: redisServer, play: evicting("volatile-lfu", limitsHold), variant: true},
	{name: "eviction/allkeys-random", redis: redisServer, play: evicting("allkeys-random", limitsHold), variant: true},
	// This policy evicts the buckets first, again and again, so the instances cannot share them.
	{name: "eviction/volatile-ttl", redis: redisServer, play: evicting("volatile-ttl", limitAtMost(1.8)), excess: 0.7},

	{name: "sentinel/dead_master", redis: sentinel, play: failover(kill, nothing)},
	{name: "sentinel/hung_master", redis: sentinel, play: failover(freeze, thaw), variant: true},
	{name: "cluster/dead_shard", redis: cluster, play: deadShard},

	{name: "policy/skewed_traffic", redis: redisServer, play: skewedOutage, spread: mostlyToOne},
	{name: "policy/on_outage_allow", redis: redisServer, play: saleInOutage(http.StatusOK), tune: onOutage(limiter.Allow), excess: 1},
	{name: "policy/on_outage_deny", redis: redisServer, play: saleInOutage(http.StatusTooManyRequests), tune: onOutage(limiter.Deny)},
	{name: "policy/max_rate", redis: redisServer, play: overBudget, tune: withBudget},
	{name: "policy/switch_survives_restart", redis: redisServer, play: switchSurvives},

	{name: "metering/SIGKILL", redis: redisServer, play: metered(kill, restart), tune: withMetering},
	{name: "metering/SIGSTOP", redis: redisServer, play: metered(freeze, thaw), tune: withMetering, variant: true},
	{name: "metering/dead_master", redis: sentinel, play: metered(kill, promote), tune: withMetering, variant: true},

	{name: "database/slow", redis: redisServer, play: databaseIs(slow)},
	{name: "database/failing", redis: redisServer, play: databaseIs(failing), variant: true},
	{name: "database/failing_writes", redis: redisServer, play: failingWrites},
	{name: "database/hung", redis: redisServer, play: databaseIs(hung)},
	{name: "both/slow_database_hung_redis", redis: redisServer, play: avalanche(slow, freeze, thaw)},
	{name: "both/failing_database_killed_miniredis", redis: miniredis, play: avalanche(failing, kill, restart)},
	{name: "both/hung_database_killed_redis", redis: redisServer, play: avalanche(hung, kill, restart), variant: true},
}

// TestChaos runs more scenarios at once than t.Parallel would, since they
// mostly wait. Those on miniredis take turns, because its scripts are costly.
func TestChaos(t *testing.T) {
	onMiniredis, onRedis := make(chan struct{}, 1), make(chan struct{}, 4)
	var all sync.WaitGroup
	var starting sync.Mutex
	var running atomic.Int32
	for _, s := range scenarios {
		if s.variant && !long {
			continue
		}
		lane := onRedis
		if strings.Contains(s.name, "miniredis") {
			lane = onMiniredis
		}
		all.Go(func() {
			lane <- struct{}{}
			defer func() { <-lane }()
			starting.Lock()
			for running.Load() > 0 && starved() {
				time.Sleep(brief)
			}
			running.Add(1)
			defer running.Add(-1)
			starting.Unlock()
			t.Run(s.name, s.run)
		})
	}
	all.Wait()
}

// starved reports whether goroutines are queueing for the CPU. One more
// scenario would then make every call to Redis time out.
func starved() bool {
	const naps, nap = 20, 5 * time.Millisecond
	began := time.Now()
	for range naps {
		time.Sleep(nap)
		runtime.Gosched()
	}
	return time.Since(began) > 2*naps*nap
}

func (s scenario) run(t *testing.T) {
	cfg := shopConfig()
	if s.tune != nil {
		s.tune(&cfg)
	}
	r := newRig(t, s.redis, cfg)
	r.warmUp()

	r.during("from start to end", func() {
		for _, traffic := range usualTraffic {
			spread := evenly
			if s.spread != nil && traffic.route == "sale" {
				spread = s.spread
			}
			r.offer(traffic, spread, r.record)
		}
		// Instances count their first traffic out of step, which skews their shares for a moment.
		r.watch("before the failure", steady)
		s.play(r)
		r.recovers()
	},
		nobodyHangs, refusalsAreClear, writersReadTheirWrites, cacheSparesTheDatabase,
		answers("product", http.StatusOK), exhaustedClientIsRefused,
		limitAtMost(1.1+s.excess), backendAtMost(1.1+s.excess))

	r.checkNothingLeaked()
	r.judge()
}

// warmUp gives every instance a copy of each product, and shows it one client exhausted.
func (r *rig) warmUp() {
	// One refusal would not show that: a share refuses a client that has a token or two left.
	asked, spent := 0, 0
	r.await("a client spends its quota", func() bool {
		asked++
		if r.visit(evenly(asked), "quota", exhaustedClient).ok() {
			spent++
		}
		return spent == quota
	})
	for instance := range r.fleet {
		r.await("the client is refused", func() bool { return !r.visit(instance, "quota", exhaustedClient).ok() })
		for _, id := range idsUpTo(products) {
			r.await("a product is served", func() bool { return r.visit(instance, "product", id).ok() })
		}
	}
}

// recovers checks that the fleet is one again, with no old value left in it.
func (r *rig) recovers() {
	r.awaitRedisFound()
	r.awaitBreakers("closed")
	for instance := range r.fleet {
		r.awaitSharedBuckets(instance)
	}
	r.sustain("after recovery", limitsAreReached, limitsHold, everyoneReadsEveryWrite)
}
