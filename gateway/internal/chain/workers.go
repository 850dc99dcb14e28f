package chain

import (
	"context"
	"sync"
)

const maxRefreshes, maxProbers, maxLookups = 256, 256, 4096

// workers runs a bounded number of things in the background. The zero value is ready.
type workers struct {
	mu      sync.Mutex
	life    context.Context
	cancel  context.CancelFunc
	busy    int
	stopped bool
	running sync.WaitGroup
}

// try reports whether work was started.
func (w *workers) try(most int, work func(context.Context)) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped || w.busy == most {
		return false
	}
	if w.life == nil {
		w.life, w.cancel = context.WithCancel(context.Background())
	}
	w.busy++
	life := w.life
	w.running.Go(func() {
		work(life)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.busy--
	})
	return true
}

// stop cancels the running work and waits for it, while ctx allows.
func (w *workers) stop(ctx context.Context) {
	w.mu.Lock()
	w.stopped = true
	cancel := w.cancel
	w.mu.Unlock()
	if cancel == nil {
		return
	}
	cancel()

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
