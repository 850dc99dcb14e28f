package store

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

var (
	tagA, tagB = NewTag(Named, "a"), NewTag(Named, "b")
	anHour     = Life{Fresh: time.Hour, WhileRefreshing: time.Hour, IfError: time.Hour}
	errDown    = errors.New("down")
)

// newStore is in memory alone if server is nil.
func newStore(t *testing.T, server redistest.Server) *Store {
	t.Helper()
	var link *redisio.Link
	var err error
	if server != nil {
		if link, err = redisio.New(redistest.Client(t, server.Addr()), redisio.Config{Timeout: 5 * time.Second}); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(link.Close)
		redistest.Eventually(t, "Redis", func() bool { return link.Status().Healthy && link.Status().Hearing })
	}
	s := New(link, 1<<20, slog.New(slog.DiscardHandler))
	t.Cleanup(func() { _ = s.Shutdown(context.Background()) })
	return s
}

// A loader reads the source.
type loader func(context.Context, *Load) (*Value, error)

func gives(body string) loader {
	return func(context.Context, *Load) (*Value, error) { return &Value{Body: []byte(body), Life: anHour}, nil }
}

func fails(context.Context, *Load) (*Value, error) { return nil, errDown }

// asking is a Query with the loader for its Load.
type asking struct {
	Query
	load loader
}

func query(load loader) *asking {
	return &asking{Query{Key: "k", Tags: []Tag{tagA}, Patience: 10 * time.Second}, load}
}

func (s *Store) read(ctx context.Context, q *asking) (Result, error) {
	result, err := s.Fetch(ctx, &q.Query)
	if result.Entry != nil {
		return result, nil
	} else if result.Load == nil {
		return result, err
	}
	value, err := q.load(ctx, result.Load)
	if err == nil {
		return Result{Copy: result.Load.Commit(ctx, value), Load: result.Load}, nil
	}
	result.Load.Fail(ctx, err)
	if stale := result.Load.StandIn(); stale.Entry != nil {
		return Result{Copy: stale, Source: Stored}, nil
	}
	return Result{}, err
}

// state describes the copy that q finds when the source is down.
func state(s *Store, q *asking) string {
	q.load = fails
	result, err := s.read(context.Background(), q)
	switch {
	case err != nil:
		return "gone"
	case result.Fresh():
		return "fresh " + string(result.Body)
	case result.ServableWhileRefreshing():
		return "stale " + string(result.Body)
	}
	return "demoted " + string(result.Body)
}

func wantState(t *testing.T, s *Store, q *asking, want string) {
	t.Helper()
	if got := state(s, q); got != want {
		t.Errorf("the copy is %q, want %q", got, want)
	}
}

var invalidations = map[string]Invalidation{
	"gone":      {Hard: []Tag{tagA}},
	"stale 1":   {Soft: []Tag{tagA}},
	"demoted 1": {Failed: []Tag{tagA}},
	"fresh 1":   {Hard: []Tag{tagB}},
}

func TestEachEffectIsTheSameByEveryWay(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		for want, inv := range invalidations {
			writer, hearer := newStore(t, server), newStore(t, server)
			keyed := func(load loader) *asking { q := query(load); q.Key = want; return q }
			_, _ = writer.read(t.Context(), keyed(gives("1")))
			wantState(t, hearer, keyed(nil), "fresh 1")
			if !writer.Invalidate(t.Context(), inv) {
				t.Error("Redis was not told")
			}
			wantState(t, writer, keyed(nil), want)
			wantState(t, newStore(t, server), keyed(nil), want)
			redistest.Eventually(t, want, func() bool { return state(hearer, keyed(nil)) == want })
		}
	})
}

func TestAnInvalidationDuringALoadAppliesToItsValue(t *testing.T) {
	for want, inv := range invalidations {
		for _, late := range []bool{false, true} {
			s := newStore(t, nil)
			q := query(func(ctx context.Context, _ *Load) (*Value, error) {
				s.Invalidate(ctx, inv)
				return &Value{Body: []byte("1"), Life: anHour, Tags: []Tag{tagA}}, nil
			})
			if late {
				q.Tags = nil
			}
			_, _ = s.read(t.Context(), q)
			wantState(t, s, q, want)
		}
	}
}

func TestFallbacksAreReadButNotWritten(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		old, s := newStore(t, server), newStore(t, server)
		moved := func(load loader) *asking {
			q := query(load)
			q.Key, q.Fallbacks, q.Tags = "new", []string{"none", "k"}, []Tag{tagA, tagB}
			return q
		}
		_, _ = old.read(t.Context(), query(gives("1")))
		wantState(t, s, moved(nil), "fresh 1")
		s.Invalidate(t.Context(), Invalidation{Hard: []Tag{tagB}})
		wantState(t, s, moved(nil), "gone")
		_, _ = s.read(t.Context(), moved(gives("2")))

		later := newStore(t, server)
		wantState(t, later, moved(nil), "fresh 2")
		wantState(t, later, query(nil), "fresh 1")
	})
}

