package bloom

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/internal/wait"
)

func TestLostKeysAreNeverReadAsZeros(t *testing.T) {
	t.Parallel()
	for name, pattern := range map[string]string{"state": stateKey, "chunk": stateKey + ":*:1", "everything": "*"} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, server redistest.Server) {
				db, client := newTable(30), redistest.Client(t, server.Addr())
				a, b := instance(t, server.Addr(), db.config()), instance(t, server.Addr(), db.config())
				awaitRefusals(t, a, b)
				if client.Del(t.Context(), client.Keys(t.Context(), pattern).Val()...).Val() == 0 {
					t.Fatal("nothing was deleted")
				}
				for range 30 {
					create(a, db)
				}
				redistest.Eventually(t, "it is rebuilt", func() bool {
					mustPass(t, b, db.rows...)
					return db.listings.Load() > 1
				})
				mustPassUntilComplete(t, b, db.rows...)
			})
		})
	}
}

func TestAChunkLostDuringABuildEndsIt(t *testing.T) {
	each(t, func(t *testing.T, server redistest.Server) {
		db, client := newTable(10), redistest.Client(t, server.Addr())
		release := db.hold()
		f := instance(t, server.Addr(), db.config())
		redistest.Eventually(t, "the listing begins", func() bool { return db.listings.Load() == 1 })
		id := create(f, db)
		client.Del(t.Context(), client.Keys(t.Context(), stateKey+":*").Val()...)
		release()
		mustPassUntilComplete(t, f, id)
	})
}

// The writer is cut off, so only the reader can notice that the write is gone.
func TestAFailoverThatLosesAnAddition(t *testing.T) {
	t.Parallel()
	group, db := redistest.Sentinel(t), newTable(10)
	master, replica := redistest.Client(t, group.Master.Addr()), redistest.Client(t, group.Replica.Addr())
	group.Sentinel.Kill()
	writer := instance(t, group.Master.Addr(), db.config())
	awaitRefusals(t, writer)
	store := writer.store.(*fleetStore)
	check := func(client *redis.Client, id string) string {
		v, _ := store.look()
		d := digestOf(id)
		keys := []string{stateKey, store.chunkKey(v.current, v.current.chunkOf(d))}
		client.HSet(t.Context(), stateKey, "safe", time.Now().Add(time.Hour).UnixMilli())
		reply, err := client.Eval(t.Context(), stateLua+checkLua, keys, "reader", v.era, 0, v.current.String(), bitList(v.current, d)).StringSlice()
		if err != nil {
			t.Fatal(err)
		}
		return reply[0]
	}
	redistest.Eventually(t, "the replica has the filter", func() bool { return replica.HExists(t.Context(), stateKey, "current").Val() })
	if got := check(master, "missing"); got != answerAbsent {
		t.Fatalf("the master answers %q", got)
	}
	replica.Do(t.Context(), "REPLICAOF", "NO", "ONE")
	if got := check(replica, create(writer, db)); got != "unknown" {
		t.Errorf("the promoted replica answers %q", got)
	}
}

func TestAdditionsMadeOnADeposedMaster(t *testing.T) {
	t.Parallel()
	deposed, promoted, db := redistest.Real(t), redistest.Real(t), newTable(10)
	aClient, moveA := movableClient(t, deposed.Addr())
	bClient, moveB := movableClient(t, deposed.Addr())
	cfg := db.config()
	cfg.Link = connect(t, aClient, 2*time.Second)
	a := open(t, cfg)
	cfg.Link = connect(t, bClient, 2*time.Second)
	b := open(t, cfg)
	awaitRefusals(t, a, b)

	moveB(promoted.Addr())
	redistest.Eventually(t, "a generation is built on the new master", func() bool { return b.Rebuild(t.Context()) == nil })
	id := create(a, db)
	mustPass(t, b, id)
	moveA(promoted.Addr())
	mustPassUntilComplete(t, b, id)
}

func TestARestartFromAnOldSnapshot(t *testing.T) {
	t.Parallel()
	server, db := redistest.Real(t), newTable(10)
	client := redistest.Client(t, server.Addr())
	a, b := instance(t, server.Addr(), db.config()), instance(t, server.Addr(), db.config())
	awaitRefusals(t, a, b)
	restore := snapshot(t, client)
	id := create(a, db)
	server.Restart()
	restore()
	mustPassUntilComplete(t, b, id)
}

