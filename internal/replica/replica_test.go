package replica

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func id(n int) string { return IDOf("test", strconv.Itoa(n)) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func follow(t *testing.T, addr string, format Format, size int) *Set {
	s := driven(t, addr, format, size)
	s.cfg.Evict = true
	s.Follow()
	t.Cleanup(s.Close)
	return s
}

func in(d time.Duration) time.Time { return time.Now().Add(d) }

func await(t *testing.T, want string, sets ...*Set) {
	t.Helper()
	for _, s := range sets {
		redistest.Eventually(t, "an instance to hold "+want, func() bool {
			var pairs []string
			for key, r := range s.All() {
				pairs = append(pairs, key+"="+r.Text)
			}
			slices.Sort(pairs)
			return strings.Join(pairs, " ") == want
		})
	}
}

func TestAFullSetRefusesOrDropsWhatEndsSoonest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		strict, evicting := New(Config{Size: 4}), New(Config{Size: 4, Evict: true})
		for n := range 4 {
			must(t, strict.Put(id(n), "", in(time.Duration(4-n)*time.Hour)))
			must(t, evicting.Put(id(n), "", in(time.Duration(4-n)*time.Hour)))
		}
		must(t, evicting.Put(id(4), "", in(time.Hour)))
		if err := strict.Put(id(4), "", in(time.Hour)); !errors.Is(err, ErrFull) || evicting.Left(id(3)) > 0 || evicting.Left(id(2)) == 0 {
			t.Errorf("got %v and %v", err, maps.Collect(evicting.All()))
		}
		must(t, strict.Remove(id(0)))
		must(t, strict.Put(id(4), "", in(time.Hour)))
		time.Sleep(4 * time.Hour)
		must(t, strict.Put(id(5), "", in(time.Hour)))
		if !evicting.Empty() || len(maps.Collect(strict.All())) != 1 {
			t.Errorf("after all have ended, got %v", maps.Collect(strict.All()))
		}
	})
}

func TestALongLogIsSharedBoundedAndWrittenBack(t *testing.T) {
	const size = 3 * page
	s := redistest.Real(t)
	first, client := follow(t, s.Addr(), &Log{Key: "{list}"}, size), redistest.Client(t, s.Addr())
	must(t, first.Put(id(-1), "a b\n-", in(2*time.Hour)))
	for n := range 2 * size {
		must(t, first.Put(id(n), "", in(time.Hour)))
	}
	for _, lose := range []string{"nothing", "snowshed:{list}:log", "snowshed:{list}:records"} {
		must(t, client.Del(t.Context(), lose).Err())
		late := follow(t, s.Addr(), &Log{Key: "{list}"}, size)
		redistest.Eventually(t, "a new instance to learn the list after losing "+lose, func() bool {
			entries := maps.Collect(late.All())
			return len(entries) > size/2 && entries[id(-1)].Text == "a b\n-" && late.Left(id(2*size-1)) > 0
		})
		late.Close()
		if stored := client.ZCard(t.Context(), "snowshed:{list}:ends").Val(); stored > size {
			t.Errorf("Redis holds %d entries", stored)
		}
	}
	redistest.CheckKeys(t, client, "snowshed")
}

// cutOffAndConnected returns two instances, of which the first reaches Redis only through the proxy.
func cutOffAndConnected(t *testing.T, size int) (first, second *Set, proxy *redistest.Proxy) {
	server := redistest.Mini(t)
	proxy = redistest.NewProxy(t, server.Addr())
	proxy.Cut()
	return follow(t, proxy.Addr(), &Document{Key: "d"}, size), follow(t, server.Addr(), &Document{Key: "d"}, size), proxy
}

func TestAWrongClockDecidesNothing(t *testing.T) {
	t.Parallel()
	ahead, right, proxy := cutOffAndConnected(t, 9)
	ahead.mu.Lock()
	ahead.skew = (24 * time.Hour).Microseconds()
	ahead.mu.Unlock()
	must(t, ahead.Put("route", "earlier", Never))
	must(t, ahead.Put("timed", "1", in(time.Hour)))
	time.Sleep(time.Second) // more than any error in reading Redis's clock
	must(t, right.Put("route", "later", Never))
	proxy.Mend()
	await(t, "route=later timed=1", ahead, right)
	if left := right.Left("timed"); left > time.Hour+time.Minute {
		t.Errorf("an hour's switch has %v left", left)
	}
}

// churn shares the removal of each key, one after the other.
func churn(t *testing.T, s *Set, keys ...string) {
	t.Helper()
	for _, key := range keys {
		if shared, err := s.Change(t.Context(), func() error { return s.Remove(key) }); err != nil || !shared {
			t.Fatalf("removing %s gave %v, %v", key, shared, err)
		}
	}
}

