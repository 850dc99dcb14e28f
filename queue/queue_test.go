package queue_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/queue"
)

const ms = time.Millisecond

func newQueue(t testing.TB, cfg queue.Config) *queue.Queue {
	t.Helper()
	q, err := queue.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return q
}

// scene is a queue whose one slot is held, and the named callers behind it.
type scene struct {
	*queue.Queue
	t    *testing.T
	held queue.Slot

	mu     sync.Mutex
	served []string
	errs   map[string]error
}

func play(t *testing.T, size int, wait time.Duration, script func(*scene)) {
	synctest.Test(t, func(t *testing.T) {
		s := &scene{Queue: newQueue(t, queue.Config{Slots: 1, Size: size, Wait: wait}), t: t, errs: map[string]error{}}
		s.held, _ = s.TryAcquire()
		script(s)
		s.held.Release()
		synctest.Wait()
		s.wantStats(0, 0)
	})
}

func (s *scene) join(name string, priority queue.Priority) (hangUp func()) {
	ctx, hangUp := context.WithCancel(s.t.Context())
	go func() {
		slot, err := s.Acquire(ctx, priority)
		defer slot.Release()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.errs[name] = err
		if err == nil {
			s.served = append(s.served, name)
		}
	}()
	synctest.Wait()
	return hangUp
}

func (s *scene) wantOrder(names ...string) {
	s.t.Helper()
	s.held.Release()
	synctest.Wait()
	if !slices.Equal(s.served, names) {
		s.t.Errorf("served %q, want %q", s.served, names)
	}
}

func (s *scene) wantErr(name string, want error) {
	s.t.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := s.errs[name]; !errors.Is(got, want) {
		s.t.Errorf("%s got %v, want %v", name, got, want)
	}
}

func (s *scene) wantStats(active, waiting int) {
	s.t.Helper()
	synctest.Wait()
	if got, want := s.Stats(), (queue.Stats{Active: active, Waiting: waiting}); got != want {
		s.t.Errorf("Stats() = %+v, want %+v", got, want)
	}
}

func TestPriorityThenArrivalDecides(t *testing.T) {
	play(t, 10, time.Second, func(s *scene) {
		s.join("below low", -100)
		s.join("low", queue.Low)
		s.join("first", queue.Normal)
		s.join("second", queue.Normal)
		s.join("critical", queue.Critical)
		s.join("high", queue.High)
		s.join("above critical", 100)
		s.wantOrder("critical", "above critical", "high", "first", "second", "below low", "low")
	})
}

func TestStandingLineServesNewestFirst(t *testing.T) {
	play(t, 10, time.Second, func(s *scene) {
		s.join("a", queue.Normal)
		s.join("b", queue.Normal)
		time.Sleep(100 * ms)
		s.join("c", queue.Normal)
		s.join("high a", queue.High)
		s.join("high b", queue.High)
		s.wantOrder("high a", "high b", "c", "b", "a")

		s.held, _ = s.TryAcquire()
		s.served = nil
		s.join("d", queue.Normal)
		s.join("e", queue.Normal)
		s.wantOrder("d", "e")
	})
}

func TestFullQueuePushesOutTheLowest(t *testing.T) {
	play(t, 3, time.Second, func(s *scene) {
		s.join("early low", queue.Low)
		s.join("late low", queue.Low)
		s.join("normal", queue.Normal)
		s.join("one more low", queue.Low)
		s.wantErr("one more low", queue.ErrFull)
		s.join("high", queue.High)
		s.wantErr("late low", queue.ErrShed)
		s.wantOrder("high", "normal", "early low")
	})
}

func TestNobodyWaitsWithoutSize(t *testing.T) {
	play(t, 0, 0, func(s *scene) {
		s.join("critical", queue.Critical)
		s.wantErr("critical", queue.ErrFull)
	})
}

func TestWaiterLeavesAtTheDefaultWait(t *testing.T) {
	play(t, 1, 0, func(s *scene) {
		s.join("a", queue.Normal)
		time.Sleep(499 * ms)
		s.wantStats(1, 1)
		time.Sleep(ms)
		s.wantErr("a", queue.ErrShed)
	})
}

