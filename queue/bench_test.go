package queue_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/queue"
)

func BenchmarkFreeSlot(b *testing.B) {
	q := newQueue(b, queue.Config{Slots: 1})
	b.ReportAllocs()
	for b.Loop() {
		slot, _ := q.Acquire(b.Context(), queue.Normal)
		slot.Release()
	}
}

func BenchmarkFairAdaptiveSlot(b *testing.B) { fairSlot(b, queue.Config{Adaptive: true}) }
func BenchmarkFairFixedSlot(b *testing.B)    { fairSlot(b, queue.Config{Slots: 64}) }

func fairSlot(b *testing.B, cfg queue.Config) {
	q := newQueue(b, cfg)
	callers := make([]string, 4096)
	for i := range callers {
		callers[i] = fmt.Sprint("198.51.", i)
	}
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		slot, _ := q.Enter(b.Context(), queue.Request{Caller: callers[i%len(callers)], Route: "GET /items"})
		slot.Finish(queue.Result{Outcome: queue.Completed})
	}
}

func BenchmarkRefusal(b *testing.B) {
	q := newQueue(b, queue.Config{Slots: 1})
	q.TryAcquire()
	b.ReportAllocs()
	for b.Loop() {
		_, _ = q.Acquire(b.Context(), queue.Normal)
	}
}

// BenchmarkWaiting measures one caller's way through a line of a steady length.
func BenchmarkWaiting(b *testing.B) {
	for _, waiters := range []int{10, 10_000} {
		b.Run(fmt.Sprint(waiters), func(b *testing.B) {
			q := newQueue(b, queue.Config{Slots: 1, Size: waiters, Wait: time.Hour})
			held, _ := q.TryAcquire()
			var callers sync.WaitGroup
			var calls atomic.Int64
			for range waiters {
				callers.Go(func() {
					for more := true; more; more = calls.Add(1) < int64(b.N) {
						slot, _ := q.Acquire(context.Background(), queue.Normal)
						runtime.Gosched()
						slot.Release()
					}
				})
			}
			for q.Stats().Waiting < waiters {
				runtime.Gosched()
			}
			b.ReportAllocs()
			b.ResetTimer()
			held.Release()
			callers.Wait()
		})
	}
}
