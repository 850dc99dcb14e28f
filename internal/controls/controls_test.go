package controls

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/redislink"
)

func instance(t *testing.T, addr string) *Set {
	t.Helper()
	link, err := redislink.New(redistest.Client(t, addr), redislink.Config{Prefix: "test", Timeout: 2 * time.Second})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(link.Close)
	s := New(Config{Link: link})
	t.Cleanup(s.Close)
	return s
}

func text(entries []Entry) string {
	var pairs []string
	for _, e := range entries {
		pairs = append(pairs, e.Key+"="+e.Value)
	}
	return strings.Join(pairs, " ")
}

func await(t *testing.T, want string, sets ...*Set) {
	t.Helper()
	for i, s := range sets {
		redistest.Eventually(t, fmt.Sprintf("instance %d holds %q", i, want), func() bool { return text(s.Entries()) == want })
	}
}

func put(t *testing.T, s *Set, key, value string, ttl time.Duration, wantShared bool) {
	t.Helper()
	if shared, err := s.Put(t.Context(), key, value, ttl); err != nil || shared != wantShared {
		t.Fatalf("Put(%q) = %v, %v; want shared %v", key, shared, err, wantShared)
	}
}

func remove(t *testing.T, s *Set, key string, wantShared bool) {
	t.Helper()
	if shared, err := s.Delete(t.Context(), key); err != nil || shared != wantShared {
		t.Fatalf("Delete(%q) = %v, %v; want shared %v", key, shared, err, wantShared)
	}
}

func TestOnChangeHearsEveryChangeOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		heard := make(chan string, 10)
		s := New(Config{OnChange: func(entries []Entry) { heard <- text(entries) }})
		put(t, s, "b", "1", 0, false)
		put(t, s, "b", "1", 0, false)
		put(t, s, "a", "2", time.Minute, false)
		if len(heard) != 2 || !s.Entries()[0].Until.Equal(time.Now().Add(time.Minute)) {
			t.Fatalf("heard %d changes before Put returned; entries %v", len(heard), s.Entries())
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		remove(t, s, "b", false)
		put(t, s, "c", "3", time.Second, false)
		s.Close()
		time.Sleep(time.Hour)
		close(heard)
		var got []string
		for change := range heard {
			got = append(got, change)
		}
		if want := []string{"b=1", "a=2 b=1", "b=1", "", "c=3"}; !slices.Equal(got, want) {
			t.Errorf("heard %q, want %q", got, want)
		}
		if _, err := s.Put(t.Context(), "d", "", 0); !errors.Is(err, ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	})
}

func TestLimits(t *testing.T) {
	s := New(Config{})
	defer s.Close()
	long := strings.Repeat("x", maxText+1)
	for _, bad := range []struct {
		key, value string
		ttl        time.Duration
	}{{"", "v", 0}, {long, "v", 0}, {"k", long, 0}, {"\xff", "v", 0}, {"k", "v", -1}} {
		if _, err := s.Put(t.Context(), bad.key, bad.value, bad.ttl); err == nil {
			t.Errorf("Put(%.10q, %.10q, %v) succeeded", bad.key, bad.value, bad.ttl)
		}
	}
	for i := range maxEntries {
		put(t, s, fmt.Sprint(i), "v", 0, false)
	}
	if _, err := s.Put(t.Context(), "more", "v", 0); !errors.Is(err, errFull) {
		t.Errorf("past the limit: %v", err)
	}
	put(t, s, "0", "replaced", 0, false)
	remove(t, s, "1", false)
	put(t, s, "more", "v", 0, false)
}

func TestDecisionsReachTheFleet(t *testing.T) {
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		t.Parallel()
		a, b := instance(t, server.Addr()), instance(t, server.Addr())
		put(t, a, "route", "off", 0, true)
		put(t, a, "limit", `"5/s" ☃`, time.Hour, true)
		const both = `limit="5/s" ☃ route=off`
		await(t, both, b)
		if apart := a.Entries()[0].Until.Sub(b.Entries()[0].Until).Abs(); apart > 5*time.Second {
			t.Errorf("expiries are %v apart", apart)
		}
		if got := text(instance(t, server.Addr()).Entries()); got != both {
			t.Errorf("a new instance starts with %q", got)
		}
		remove(t, b, "route", true)
		put(t, b, "limit", "brief", 300*time.Millisecond, true)
		await(t, "", a, b)
		redistest.CheckKeys(t, redistest.Client(t, server.Addr()), "test")
	})
}

