package httpcache_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

var withStaleCopies = policy{Lifetime: lifetime{TTL: time.Minute, StaleIfError: time.Hour}}

func failing(w http.ResponseWriter, _ *http.Request, _ int) {
	w.WriteHeader(http.StatusInternalServerError)
}

func TestInvalidationReachesEveryMemory(t *testing.T) {
	eachFleet(t, withStaleCopies, func(t *testing.T, f *fleet) {
		db, a, b := f.serveRow("added"), f.join(), f.join()
		want(t, 200, "0", a.get("/a"), b.get("/a"))
		for i, c := range []change{
			{Tags: []string{"a"}}, {Tags: []string{"added"}}, {StaleTags: []string{"a"}}, {StaleTags: []string{"added"}},
			{Paths: []string{"/%61"}}, {Routes: []string{"site"}},
		} {
			db.value.Add(1)
			if !a.cache.Invalidate(t.Context(), c) {
				t.Errorf("%+v was not shared", c)
			}
			b.awaitBody("/a", fmt.Sprint(i+1))
			a.wantBody("/a", fmt.Sprint(i+1))
		}
	})
}

func TestSlowReaderIsFenced(t *testing.T) {
	for _, tag := range []string{"a", "added"} {
		t.Run(tag, func(t *testing.T) {
			eachFleet(t, withStaleCopies, func(t *testing.T, f *fleet) {
				db, reader, other := f.serveRow("added"), f.join(), f.join()
				for i, writer := range []*instance{reader, other} {
					path := fmt.Sprint("/a?round=", i)
					finish := db.stallReader(reader.site, path)
					db.value.Add(1)
					writer.invalidate(tag)
					want(t, 200, fmt.Sprint(i), finish())

					f.join().wantBody(path, fmt.Sprint(i+1)) // it knows only what Redis says
					writer.wantBody(path, fmt.Sprint(i+1))
					reader.awaitBody(path, fmt.Sprint(i+1))
				}
			})
		})
	}
}

func TestWriterDoesNotWaitForAFencedReader(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		db, reader, writer := f.serveRow(), f.join(), f.join()
		finish := db.stallReader(reader.site, "/a")
		db.value.Add(1)
		writer.invalidate("a")
		writer.wantBody("/a", "1")
		finish()
		f.join().wantBody("/a", "1")
		writer.wantCalls(2)
	})
}

func TestOnlyExpiredCopiesStandIn(t *testing.T) {
	eachFleet(t, withStaleCopies, func(t *testing.T, f *fleet) {
		db, a := f.serveRow(), f.join()
		a.wantBody("/hard", "0")
		a.wantBody("/soft", "0")
		finish := db.stallReader(a.site, "/under-way")
		a.invalidate("hard")
		a.expire("soft", "under-way")
		finish()

		f.source.handle = failing
		for _, in := range []*instance{a, f.join()} {
			want(t, 500, "", in.get("/hard"))
			for _, path := range []string{"/soft", "/under-way"} {
				wantHeaders(t, in.wantBody(path, "0").Header(), "Snowshed-Degraded: backend-error")
			}
		}
	})
}

func TestOutageLogIsReplayed(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		db, a, b := f.serveRow(), f.join(), f.join()
		want(t, 200, "0", a.get("/a"), b.get("/a"), b.get("/only-in-redis"), b.get("/soft"))
		a.cutOff()
		db.value.Add(1)
		a.expire("soft")
		if a.invalidate("a", "only-in-redis") || a.cache.Stats().Owed != 3 {
			t.Errorf("without Redis it was shared, or not logged: %+v", a.cache.Stats())
		}
		a.wantBody("/a", "1")
		b.wantBody("/a", "0")

		a.network.Mend()
		redistest.Eventually(t, "Redis to be called again", func() bool { return a.link.Status().Healthy })
		for _, path := range []string{"/only-in-redis", "/soft", "/a"} {
			a.wantBody(path, "1")
			b.awaitBody(path, "1")
		}
	})
}