func TestAFallbackInMemoryIsFoundDirectlyNextTime(t *testing.T) {
	s := newStore(t, nil)
	_, _ = s.read(t.Context(), query(gives("1")))
	moved := query(nil)
	moved.Key, moved.Fallbacks = "new", []string{"k"}
	wantState(t, s, moved, "fresh 1")
	if !s.Peek(t.Context(), "new").Fresh() {
		t.Error("it is not under the new key")
	}
	s.Invalidate(t.Context(), Invalidation{Hard: []Tag{tagA}})
	wantState(t, s, moved, "gone")
}

func TestCallersShareOneLoadAndItsFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, nil)
		for _, load := range []loader{fails, gives("1")} {
			var loads, loaded, joined, failed atomic.Int64
			var all sync.WaitGroup
			for range 10 {
				all.Go(func() {
					result, err := s.read(t.Context(), query(func(ctx context.Context, a *Load) (*Value, error) {
						loads.Add(1)
						time.Sleep(time.Second)
						return load(ctx, a)
					}))
					switch {
					case errors.Is(err, errDown):
						failed.Add(1)
					case result.Load != nil:
						loaded.Add(1)
					case result.Source == Joined:
						joined.Add(1)
					}
				})
			}
			if all.Wait(); loads.Load() != 1 || failed.Load() != 10 && (loaded.Load() != 1 || joined.Load() != 9) {
				t.Errorf("%d loads: %d loaded, %d joined, %d failed", loads.Load(), loaded.Load(), joined.Load(), failed.Load())
			}
		}
	})
}

func TestNoReadIsOlderThanAWriteThatEndedBeforeIt(t *testing.T) {
	for seed := range uint64(5) {
		synctest.Test(t, func(t *testing.T) {
			s := newStore(t, nil)
			var row, acknowledged atomic.Int64
			var all sync.WaitGroup
			for worker := range uint64(8) {
				random := rand.New(rand.NewPCG(seed, worker))
				pause := func() { time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond) }
				all.Go(func() {
					for range 100 {
						if pause(); worker == 0 {
							n := row.Add(1)
							pause()
							s.Invalidate(t.Context(), invalidations[[]string{"gone", "demoted 1"}[n%2]])
							acknowledged.Store(n)
							continue
						}
						least := acknowledged.Load()
						q := query(func(ctx context.Context, a *Load) (*Value, error) {
							defer pause()
							return gives(strconv.FormatInt(row.Load(), 10))(ctx, a)
						})
						q.NoDegraded = true
						result, err := s.read(t.Context(), q)
						if err != nil {
							t.Errorf("seed %d: %v", seed, err)
						} else if n, _ := strconv.ParseInt(string(result.Body), 10, 64); n < least {
							t.Errorf("seed %d: read %d after %d was written", seed, n, least)
						}
					}
				})
			}
			all.Wait()
		})
	}
}

func manyTags(n int) []Tag {
	tags := make([]Tag, n)
	for i := range tags {
		tags[i] = Tag{byte(i), byte(i >> 8), byte(i >> 16), 1}
	}
	return tags
}

func TestForgottenInvalidationsCountAgainstEntriesByTheirEffect(t *testing.T) {
	flood := manyTags(2*maxTagsPerGeneration + 1)
	for _, effect := range []effect{hard, failed} {
		local, e := newLocalInvalidations(&clock{start: time.Now()}), &Entry{}
		local.add(changesOf(flood, effect), 0)
		if valid := local.apply(e); valid != (effect == failed) || valid && !e.Demoted() {
			t.Errorf("effect %d: valid %t, demoted %t", effect, valid, e.Demoted())
		}
		if n := len(local.young) + len(local.old); n > 2*maxTagsPerGeneration {
			t.Errorf("%d tags are held", n)
		}
	}
}

func TestAFullPendingLogKeepsItsEffect(t *testing.T) {
	pending := pendingInvalidations{clock: &clock{start: time.Now()}}
	pending.add(changesOf([]Tag{tagA}, hard))
	if _, overflowed := pending.add(changesOf(manyTags(maxPending+1), failed)); !overflowed || pending.count() > 2*partitions {
		t.Errorf("overflowed %t, with %d left", overflowed, pending.count())
	}
	if got := pending.against([]Tag{everything.In(7)}); got != [effects]bool{failed: true} {
		t.Errorf("pending for everything: %v", got)
	}
	if !pending.against([]Tag{tagA})[hard] {
		t.Error("the hard invalidation was lost")
	}
}

func TestAnInvalidationStaysPendingUntilItsLatestIsConfirmed(t *testing.T) {
	pending := pendingInvalidations{clock: &clock{start: time.Now()}}
	b := changesOf([]Tag{tagA}, hard)
	first, _ := pending.add(b)
	second, _ := pending.add(b)
	for _, serial := range []moment{first, second} {
		if pending.confirm(b, serial); pending.against([]Tag{tagA})[hard] != (serial == first) {
			t.Errorf("after confirming %d of 2, %d are pending", serial, pending.count())
		}
	}
}

