package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

func TestNothingIsStoredThatRedisCouldLose(t *testing.T) {
	t.Parallel()
	for want, server := range map[string]redistest.Server{
		"appendonly yes": redistest.Real(t),
		"allkeys-lru":    redistest.Durable(t, "--maxmemory-policy", "allkeys-lru"),
		"allow INFO":     redistest.Mini(t),
	} {
		j := open(t, redistest.Client(t, server.Addr()), &backend{}, careful)
		if err := j.try("k", "1"); !errors.Is(err, redisio.ErrUnavailable) || !strings.Contains(fmt.Sprint(j.Backlog("a").Warnings), want) {
			t.Errorf("Append: %v; warnings %q, want %q", err, j.Backlog("a").Warnings, want)
		}
	}
}

func TestWhatNoReplicaConfirmsIsNotApplied(t *testing.T) {
	t.Parallel()
	master, db := redistest.Durable(t), &backend{}
	replica := redistest.Replica(t, master)
	j := open(t, redistest.Client(t, master.Addr()), db, careful)
	open(t, redistest.Client(t, master.Addr()), db, careful)
	must(t, j.try("k", "confirmed"))
	db.await(t, "confirmed")

	replica.Freeze()
	var senders sync.WaitGroup
	for _, name := range []string{"refused", "retried", "retried"} {
		senders.Go(func() {
			if j.try(name, name) == nil {
				t.Errorf("%s was stored with no confirmation", name)
			}
		})
	}
	senders.Wait()
	j.awaitState("refused", Unknown)
	j.awaitState("retried", Unknown)
	replica.Thaw()
	redistest.Eventually(t, "the replica confirms again", func() bool { return j.try("retried", "retried") == nil })
	db.await(t, "confirmed", "retried")
}

func TestAFailoverLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	for name, failOver := range map[string]func(*redistest.SentinelGroup){
		"planned": (*redistest.SentinelGroup).Failover,
		"a crash": func(g *redistest.SentinelGroup) { g.Master.Kill(); g.AwaitPromotion() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			group, db := redistest.Sentinel(t), &backend{}
			j := open(t, group.Client(), db, impatient, careful, once)
			var accepted []string
			var over atomic.Bool
			var sender sync.WaitGroup
			sender.Go(func() {
				for n := 0; !over.Load(); n++ {
					if j.try(fmt.Sprint(n%5), fmt.Sprint(n)) == nil {
						accepted = append(accepted, fmt.Sprint(n))
					}
					time.Sleep(5 * time.Millisecond)
				}
			})
			stop := sync.OnceFunc(func() { over.Store(true); sender.Wait() })
			defer stop()
			redistest.Eventually(t, "writes flow", func() bool { return len(db.seen()) > 20 })
			failOver(group)
			stop()

			for _, id := range accepted {
				j.awaitState(id, Done)
			}
			slices.Sort(accepted)
			if got := slices.Sorted(slices.Values(db.seen())); !slices.Equal(got, accepted) || j.Backlog("a").Lost > 0 {
				t.Errorf("accepted %v\napplied  %v\n%+v", accepted, got, j.Backlog("a"))
			}
		})
	}
}

func TestAnOldSnapshotIsNoticed(t *testing.T) {
	t.Parallel()
	for name, survives := range map[string]bool{"by a survivor": true, "by a new instance": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, db := redistest.Real(t), &backend{}
			client := redistest.Client(t, server.Addr())
			var workers atomic.Int32
			j := open(t, client, db, once, func(c *Config, _ *redisio.Config) { c.Workers = func(string) int { return int(workers.Load()) } })
			for n := range 6 {
				j.add("a", "k", fmt.Sprint(n))
			}
			redistest.Eventually(t, "all are confirmed", func() bool { return client.Exists(t.Context(), j.key("unconfirmed")).Val() == 0 })
			must(t, client.Save(t.Context()).Err())
			workers.Store(1)
			db.await(t, "0", "1", "2", "3", "4", "5")
			j.awaitBacklog(0, 0)
			workers.Store(0)
			j.add("b", "other", "lost") // in a lane that has never had a worker
			j.add("b", "other", "lost too")

			if !survives {
				must(t, j.Shutdown(t.Context()))
				time.Sleep(time.Second) // Redis tells its uptime in seconds
			}
			server.RestartFromSnapshot()
			workers.Store(1)
			if !survives {
				j = open(t, client, db, once)
			}
			j.awaitBacklog(0, 6)
			j.add("a", "k", "new")
			db.await(t, "0", "1", "2", "3", "4", "5", "new")
			if reason, lost := j.aside("a")[0].Reason, j.Backlog("b").Lost; reason != ReasonUncertain || survives && lost != 2 {
				t.Errorf("set aside as %s; %d counted as lost", reason, lost)
			}
		})
	}
}