func TestFullOutageLogInvalidatesEverything(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		const logSize = 65_536
		db, a, b := f.serveRow(), f.join(), f.join()
		want(t, 200, "0", b.get("/first"), b.get("/unrelated"))
		a.cutOff()
		db.value.Add(1)
		a.invalidate("first")
		flood := make([]string, logSize+10)
		for i := range flood {
			flood[i] = fmt.Sprint(i)
		}
		a.invalidate(flood...)
		if owed := a.cache.Stats().Owed; owed > logSize {
			t.Errorf("the log holds %d", owed)
		}
		a.reconnect()
		a.wantBody("/first", "1")
		b.awaitBody("/first", "1")
		b.awaitBody("/unrelated", "1")
	})
}

func TestShutdownSendsWhatIsOwed(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		db, a, b, lost := f.serveRow(), f.join(), f.join(), f.join()
		a.cache.Invalidate(t.Context(), change{Tags: []string{"repeated"}, AgainAfter: time.Hour})
		want(t, 200, "0", b.get("/a"), b.get("/repeated"))
		a.cutOff()
		db.value.Add(1)
		a.invalidate("a")
		a.network.Mend()
		if err := a.cache.Shutdown(t.Context()); err != nil {
			t.Error(err)
		}
		b.awaitBody("/a", "1")
		b.awaitBody("/repeated", "1")

		lost.cutOff()
		lost.invalidate("x", "y")
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		if err := lost.cache.Shutdown(ctx); err == nil || !strings.HasPrefix(err.Error(), "2 invalidations") {
			t.Errorf("Shutdown without Redis returned %v", err)
		}
	})
}

func TestMissedBroadcastsAreCaughtUpOn(t *testing.T) {
	eachFleet(t, withStaleCopies, func(t *testing.T, f *fleet) {
		db, a, deaf := f.serveRow(), f.join(), f.join()
		want(t, 200, "0", deaf.get("/changed"), deaf.get("/same"))
		deaf.cutOff()
		deaf.wantBody("/filled-alone", "0")
		db.value.Add(1)
		a.invalidate("changed", "filled-alone")
		deaf.reconnect()

		f.source.handle = failing
		want(t, 500, "", deaf.get("/changed"), deaf.get("/filled-alone"))
		deaf.wantBody("/same", "0")
		deaf.wantCalls(5)
	})
}

func TestLostVersionsMakeCopiesStaleNotInvalid(t *testing.T) {
	eachFleet(t, withStaleCopies, func(t *testing.T, f *fleet) {
		db := f.serveRow()
		f.join().wantBody("/a", "0")
		f.redis.Del(t.Context(), f.keys("v")...)
		db.value.Add(1)

		late := f.join()
		f.source.handle = failing
		late.wantBody("/a", "0")
		f.source.handle = db.handle
		late.wantBody("/a", "1")
		late.wantBody("/a", "1")
		late.wantCalls(3)
	})
}

func TestLostInvalidationIsRememberedByTheWriter(t *testing.T) {
	eachFleet(t, withStaleCopies, func(t *testing.T, f *fleet) {
		f.serveRow()
		writer := f.join()
		writer.wantBody("/a", "0")
		writer.invalidate("a")
		f.redis.Del(t.Context(), f.keys("v")...)
		f.source.handle = failing
		want(t, 500, "", writer.get("/a"))
	})
}

func TestEmptyRestartCausesNoRush(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		const pages = 100
		f.serveRow()
		a := f.join()
		readAll := func() {
			for page := range pages {
				a.wantBody(fmt.Sprint("/", page), "0")
			}
		}
		readAll()
		a.cutOff()
		f.server.Restart()
		a.reconnect()

		start := time.Now()
		readAll()
		if reloads, allowed := a.calls()-pages, 11+int(10*time.Since(start).Seconds()); reloads == 0 || reloads > allowed {
			t.Errorf("%d of %d copies were reloaded, want 1 to %d", reloads, pages, allowed)
		}
	})
}
