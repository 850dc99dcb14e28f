package queue_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/queue"
)

func TestResumeGoesAheadOfTheLine(t *testing.T) {
	play(t, 1, time.Second, func(s *scene) {
		s.held.Pause()
		s.held.Pause()
		other, _ := s.TryAcquire()
		s.join("critical", queue.Critical)
		resumed := make(chan error, 2)
		for range 2 {
			go func() { resumed <- s.held.Resume(s.t.Context()) }()
		}
		s.wantStats(1, 1)
		other.Release()
		if err := errors.Join(<-resumed, <-resumed); err != nil {
			s.t.Error(err)
		}
		s.wantStats(1, 1)
		s.wantOrder("critical")
	})
}

func TestResumeEndsOnlyWithItsContextOrTheCall(t *testing.T) {
	play(t, 0, 0, func(s *scene) {
		s.held.Pause()
		other, _ := s.TryAcquire()
		patient := make(chan error, 1)
		go func() { patient <- s.held.Resume(s.t.Context()) }()
		ctx, cancel := context.WithTimeout(s.t.Context(), time.Hour)
		defer cancel()
		err := s.held.Resume(ctx)
		synctest.Wait()
		if !errors.Is(err, context.DeadlineExceeded) || len(patient) > 0 {
			s.t.Errorf("got %v, and %d more returned; want the context's error alone", err, len(patient))
		}
		s.held.Release()
		if err := errors.Join(<-patient, s.held.Resume(ctx)); err != nil {
			s.t.Errorf("after Release: %v", err)
		}
		s.wantStats(1, 0)
		other.Release()
	})
}

func TestCapLowersTheLimitForAWhile(t *testing.T) {
	q := newQueue(t, queue.Config{Slots: 4})
	for _, c := range []struct{ cap, slots, limit int }{{2, 2, 2}, {9, 4, 4}, {0, 4, 0}, {-1, 4, 0}} {
		q.Cap(c.cap)
		if slots, limit := releaseAll(takeAll(q, "")), q.Stats().Limit; slots != c.slots || limit != c.limit {
			t.Errorf("%d slots and Limit %d, want %+v", slots, limit, c)
		}
	}
}

func TestObserveAlwaysEntersAndCountsTheLineAsRoom(t *testing.T) {
	q := newQueue(t, queue.Config{Slots: 2, Size: 1})
	for i, want := range []bool{true, true, true, false} {
		if _, fits := q.Observe(queue.Request{}); fits != want || q.Stats().Active != i+1 {
			t.Errorf("call %d: wouldFit is %v, with %+v", i+1, fits, q.Stats())
		}
	}
}

func TestNoSlotIsLostWhateverIsDoneWithIt(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			upTo := func(n int) time.Duration { return time.Duration(random.IntN(n/10+1)) * 10 * ms }
			config := func() queue.Config {
				return queue.Config{Slots: 1 + random.IntN(6), Size: random.IntN(20), Adaptive: random.IntN(8) > 0}
			}
			q := newQueue(t, config())
			var all sync.WaitGroup
			for i := range 150 {
				r := queue.Request{Priority: queue.Priority(random.IntN(6) - 2), Caller: fmt.Sprint(random.IntN(3)), Route: fmt.Sprint(random.IntN(3))}
				arrival, cfg, ceiling := upTo(3000), config(), random.IntN(4)
				pause, resume, finish, patience := upTo(100), upTo(100), upTo(150), upTo(400)
				result := queue.Result{Outcome: queue.Outcome(random.IntN(4)), Away: upTo(100) - 20*ms}
				all.Go(func() {
					time.Sleep(arrival)
					if i%10 == 0 {
						_ = q.Resize(cfg)
						q.Cap(ceiling)
					}
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					defer cancel()
					slot, _ := q.Enter(ctx, r)
					var uses sync.WaitGroup
					uses.Go(func() { time.Sleep(pause); slot.Pause() })
					uses.Go(func() { time.Sleep(resume); _ = slot.Resume(ctx) })
					uses.Go(func() { time.Sleep(finish); slot.Finish(result) })
					uses.Wait()
					if stats := q.Stats(); stats.Active < 0 || stats.Active > 6 || stats.Limit < 0 || stats.Limit > 6 {
						t.Errorf("seed %d: %+v", seed, stats)
					}
				})
			}
			all.Wait()
			q.Cap(0)
			_ = q.Resize(queue.Config{Slots: 5})
			time.Sleep(time.Minute)
			if stats, free := q.Stats(), len(takeAll(q, "0")); stats != (queue.Stats{}) || free != 5 {
				t.Errorf("seed %d: %+v after everyone has left, and %d of 5 slots free", seed, stats, free)
			}
		})
	}
}