// Where INFO cannot tell, as when the user may not call it, the writer's count of writes does.
func TestTheWriterNoticesARollback(t *testing.T) {
	t.Parallel()
	server, db := redistest.Real(t), newTable(10)
	client := redistest.Client(t, server.Addr())
	if err := client.Do(t.Context(), "ACL", "SETUSER", "default", "-info").Err(); err != nil {
		t.Fatal(err)
	}
	f := instance(t, server.Addr(), db.config())
	awaitRefusals(t, f)
	restore := snapshot(t, client)
	id := create(f, db)
	restore()
	mustPassUntilComplete(t, f, id)
}

func TestARedisThatIsFullOrReadOnly(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ setting, broken, mended string }{
		"full":      {"maxmemory", "1", "0"},
		"read-only": {"min-replicas-to-write", "1", "0"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, db := redistest.Real(t), newTable(10)
			client := redistest.Client(t, server.Addr())
			a, b := instance(t, server.Addr(), db.config()), instance(t, server.Addr(), db.config())
			awaitRefusals(t, a, b)
			if err := client.ConfigSet(t.Context(), c.setting, c.broken).Err(); err != nil {
				t.Fatal(err)
			}
			id := create(a, db)
			mustPass(t, b, id)
			client.ConfigSet(t.Context(), c.setting, c.mended)
			mustPassUntilComplete(t, b, id)
		})
	}
}

func snapshot(t *testing.T, client *redis.Client) (restore func()) {
	dumps := map[string]string{}
	for _, key := range client.Keys(t.Context(), stateKey+"*").Val() {
		dumps[key] = client.Dump(t.Context(), key).Val()
	}
	return func() {
		pipe := client.TxPipeline()
		for key, dump := range dumps {
			pipe.RestoreReplace(t.Context(), key, time.Hour, dump)
		}
		if _, err := pipe.Exec(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
}

func TestNoFaultDeniesAnID(t *testing.T) {
	each(t, func(t *testing.T, server redistest.Server) {
		seed := rand.Uint64()
		t.Log("seed", seed)
		random, db, client := rand.New(rand.NewPCG(seed, 0)), newTable(10), redistest.Client(t, server.Addr())
		var (
			fleet   []*Filter
			proxies []*redistest.Proxy
		)
		for range 3 {
			proxy, cfg := redistest.NewProxy(t, server.Addr()), db.config()
			cfg.Link = connect(t, redistest.Client(t, proxy.Addr()), 300*time.Millisecond)
			fleet, proxies = append(fleet, open(t, cfg)), append(proxies, proxy)
		}
		awaitRefusals(t, fleet...)

		ctx, stop := context.WithCancel(t.Context())
		var (
			load     sync.WaitGroup
			refusals atomic.Int64
		)
		for _, writer := range fleet {
			load.Go(func() {
				var mine []string
				for wait.Sleep(ctx, 20*time.Millisecond) {
					mine = append(mine, create(writer, db))
					for _, reader := range fleet {
						for _, id := range []string{mine[len(mine)-1], mine[rand.IntN(len(mine))]} {
							if reader.Absent(ctx, id) {
								t.Errorf("id %s exists and is called absent", id)
							}
						}
						if reader.Absent(ctx, "missing "+strconv.Itoa(len(mine))) {
							refusals.Add(1)
						}
					}
				}
			})
		}
		load.Go(func() {
			for wait.Sleep(ctx, 100*time.Millisecond) {
				_ = fleet[rand.IntN(3)].Rebuild(ctx) // faults make some fail
			}
		})
		redistest.Eventually(t, "refusals under load", func() bool { return refusals.Load() > 0 })
		for range 4 {
			proxy := proxies[random.IntN(3)]
			faults := []func(){
				proxy.Cut, proxy.Hang, server.Restart,
				func() { client.FlushAll(ctx) },
				func() { client.Del(ctx, client.RandomKey(ctx).Val()) },
			}
			faults[random.IntN(len(faults))]()
			faults[random.IntN(len(faults))]()
			time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
			proxy.Mend()
			time.Sleep(500 * time.Millisecond)
		}
		stop()
		load.Wait()
		redistest.Eventually(t, "the fleet recovers", func() bool {
			return fleet[0].Status().Complete && refuses(fleet[0]) || fleet[0].Rebuild(t.Context()) == nil && refuses(fleet[0])
		})
		mustPass(t, fleet[0], db.rows...)
	})
}
