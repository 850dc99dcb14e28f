package chain

import (
	"context"

	"golang.org/x/sync/semaphore"
)

const maxRefreshes, maxProbers, maxLookups = 256, 256, 4096

// workers runs a bounded number of things in the background.
type workers struct {
	most   int64
	places *semaphore.Weighted
	life   context.Context
	cancel context.CancelFunc
}

func newWorkers(most int64) *workers {
	life, cancel := context.WithCancel(context.Background())
	return &workers{most: most, places: semaphore.NewWeighted(most), life: life, cancel: cancel}
}

// try reports whether work was started.
func (w *workers) try(work func(context.Context)) bool {
	if !w.places.TryAcquire(1) {
		return false
	}
	if w.life.Err() != nil {
		w.places.Release(1)
		return false
	}
	go func() {
		defer w.places.Release(1)
		work(w.life)
	}()
	return true
}

// stop cancels the running work and waits for it, while ctx allows.
func (w *workers) stop(ctx context.Context) {
	w.cancel()
	if w.places.Acquire(ctx, w.most) == nil {
		w.places.Release(w.most)
	}
}