func TestAnUpToDateSnapshotGoesOnAndAnEmptyRedisIsCounted(t *testing.T) {
	t.Parallel()
	server, db := redistest.Real(t), &backend{answer: always(Postponed)}
	client := redistest.Client(t, server.Addr())
	j, other := open(t, client, db, once), open(t, client, db, idle)
	j.add("a", "k", "kept")
	var ready atomic.Bool
	must(t, j.Shutdown(t.Context()))
	j = open(t, client, db, once, func(c *Config, _ *redisio.Config) { c.Ready = func(string) bool { return ready.Load() } })
	j.awaitBacklog(1, 0)
	must(t, client.Save(t.Context()).Err())
	server.RestartFromSnapshot()
	db.set(nil)
	ready.Store(true)
	db.await(t, "kept")

	db.set(always(Postponed))
	for range 3 {
		j.add("a", "k", "lost")
	}
	other.awaitBacklog(3, 0)
	j.awaitBacklog(3, 0)
	server.Restart()
	redistest.Eventually(t, "both count 3 as lost", func() bool { return j.Backlog("a").Lost == 3 && other.Backlog("a").Lost == 3 })
}

func TestABacklogDrainsThroughAReshard(t *testing.T) {
	t.Parallel()
	const count = 300
	cluster, db := redistest.Cluster(t), &backend{}
	sender := open(t, cluster.Client(), db, idle)
	for n := range count {
		must(t, sender.try(fmt.Sprint(n%100), fmt.Sprint(n)))
	}
	db.set(func(context.Context, string) Result {
		time.Sleep(5 * time.Millisecond)
		return Result{Verdict: Applied}
	})
	j := open(t, cluster.Client(), db, once)
	redistest.Eventually(t, "it has begun to drain", func() bool { return len(db.seen()) > 10 })
	cluster.MoveSlot(j.key("lanes"), func() {
		redistest.Eventually(t, "the move shows", func() bool { return strings.Contains(j.Backlog("a").HeldUp, "moving") })
		if !j.link.Status().Healthy {
			t.Errorf("one slot's move has made an outage: %+v", j.link.Status())
		}
		time.Sleep(20 * time.Millisecond)
	})
	j.awaitBacklog(0, 0)
	if seen := slices.Sorted(slices.Values(db.seen())); len(seen) != count || len(slices.Compact(seen)) != count {
		t.Errorf("%d of %d were applied, or some twice", len(db.seen()), count)
	}
}

func TestJournalsShareOneBudgetAndDrainFromAFullRedis(t *testing.T) {
	t.Parallel()
	client := redistest.Client(t, redistest.Real(t, "--maxmemory", "8mb").Addr())
	dbs := []*backend{{answer: always(Postponed)}, {answer: always(Postponed)}}
	var journals []instance
	for i, db := range dbs {
		journals = append(journals, open(t, client, db, func(c *Config, _ *redisio.Config) { c.Name = fmt.Sprint(i) }))
		redistest.Eventually(t, "it is listed", func() bool { return client.ZCard(t.Context(), "snowshed:journal:v1:all").Val() == int64(i+1) })
	}
	stored := make([]int, len(journals))
	for i, j := range journals {
		j.findNeighbours()
		for j.Append(Entry{ID: fmt.Sprint(stored[i]), Lane: "a", Key: fmt.Sprint(stored[i]), Data: make([]byte, 16<<10)}, roomy) == nil {
			stored[i]++
		}
	}
	if total := (stored[0] + stored[1]) * 16 << 10; total > 4<<20 || total < 3<<20 || stored[1] == 0 {
		t.Fatalf("they stored %v entries of 16 KiB in 8 MiB", stored)
	}

	must(t, client.ConfigSet(t.Context(), "maxmemory", "100kb").Err())
	for i, j := range journals {
		redistest.Eventually(t, "Redis counts as down", func() bool { return !j.reachable() })
		dbs[i].set(nil)
		j.awaitBacklog(0, 0)
		if len(dbs[i].seen()) != stored[i] {
			t.Errorf("%d of %d were applied", len(dbs[i].seen()), stored[i])
		}
	}
}

func TestWhatRedisEvictsIsCountedAsLost(t *testing.T) {
	t.Parallel()
	for _, evicted := range []string{"log:a", "queue:" + digest("k")} {
		client, db := redistest.Client(t, redistest.Real(t).Addr()), &backend{}
		sender := open(t, client, db, idle)
		sender.add("a", "k", "1")
		sender.add("a", "k", "2")
		must(t, client.Del(t.Context(), sender.key(evicted)).Err())
		j := open(t, client, db)
		redistest.Eventually(t, "both count as lost without "+evicted, func() bool { return j.Backlog("a").Lost == 2 })
	}
}

func TestTheEntriesOfAnInstanceThatGaveNoVerdictWaitTogether(t *testing.T) {
	t.Parallel()
	client, db := redistest.Client(t, redistest.Real(t).Addr()), &backend{}
	silent := open(t, client, db, idle)
	must(t, silent.Shutdown(t.Context()))
	for n := range 3 {
		silent.add("a", "k", fmt.Sprint(n))
	}
	began := time.Now()
	open(t, client, db)
	db.await(t, "0", "1", "2") // which does not wait for two holds
	if waited := time.Since(began); waited < holdFor-time.Millisecond {
		t.Errorf("they were applied after %v", waited)
	}
}
