package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/breaker"
	"github.com/snowshed/snowshed/queue"
	"github.com/snowshed/snowshed/responsecache"
)

// ErrBusy is a Guard's refusal. The error that wraps it gives the Reason.
var ErrBusy = errors.New("gateway: the backend is busy")

// Guard puts code that is not an HTTP handler under a backend's breaker, rate,
// queue and timeout, for responsecache.Item or to be called directly. An error
// of the call counts as a 500, unless it is responsecache.ErrNotFound. Inside a
// handler that holds a slot of the same backend, the call runs at once.
func (g *Gateway) Guard(backendName string, priority queue.Priority) responsecache.Guard {
	return func(ctx context.Context, mayWait bool, call func(context.Context) error) error {
		p := g.policy.Load()
		b := p.backends[backendName]
		if b == nil {
			return fmt.Errorf("gateway: no backend is named %q", backendName)
		}
		outer, _ := ctx.Value(progressKey{g}).(*progress)
		if p.cfg.Mode != Enforce || outer.holds(backendName) {
			return call(ctx)
		}

		var held permit
		defer held.release()
		switches := g.switches.Load()
		err := switches.refusal("", priority)
		if err == nil {
			_, err = b.admit(ctx, &held, demand{priority: priority, mayWait: mayWait, switches: switches})
		}
		if reason, ok := errors.AsType[refused](err); ok {
			return fmt.Errorf("%w: %s", ErrBusy, string(reason))
		} else if err != nil {
			return err
		}
		inside := &progress{backend: backendName, released: new(atomic.Bool)}
		defer inside.released.Store(true)
		return b.guarded(context.WithValue(ctx, progressKey{g}, inside), &held, call)
	}
}

func (b *backend) guarded(ctx context.Context, held *permit, call func(context.Context) error) error {
	began, outcome := time.Now(), breaker.Failure // unless call returns
	b.load.inFlight.Add(1)
	defer func() {
		held.trial.Done(outcome)
		b.load.record(time.Since(began), outcome)
	}()
	limited, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	err := call(limited)

	failed := err != nil && !errors.Is(err, responsecache.ErrNotFound)
	if failed && b.Failed != nil {
		failed = b.Failed(http.StatusInternalServerError, err)
	}
	switch slow := cmp.Or(b.Breaker, &Breaker{}).Slow; {
	case slow > 0 && time.Since(began) > slow:
	case errors.Is(ctx.Err(), context.Canceled):
		outcome = breaker.Neutral
	case !failed && limited.Err() == nil:
		outcome = breaker.Success
	}
	return err
}
