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

	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/redislink"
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
	link, err := redislink.New(redistest.Client(t, addr), redislink.Config{Timeout: 2 * time.Second})
	must(t, err)
	t.Cleanup(link.Close)
	s := New(Config{Link: link, Format: format, Size: size, Evict: true})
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

func TestAPrunedRemovalStillHolds(t *testing.T) {
	t.Parallel()
	const size = 4
	absent, fleet, proxy := cutOffAndConnected(t, size)
	proxy.Mend()
	must(t, fleet.Put("kept", "1", Never))
	must(t, fleet.Put("ended", "1", Never))
	await(t, "ended=1 kept=1", absent)
	proxy.Cut()
	for _, key := range []string{"ended", "a", "b", "c", "d"} {
		_, err := fleet.Change(t.Context(), func() error { return fleet.Remove(key) })
		must(t, err)
	}
	must(t, absent.Put("offline", "1", Never))
	proxy.Mend()
	await(t, "kept=1 offline=1", absent, fleet)

	fleet.Close()
	if stored := fleet.cfg.Format.(*Document).ledger.Records; len(stored) > size {
		t.Errorf("Redis holds %v", stored)
	}
}
