package controls

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

func instance(t *testing.T, addr string) *Set {
	t.Helper()
	link, err := redisio.New(redistest.Client(t, addr), redisio.Config{Prefix: "test", Timeout: 2 * time.Second})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(link.Close)
	s := New(Config{Link: link, Logger: slog.New(slog.DiscardHandler)})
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
		redistest.Eventually(t, fmt.Sprintf("instance %d holds %q", i, want), func() bool { return text(s.entries()) == want })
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
		if len(heard) != 2 || !s.entries()[0].Until.Equal(time.Now().Add(time.Minute)) {
			t.Fatalf("heard %d changes before Put returned; entries %v", len(heard), s.entries())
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
	})
}

func TestLimits(t *testing.T) {
	s := New(Config{})
	defer s.Close()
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
		if apart := a.entries()[0].Until.Sub(b.entries()[0].Until).Abs(); apart > 5*time.Second {
			t.Errorf("expiries are %v apart", apart)
		}
		if got := text(instance(t, server.Addr()).entries()); got != both {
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
		if got := text(a.entries()) + "|" + text(b.entries()); got != "kept=1|ended=1 kept=1 new=1" {
			t.Fatalf("during the outage: %q", got)
		}
		server.Restart()
		await(t, "kept=1 new=1", a, b, instance(t, server.Addr()))

		client := redistest.Client(t, server.Addr())
		client.HSet(t.Context(), "test:controls", "version", "x", "ledger", "{not json")
		await(t, "kept=1 new=1", instance(t, server.Addr()), a, b)
	})
}
