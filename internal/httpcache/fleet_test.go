package httpcache_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

func TestFleetRebuildsOnce(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		f.source.handle = func(w http.ResponseWriter, r *http.Request, call int) {
			time.Sleep(100 * time.Millisecond)
			numbered(w, r, call)
		}
		all := []*instance{f.join(), f.join(), f.join()}
		want(t, 200, "1", together(90, func(i int) reply { return all[i%3].get("/a") })...)
		if leases := f.keys("l"); len(leases) > 0 {
			t.Errorf("leases are left: %v", leases)
		}

		for _, in := range all {
			in.cutOff()
		}
		together(90, func(i int) reply { return all[i%3].get("/b") })
		all[0].wantCalls(1 + len(all))
	})
}

func TestHitInRedisFillsMemory(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		f.source.handle = withHeaders("X-Own: a", "X-Own: b", "Vary: Accept-Language")
		a, b := f.join(), f.join()
		a.wantBody("/a", "1", "Accept-Language: de")
		a.wantBody("/a", "2", "Accept-Language: fr")
		b.wantBody("/a", "2", "Accept-Language: fr")
		got := b.wantBody("/a", "1", "Accept-Language: de")
		wantHeaders(t, got.Header(), "X-Own: a, b")
		if status := got.Header().Get("Cache-Status"); !strings.HasPrefix(status, "snowshed; hit") {
			t.Errorf("Cache-Status is %q", status)
		}
		f.redis.Del(t.Context(), f.keys("e")...)
		b.wantBody("/a", "2", "Accept-Language: fr")
	})
}

func TestLiveOwnerKeepsItsLease(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		db, a, b := f.serveRow(), f.join(), f.join()
		finish := db.stallReader(a.site, "/a")
		lease, last := f.onlyKey("l"), time.Hour
		waiter := b.start(request(http.MethodGet, "/a"))
		redistest.Eventually(t, "a renewal", func() bool {
			before := last
			last = f.redis.PTTL(t.Context(), lease).Val()
			return last > before
		})
		want(t, 200, "0", finish(), waiter())
		a.wantCalls(1)
	})
}

func TestDeadOwnerHoldsNobodyUpAndReleasesNothing(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		db, dead, heir := f.serveRow(), f.join(), f.join()
		finishDead := db.stallReader(dead.site, "/a")
		dead.cutOff()
		db.value.Store(1)
		finishHeir := db.stallReader(heir.site, "/a")
		lease := f.onlyKey("l")
		owner := f.redis.Get(t.Context(), lease).Val()

		dead.reconnect()
		want(t, 200, "0", finishDead())
		if now := f.redis.Get(t.Context(), lease).Val(); now != owner || len(f.keys("e")) > 0 {
			t.Errorf("the former owner left lease %q (was %q) and entries %v", now, owner, f.keys("e"))
		}
		want(t, 200, "1", finishHeir(), f.join().get("/a"))
		heir.wantCalls(2)
	})
}

func TestFailedRebuildReleasesOnlyItsOwnLease(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		f.source.handle = func(w http.ResponseWriter, _ *http.Request, call int) {
			if call == 2 {
				f.redis.Set(t.Context(), f.onlyKey("l"), "0:another", time.Minute)
			}
			w.WriteHeader(http.StatusInternalServerError)
		}
		a := f.join()
		want(t, 500, "", a.get("/a"))
		for _, key := range f.keys("l") {
			if owner := f.redis.Get(t.Context(), key).Val(); strings.Contains(owner, ":") {
				t.Errorf("the lease is still held by %s", owner)
			}
		}
		want(t, 500, "", a.get("/a"))
		if owner := f.redis.Get(t.Context(), f.onlyKey("l")).Val(); owner != "0:another" {
			t.Errorf("another's lease became %q", owner)
		}
	})
}

func TestUnreadableEntryIsAMiss(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		ctx := t.Context()
		f.join().wantBody("/a", "1")
		key := f.onlyKey("e")
		good := f.redis.Get(ctx, key).Val()
		damages := []func(){
			func() { f.redis.Set(ctx, key, "x", time.Minute) },
			func() { f.redis.Set(ctx, key, "", time.Minute) },
			func() { f.redis.Set(ctx, key, good[:len(good)-1], time.Minute) },
			func() { f.redis.Set(ctx, key, good[:len(good)-5]+"7"+good[len(good)-4:], time.Minute) },
			func() { f.redis.Set(ctx, key, strings.Repeat("\xff\x00", 100), time.Minute) },
			func() { f.redis.Del(ctx, key); f.redis.LPush(ctx, key, "a list") },
		}
		for i, damage := range damages {
			damage()
			f.join().wantBody("/a", fmt.Sprint(i+2))
		}
		f.join().wantBody("/a", fmt.Sprint(len(damages)+1))
	})
}