func TestVersionsAgainstAnEntryFilledAt100(t *testing.T) {
	for want, cases := range map[string][]version{
		"fresh":      {{born: 100}, {born: 1, hard: 100}, {born: 1, soft: 100, failed: 100}},
		"gone":       {{born: 1, hard: 101}, {born: 1, hard: 99}},
		"stale":      {{born: 1, soft: 101, failed: 100}},
		"demoted":    {{born: 1, soft: 102, failed: 101}},
		"unverified": {{born: 101}, {born: 99}},
	} {
		for _, v := range cases {
			e := &Entry{tags: []Tag{tagA}, asOf: []stamp{100}}
			e.freshUntil.Store(int64(time.Hour))
			v.read = 200
			got := "fresh"
			switch valid, unverified := (versions{tagA: v}).check(e, 0); {
			case !valid:
				got = "gone"
			case unverified:
				got = "unverified"
			case e.Demoted():
				got = "demoted"
			case e.freshFor(0) <= 0:
				got = "stale"
			}
			if got != want {
				t.Errorf("%+v: %s, want %s", v, got, want)
			}
		}
	}
}

func TestASweepIsReloadedAtAPace(t *testing.T) {
	t.Parallel()
	const keys = 30
	server, life := redistest.Real(t), Life{Fresh: time.Hour} // with no stale window
	writer, loads := newStore(t, server), 0
	read := func(s *Store, i int) Result {
		q := query(func(context.Context, *Load) (*Value, error) { loads++; return &Value{Life: life}, nil })
		q.Key = strconv.Itoa(i)
		result, _ := s.read(t.Context(), q)
		return result
	}
	for i := range keys {
		read(writer, i)
	}
	writer.invalidate(t.Context(), changesOf(everything.Everywhere(), failed))
	for _, s := range []*Store{writer, newStore(t, server)} {
		s.sweptReloads.SetLimit(1e-9)
		s.sweptReloads.SetBurst(10)
		loads = 0
		for i := range keys {
			if got := read(s, keys-1-i); got.Entry == nil || i >= 20 && (got.Fresh() || !got.Demoted()) {
				t.Fatalf("key %d: %+v", i, got)
			}
		}
		if loads > 10 || s == writer && loads != 10 {
			t.Errorf("%d loads, with 10 allowed", loads)
		}
	}
	writer.Invalidate(t.Context(), Invalidation{Failed: []Tag{tagA}})
	if got := read(writer, 0); got.Load == nil {
		t.Error("a swept copy waits for its turn though its own tag has had a write")
	}
}

func TestARecentEntryLeavesWithItsPlaceInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, nil)
		for _, body := range []string{"1", "2"} {
			q := query(gives(body))
			q.Reload = true
			_, _ = s.read(t.Context(), q)
			wantState(t, s, query(nil), "fresh "+body)
		}
		if s.memory.Invalidate("k"); s.recent.slot("k").Load() != nil {
			t.Error("it is still held")
		}
	})
}

func TestTheRosterTellsACrashFromALossInAnOutage(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		client := redistest.Client(t, server.Addr())
		for _, c := range []struct {
			silentFor, reachedFor time.Duration
			want                  string
			left                  int64
		}{
			{10 * time.Second, time.Minute, "fresh 1", 1},
			{time.Minute, time.Second, "fresh 1", 2},
			{time.Minute, 10 * time.Second, "demoted 1", 1},
		} {
			client.FlushAll(t.Context())
			s := newStore(t, server)
			s.stopUpkeep()
			s.upkeepDone.Wait()
			_, _ = s.read(t.Context(), query(gives("1")))
			client.ZAdd(t.Context(), s.rosterKey()[0], redis.Z{Member: "other", Score: float64(time.Now().Add(-c.silentFor).UnixMilli())})
			s.roster.reachedSince, s.roster.signed = time.Now().Add(-c.reachedFor), time.Now().Add(-signEvery)
			s.sign(t.Context())
			wantState(t, s, query(nil), c.want)
			if left := client.ZCard(t.Context(), s.rosterKey()[0]).Val(); left != c.left {
				t.Errorf("%+v: %d are listed", c, left)
			}
		}
	})
}

func TestARefusedCallerFindsACopyThatMemoryDidNotKeep(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		s, ctx := newStore(t, server), t.Context()
		_, _ = s.read(ctx, query(gives("old")))
		s.Invalidate(ctx, Invalidation{Soft: []Tag{tagA}})
		for i := range 3 {
			s.memory.Invalidate("k")
			q := query(fails)
			q.Refusal = errDown
			if _, err := s.read(ctx, q); err != nil {
				t.Errorf("caller %d got no copy", i)
			}
		}
	})
}