func TestAPrunedRemovalStillHolds(t *testing.T) {
	t.Parallel()
	const size = 6
	absent, fleet, proxy := cutOffAndConnected(t, size)
	proxy.Mend()
	for _, key := range []string{"kept", "ended", "lifted"} {
		must(t, fleet.Put(key, "1", Never))
	}
	await(t, "ended=1 kept=1 lifted=1", absent)
	proxy.Cut()
	must(t, absent.Put("offline", "1", Never))
	must(t, absent.Remove("lifted"))
	churn(t, fleet, "ended", "a", "b", "c", "d", "e", "f")
	proxy.Mend()
	await(t, "kept=1 offline=1", absent, fleet)

	fleet.Close()
	if stored := fleet.cfg.Format.(*Document).stored.Records; len(stored) > size {
		t.Errorf("Redis holds %v", stored)
	}
}

// driven returns a set that merges only when the test says so.
func driven(t *testing.T, addr string, format Format, size int) *Set {
	link, err := redisio.New(redistest.Client(t, addr), redisio.Config{Timeout: 2 * time.Second})
	must(t, err)
	t.Cleanup(link.Close)
	return New(Config{Link: link, Format: format, Size: size})
}

func mergeInTurn(t *testing.T, sets ...*Set) {
	t.Helper()
	for _, s := range sets {
		if !s.merge(t.Context()) {
			t.Fatal("a merge did not finish")
		}
	}
}

func TestAPrunedRemovalOutlastsRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t)
	client := redistest.Client(t, server.Addr())
	for _, first := range []string{"absent", "fleet"} {
		absent, fleet := driven(t, server.Addr(), &Document{Key: first}, 4), driven(t, server.Addr(), &Document{Key: first}, 4)
		must(t, fleet.Put("kept", "1", Never))
		must(t, fleet.Put("ended", "1", Never))
		mergeInTurn(t, fleet, absent)
		churn(t, fleet, "ended", "a", "b", "c", "d", "e", "f", "g", "h")
		must(t, client.FlushAll(t.Context()).Err())
		if first == "absent" {
			mergeInTurn(t, absent)
		}
		mergeInTurn(t, fleet, absent, fleet)
		await(t, "kept=1", absent, fleet)
	}
}

func TestADocumentOfManyPagesIsWrittenBackWhole(t *testing.T) {
	t.Parallel()
	const size = 2 * page
	server := redistest.Real(t)
	s := driven(t, server.Addr(), &Document{Key: "d"}, size)
	for n := range size - 1 {
		must(t, s.Put(strconv.Itoa(n), "", Never))
	}
	churn(t, s, "a", "b", "c") // which prunes, so all that is in force is older than the floor
	must(t, redistest.Client(t, server.Addr()).FlushAll(t.Context()).Err())
	late := driven(t, server.Addr(), &Document{Key: "d"}, size)
	mergeInTurn(t, s, late)
	if here, there := len(maps.Collect(s.All())), len(maps.Collect(late.All())); here != size-1 || there != here {
		t.Errorf("%d and %d are in force, want %d", here, there, size-1)
	}
}

func TestADecisionThatEndsUnsharedEndsTheOneThatItReplaced(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t)
	for _, format := range []func() Format{
		func() Format { return &Document{Key: "d"} },
		func() Format { return &Log{Key: "{list}"} },
	} {
		absent, fleet := driven(t, server.Addr(), format(), 9), driven(t, server.Addr(), format(), 9)
		must(t, fleet.Put("k", "long", in(time.Hour)))
		mergeInTurn(t, fleet, absent)
		must(t, absent.Put("k", "brief", time.Now()))
		mergeInTurn(t, absent, fleet)
		if left := fleet.Left("k"); left > 0 {
			t.Errorf("%T: it has ended on one instance, and has %v left on the other", fleet.cfg.Format, left)
		}
	}
}

func TestAFullSetKeepsARemovalUntilItIsShared(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t)
	for round := range 8 { // a map's order decides what goes
		key := strconv.Itoa(round)
		absent, fleet := driven(t, server.Addr(), &Document{Key: key}, 4), driven(t, server.Addr(), &Document{Key: key}, 4)
		must(t, fleet.Put("lifted", "1", Never))
		churn(t, fleet, "a", "b", "c")
		mergeInTurn(t, absent)
		must(t, absent.Remove("lifted"))
		churn(t, fleet, "d", "e", "f")
		mergeInTurn(t, absent, fleet)
		if absent.Left("lifted")+fleet.Left("lifted") != 0 {
			t.Fatal("what was lifted is in force")
		}
	}
}