func TestOnlyCriticalWaitersAreNeverShedEarly(t *testing.T) {
	for priority, want := range map[queue.Priority]error{queue.High: queue.ErrShed, queue.Critical: nil} {
		play(t, 1000, time.Second, func(s *scene) {
			s.join("first", priority)
			for range 99 {
				time.Sleep(10 * ms)
				s.join("later", priority)
			}
			s.wantErr("first", want)
		})
	}
}

func TestHangUpLeavesTheLine(t *testing.T) {
	play(t, 3, time.Second, func(s *scene) {
		s.join("a", queue.Normal)
		hangUp := s.join("b", queue.Normal)
		s.join("c", queue.Normal)
		hangUp()
		s.wantErr("b", context.Canceled)
		s.join("d", queue.Normal)
		s.wantOrder("a", "c", "d")
	})
}

func TestEndedContextGetsNoSlot(t *testing.T) {
	play(t, 1, time.Second, func(s *scene) {
		ctx, cancel := context.WithTimeout(s.t.Context(), 10*ms)
		defer cancel()
		for _, when := range []string{"while waiting", "with a slot free"} {
			if _, err := s.Acquire(ctx, queue.Normal); !errors.Is(err, context.DeadlineExceeded) {
				s.t.Errorf("%s: %v, want the context's error", when, err)
			}
			s.held.Release()
		}
	})
}

func TestReleaseCountsOnce(t *testing.T) {
	q := newQueue(t, queue.Config{Slots: 2})
	slot, _ := q.TryAcquire()
	q.TryAcquire()
	none, ok := q.TryAcquire()
	none.Release()
	var releases sync.WaitGroup
	for range 4 {
		releases.Go(slot.Release)
	}
	releases.Wait()
	if active := q.Stats().Active; ok || active != 1 {
		t.Errorf("third slot granted: %v, active: %d; want false and 1", ok, active)
	}
}

func TestResizeKeepsHoldersAndWaiters(t *testing.T) {
	play(t, 2, time.Second, func(s *scene) {
		resize := func(slots int) {
			if err := s.Resize(queue.Config{Slots: slots, Size: 1}); err != nil {
				s.t.Fatal(err)
			}
		}
		s.join("a", queue.Normal)
		s.join("b", queue.Normal)
		resize(1)
		s.wantStats(1, 2)
		resize(2)
		s.wantStats(1, 0)

		second, _ := s.TryAcquire()
		resize(1)
		s.join("c", queue.Normal)
		second.Release()
		s.wantStats(1, 1)
		s.wantOrder("a", "b", "c")
	})
}

func TestBadConfigNamesItsField(t *testing.T) {
	for field, cfg := range map[string]queue.Config{"Slots": {}, "Size": {Slots: 1, Size: -1}, "Wait": {Slots: 1, Wait: -1}} {
		if _, err := queue.New(cfg); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("New(%+v) = %v, want an error that names %s", cfg, err, field)
		}
	}
}

func TestPriorityText(t *testing.T) {
	for want := queue.Low; want <= queue.Critical; want++ {
		text, err := want.MarshalText()
		var got queue.Priority
		if err = errors.Join(err, got.UnmarshalText([]byte(strings.ToUpper(string(text))))); err != nil || got != want {
			t.Errorf("%v came back as %v, %v", want, got, err)
		}
	}
	if new(queue.Priority).UnmarshalText([]byte("urgent")) == nil {
		t.Error("an unknown name was read")
	}
	if _, err := queue.Priority(9).MarshalText(); err == nil {
		t.Error("an unknown priority was written")
	}
}

func TestFreeSlotCostsNoAllocation(t *testing.T) {
	q := newQueue(t, queue.Config{Slots: 1})
	allocs := testing.AllocsPerRun(100, func() {
		slot, _ := q.Acquire(t.Context(), queue.Normal)
		slot.Release()
	})
	if allocs != 0 {
		t.Errorf("%v allocations, want none", allocs)
	}
}
