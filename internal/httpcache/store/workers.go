package store

import (
	"context"
	"sync"
)

// workers runs a bounded number of background refreshes.
type workers struct {
	life    context.Context
	cancel  context.CancelFunc
	mu      sync.Mutex
	free    int
	stopped bool
	running sync.WaitGroup
}

func newWorkers(limit int) *workers {
	w := &workers{free: limit}
	w.life, w.cancel = context.WithCancel(context.Background())
	return w
}

// try reports whether work was started.
func (w *workers) try(work func(context.Context)) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped || w.free == 0 {
		return false
	}
	w.free--
	w.running.Go(func() {
		work(w.life)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.free++
	})
	return true
}

// stop cancels the running work and waits for it, while ctx allows.
func (w *workers) stop(ctx context.Context) {
	w.mu.Lock()
	w.stopped = true
	w.mu.Unlock()
	w.cancel()

	done := make(chan struct{})
	go func() {
		w.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}
