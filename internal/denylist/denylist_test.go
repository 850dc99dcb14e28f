package denylist

import (
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/redislink"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func id(n int) ID { return IDOf("test", strconv.Itoa(n)) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func follower(t *testing.T, addr string, size int) *List {
	link, err := redislink.New(redistest.Client(t, addr), redislink.Config{Timeout: 2 * time.Second})
	must(t, err)
	t.Cleanup(link.Close)
	l := New(Config{Link: link, Key: "{list}", Size: size, Evict: true})
	l.Follow()
	t.Cleanup(l.Close)
	return l
}

func TestAFullListRefusesOrDropsWhatEndsSoonest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		strict, evicting := New(Config{Size: 4}), New(Config{Size: 4, Evict: true})
		for n := range 4 {
			must(t, strict.Add(id(n), "", time.Duration(4-n)*time.Hour))
			must(t, evicting.Add(id(n), "", time.Duration(4-n)*time.Hour))
		}
		must(t, evicting.Add(id(4), "", time.Hour))
		if err := strict.Add(id(4), "", time.Hour); !errors.Is(err, ErrFull) || evicting.Left(id(3)) > 0 || evicting.Left(id(2)) == 0 {
			t.Errorf("got %v and %v", err, evicting.Entries())
		}
		must(t, strict.Remove(id(0)))
		must(t, strict.Add(id(4), "", time.Hour))
		time.Sleep(4 * time.Hour)
		must(t, strict.Add(id(5), "", time.Hour))
		if !evicting.Empty() || len(strict.Entries()) != 1 {
			t.Errorf("after all have ended, got %v", strict.Entries())
		}
	})
}

func TestALongListIsSharedBoundedAndWrittenBack(t *testing.T) {
	const size = 3 * page
	s := redistest.Real(t)
	first, client := follower(t, s.Addr(), size), redistest.Client(t, s.Addr())
	must(t, first.Add(id(-1), "a b\n-", 2*time.Hour))
	for n := range 2 * size {
		must(t, first.Add(id(n), "", time.Hour))
	}
	for _, lose := range []string{"nothing", "snowshed:{list}:log", "snowshed:{list}:records"} {
		must(t, client.Del(t.Context(), lose).Err())
		late := follower(t, s.Addr(), size)
		redistest.Eventually(t, "a new instance to learn the list after losing "+lose, func() bool {
			entries := late.Entries()
			return len(entries) > size/2 && entries[len(entries)-1].Label == "a b\n-" && late.Left(id(2*size-1)) > 0
		})
		late.Close()
		if stored := client.ZCard(t.Context(), "snowshed:{list}:ends").Val(); stored > size {
			t.Errorf("Redis holds %d entries", stored)
		}
	}
	redistest.CheckKeys(t, client, "snowshed")
}
