package chaos

import (
	"context"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

func nothing(*rig)   {}
func kill(r *rig)    { r.redis.Kill() }
func restart(r *rig) { r.redis.Restart() }
func freeze(r *rig)  { r.redis.Freeze() }
func thaw(r *rig)    { r.redis.Thaw() }

func send(command ...any) func(*rig) { return func(r *rig) { r.command(command...) } }

// demote makes Redis the replica of a master that is not there.
func demote(r *rig) {
	host, port, _ := net.SplitHostPort(redistest.FreeAddr(r.t))
	r.command("REPLICAOF", host, port)
}

func outage(fail, mend func(*rig)) func(*rig) {
	return func(r *rig) {
		fail(r)
		r.awaitRedisLost()
		r.sustain("without Redis", limitsAreReached, limitsHold, cacheSparesTheDatabase)
		r.writeBehind(func() { mend(r) })
	}
}

// writeBehind writes a row that every instance has cached, while the first
// cannot tell the others. They must drop their copies once it can.
func (r *rig) writeBehind(mend func()) {
	const row = "quiet"
	for instance := range r.fleet {
		r.await("the row is cached", func() bool { v := r.visit(instance, "stock", row); return v.ok() && !v.queried })
	}
	r.await("the row is written", func() bool { return r.visit(0, "restock", row).ok() })
	mend()
	r.awaitRedisFound()
	for instance := range r.fleet {
		r.await("the write made during the outage is read", func() bool { return r.visit(instance, "stock", row).version == r.db.version(row) })
	}
}

func slowed(r *rig) {
	by := func(d time.Duration) func(*rig) {
		return func(r *rig) {
			for _, way := range r.redis.ways {
				way.Slow(d)
			}
		}
	}
	by(redisTimeout / 10)(r)
	r.sustain("with a slow Redis", limitsAreReached, limitsHold)
	outage(by(2*redisTimeout), by(0))(r)
}

// losesData takes Redis's data away too quickly for an outage to be noticed.
func losesData(lose func(*rig)) func(*rig) {
	return func(r *rig) {
		r.awaitRedisFound()
		r.during("as Redis loses its data", func() {
			lose(r)
			time.Sleep(steady)
		}, limitsHold, limitAtLeast(0.8), cacheSparesTheDatabase)
	}
}

func losesScripts(r *rig) {
	stop := r.every(100*time.Millisecond, func() {
		if err := r.redis.admin.ScriptFlush(context.Background()).Err(); err != nil {
			r.t.Error(err)
		}
	})
	defer stop()
	r.sustain("as Redis loses its scripts", limitsAreReached, limitsHold, everyoneReadsEveryWrite)
	r.awaitSharedBuckets(0)
}

func flapping(r *rig) {
	r.during("as Redis flaps", func() {
		for _, pause := range []time.Duration{100 * time.Millisecond, 300 * time.Millisecond, 700 * time.Millisecond} {
			for _, step := range []func(*rig){kill, restart, freeze, thaw} {
				step(r)
				time.Sleep(pause)
			}
		}
	}, limitsHold, limitAtLeast(0.8), cacheSparesTheDatabase)
}

func cutOffAlone(r *rig) {
	const withItsShare = 1.1 + 1.0/fleetSize
	r.redis.ways[0].Cut()
	r.await("the instance gives Redis up", func() bool { return !r.fleet[0].Status().Redis.Healthy })
	r.sustain("with one instance cut off", limitsAreReached, limitAtMost(withItsShare), backendAtMost(withItsShare), cacheSparesTheDatabase)
	r.writeBehind(r.redis.ways[0].Mend)
}

// gentleReturn reads many cached pages right after Redis has come back empty.
func gentleReturn(r *rig) {
	const pages, reloadsPerSecond = 120, 10
	readAll := func() visits {
		read := make(visits, pages)
		var readers sync.WaitGroup
		for first := range slots {
			readers.Go(func() {
				for n := first; n < pages; n += slots {
					read[n] = r.visit(0, "stock", "page"+strconv.Itoa(n))
				}
			})
		}
		readers.Wait()
		return read
	}
	r.await("every page is cached", func() bool { return len(readAll().where(visit.ok)) == pages })
	kill(r)
	r.awaitRedisLost()
	restart(r)
	r.awaitRedisFound()

	read := readAll()
	r.must(read.all("every page is served", visit.ok))
	if most := reloadsPerSecond * (read.seconds() + 1); float64(read.queries()) > most {
		r.t.Errorf("%d of %d pages were loaded again in %.2fs, want at most %.0f", read.queries(), pages, read.seconds(), most)
	}
}

// evicting has a neighbour fill Redis every two seconds or so, with keys that outlive ours.
func evicting(policy string, limits check) func(*rig) {
	return func(r *rig) {
		ctx, admin := context.Background(), r.redis.admin
		r.command("CONFIG", "SET", "maxmemory-policy", policy)
		r.command("CONFIG", "SET", "maxmemory", r.info("memory", "used_memory")+2<<20)
		written := 0
		filler := strings.Repeat("x", 32<<10)
		fill := func() {
			written++
			admin.Set(ctx, "neighbour:"+strconv.Itoa(written), filler, 365*24*time.Hour) // a full Redis may refuse it
		}
		r.await("Redis evicts", func() bool { fill(); return r.info("stats", "evicted_keys") > 0 })
		stop := r.every(40*time.Millisecond, fill)
		r.sustain("as Redis evicts", limitsAreReached, limits, cacheSparesTheDatabase, everyoneReadsEveryWrite)
		stop()

		// A limit that nothing fits under evicts the keys that the policy had spared.
		r.command("CONFIG", "SET", "maxmemory", 1)
		r.await("Redis has evicted every key", func() bool { return admin.DBSize(ctx).Val() == 0 })
		r.command("CONFIG", "SET", "maxmemory", 0)
	}
}

func (r *rig) info(section, field string) int {
	text, err := r.redis.admin.Info(context.Background(), section).Result()
	r.must(err)
	_, rest, _ := strings.Cut(text, "\n"+field+":")
	digits, _, _ := strings.Cut(rest, "\r")
	number, err := strconv.Atoi(digits)
	r.must(err)
	return number
}

func failover(fail, mend func(*rig)) func(*rig) {
	return func(r *rig) {
		r.awaitRedisFound()
		r.during("through the failover", func() {
			fail(r)
			r.redis.sentinel.AwaitPromotion()
			r.awaitRedisFound()
			r.awaitSharedBuckets(0)
			time.Sleep(brief)
		}, limitsHold, limitAtLeast(0.8), cacheSparesTheDatabase)
		r.sustain("on the new master", limitsAreReached, limitsHold, everyoneReadsEveryWrite)
		mend(r)
	}
}

// deadShard kills the shard that holds the global limit's bucket.
func deadShard(r *rig) {
	r.awaitRedisFound()
	var shard *redistest.RealServer
	r.await("a shard holds the bucket", func() bool {
		for _, master := range r.redis.cluster.Masters {
			if len(redistest.Client(r.t, master.Addr()).Keys(context.Background(), prefix+":limit:*sale*").Val()) > 0 {
				shard = master
			}
		}
		return shard != nil
	})
	outage(func(*rig) { shard.Kill() }, func(*rig) {
		r.awaitSharedBuckets(0)
		shard.Restart()
	})(r)
}