func TestConcurrentDecisionsAllLand(t *testing.T) {
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		t.Parallel()
		fleet := []*Set{instance(t, server.Addr()), instance(t, server.Addr()), instance(t, server.Addr())}
		var writers sync.WaitGroup
		for i := range 9 {
			writers.Go(func() {
				if _, err := fleet[i%3].Put(context.Background(), fmt.Sprint(i), "", 0); err != nil {
					t.Error(err)
				}
			})
		}
		writers.Wait()
		await(t, "0= 1= 2= 3= 4= 5= 6= 7= 8=", fleet...)
	})
}

func TestAnOutageAndAnEmptyRestart(t *testing.T) {
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		t.Parallel()
		a, b := instance(t, server.Addr()), instance(t, server.Addr())
		put(t, a, "kept", "1", 0, true)
		put(t, a, "ended", "1", 0, true)
		await(t, "ended=1 kept=1", b)

		server.Kill()
		remove(t, a, "ended", false)
		put(t, b, "new", "1", 0, false)
		if got := text(a.Entries()) + "|" + text(b.Entries()); got != "kept=1|ended=1 kept=1 new=1" {
			t.Fatalf("during the outage: %q", got)
		}
		server.Restart()
		await(t, "kept=1 new=1", a, b, instance(t, server.Addr()))

		client := redistest.Client(t, server.Addr())
		client.HSet(t.Context(), "test:controls", "version", "x", "ledger", "{not json")
		await(t, "kept=1 new=1", instance(t, server.Addr()), a, b)
	})
}

func TestAWrongClockDecidesNothing(t *testing.T) {
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		t.Parallel()
		proxy := redistest.NewProxy(t, server.Addr())
		proxy.Cut()
		ahead, right := instance(t, proxy.Addr()), instance(t, server.Addr())
		ahead.mu.Lock()
		ahead.clock.micros += (24 * time.Hour).Microseconds()
		ahead.mu.Unlock()

		put(t, ahead, "route", "earlier", 0, false)
		put(t, ahead, "timed", "1", time.Hour, false)
		time.Sleep(time.Second) // more than any error in reading Redis's clock
		put(t, right, "route", "later", 0, true)
		proxy.Mend()
		await(t, "route=later timed=1", ahead, right)
		if left := time.Until(right.Entries()[1].Until); left > time.Hour+time.Minute {
			t.Errorf("an hour's switch has %v left", left)
		}
	})
}

func TestAPrunedDeletionStillHolds(t *testing.T) {
	clock, fleet, absent := localClock(), newLedger(), newLedger()
	share := func(l *ledger) { l.merge(ledger{Records: l.Records}, clock) }
	fleet.write("kept", record{Stamp: 1})
	fleet.write("ended", record{Stamp: 2})
	share(&fleet)
	absent.merge(fleet, clock)
	absent.write("offline", record{Stamp: 3})

	fleet.write("ended", record{Stamp: 4, Deleted: true})
	for i := range maxRecords + 10 {
		fleet.Records[fmt.Sprint(i)] = record{Stamp: int64(5 + i), Deleted: true}
	}
	share(&fleet)
	if _, remembered := fleet.Records["ended"]; remembered || len(fleet.Records) != maxRecords {
		t.Fatalf("%d records after pruning", len(fleet.Records))
	}
	absent.merge(fleet, clock)
	fleet.merge(absent, clock)
	if a, b := text(absent.entries()), text(fleet.entries()); a != "kept= offline=" || a != b {
		t.Errorf("the returning instance has %q and the fleet %q", a, b)
	}
}

func TestLedgersConvergeInAnyOrder(t *testing.T) {
	clock := localClock()
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		ledgers := []ledger{newLedger(), newLedger(), newLedger()}
		for range 30 {
			l := &ledgers[random.IntN(3)]
			if random.IntN(3) == 0 {
				l.merge(ledgers[random.IntN(3)], clock)
				continue
			}
			key := fmt.Sprint(random.IntN(4))
			before := l.Records[key]
			l.write(key, record{Stamp: random.Int64N(5), Value: fmt.Sprint(random.IntN(3)), Deleted: random.IntN(3) == 0})
			if l.Records[key].compare(before) <= 0 {
				t.Fatalf("seed %d: a write lost to what it had seen", seed)
			}
		}
		for range 2 {
			for i := range ledgers {
				ledgers[i].merge(ledgers[(i+1)%3], clock)
			}
		}
		if !ledgers[0].equal(ledgers[1]) || !ledgers[1].equal(ledgers[2]) {
			t.Fatalf("seed %d: %v", seed, ledgers)
		}
	}
}