func TestBodiesAreCompressedWhereItPays(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		noise := make([]byte, 100_000)
		rand.Read(noise)
		bodies := map[string]string{"/text": strings.Repeat("0123456789", 10_000), "/noise": string(noise)}
		f.source.handle = func(w http.ResponseWriter, r *http.Request, _ int) { fmt.Fprint(w, bodies[r.URL.Path]) }
		a, b := f.join(), f.join()
		for path, most := range map[string]int64{"/text": 5000, "/noise": 100_500} {
			want(t, 200, bodies[path], a.get(path), b.get(path))
			key := f.onlyKey("e")
			if size := f.redis.StrLen(t.Context(), key).Val(); size > most {
				t.Errorf("%s takes %d bytes in Redis, want %d at most", path, size, most)
			}
			f.redis.Del(t.Context(), key)
		}
		a.wantCalls(2)
	})
}

func TestSlidingRenewsRedisWithoutACallPerHit(t *testing.T) {
	const ttl = 2 * time.Second
	eachFleet(t, policy{Lifetime: lifetime{TTL: ttl, SlideUpTo: time.Minute}}, func(t *testing.T, f *fleet) {
		a := f.join()
		a.wantBody("/a", "1")
		before, hits := a.link.Status().Calls, uint64(0)
		for start := time.Now(); time.Since(start) < ttl+ttl/10; hits += 10 {
			for range 10 {
				a.wantBody("/a", "1")
			}
			time.Sleep(5 * time.Millisecond)
		}
		if calls := a.link.Status().Calls - before; calls > 30 || hits < 100 { // a dozen are heartbeats
			t.Errorf("%d hits took %d Redis calls", hits, calls)
		}
		f.join().wantBody("/a", "1")
	})
}

func TestClientsTextStaysOutOfRedis(t *testing.T) {
	p := forAMinute
	p.Per = func(r *http.Request) string { return r.Header.Get("Authorization") }
	eachFleet(t, p, func(t *testing.T, f *fleet) {
		f.source.handle = withHeaders("Vary: Cookie")
		f.join().wantBody("/secret?token=secret", "1", "Authorization: secret", "Cookie: id=secret")
		for _, key := range f.keys("?") {
			if value := f.redis.Get(t.Context(), key).Val(); strings.Contains(key+value, "secret") {
				t.Errorf("%s holds %q", key, value)
			}
		}
	})
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.Cluster(t)
	f := &fleet{t: t, policy: forAMinute, source: &source{}, timeout: 5 * time.Second}
	db := f.serveRow("x", "y", "z", "{braces}")
	a, b := f.joinThrough(cluster.Client()), f.joinThrough(cluster.Client())

	const pages = 20
	changes := []change{{Tags: []string{"y", "{braces}", "other"}}, {StaleTags: []string{"x"}}, {Routes: []string{"site"}}}
	for round, c := range changes {
		for page := range pages {
			path := fmt.Sprint("/", page, "?q=", page)
			a.wantBody(path, fmt.Sprint(round))
			b.awaitBody(path, fmt.Sprint(round))
		}
		if round == 0 {
			a.wantCalls(pages)
		}
		db.value.Add(1)
		if !a.cache.Invalidate(t.Context(), c) {
			t.Errorf("%+v was not shared", c)
		}
	}
	b.awaitBody("/0?q=0", fmt.Sprint(len(changes)))
	redistest.CheckKeys(t, cluster.Client(), prefix)
}

func TestCheckRefusedByTheBudgetIsMadeLater(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		db, writer := f.serveRow(), f.join()
		f.maxRate = 600
		reader := f.join()
		const pages = 160 // more than are reloaded for doubt in the time allowed
		for i := range pages {
			reader.wantBody(fmt.Sprint("/a?", i), "0")
		}
		reader.cutOff()
		db.value.Store(1)
		writer.invalidate("a")
		reader.reconnect()
		redistest.Eventually(t, "no page to be old", func() bool {
			old := 0
			for i := range pages {
				old += strings.Count(reader.get(fmt.Sprint("/a?", i)).Body.String(), "0")
			}
			return old == 0
		})
	})
}

func TestReplicaLagRepeatReachesTheFleet(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		db, writer, reader := f.serveRow(), f.join(), f.join()
		writer.cache.SetReplicaLag(2 * time.Second)
		writer.invalidate("a")
		reader.wantBody("/a", "0") // from a replica that lags
		db.value.Store(1)
		reader.awaitBody("/a", "1")
	})
}

func TestOldResponseDoesNotProlongItsVersions(t *testing.T) {
	eachFleet(t, policy{}, func(t *testing.T, f *fleet) {
		f.source.handle = withHeaders(`ETag: "a"`, "Cache-Control: max-age=1", "Age: 86400")
		f.join().wantBody("/a", "1")
		f.onlyKey("e")
		for _, key := range f.keys("v") {
			if left := f.redis.TTL(t.Context(), key).Val(); left > time.Hour {
				t.Errorf("%s is kept for %v", key, left)
			}
		}
	})
}
