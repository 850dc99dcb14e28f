package limiter

import (
	"container/list"
	"context"
)

// waiter is a caller in line. The lease holds a pending token for each one, but
// no token is anyone's own: the next to ripen goes to the first in line.
type waiter struct {
	served   chan struct{}
	decision Decision // Allowed once served
}

func (b *bucket) waiting() int {
	if b.line == nil {
		return 0
	}
	return b.line.Len()
}

// join lines a request up for the lease's first spare token, if it ripens in time.
func (b *bucket) join(req request) (Decision, *list.Element) {
	if req.patience == 0 || b.untilTurn() > req.patience {
		return b.refused(), nil
	}
	if l := b.rule.limiter; l.waiters.Add(1) > l.maxWaiters {
		l.waiters.Add(-1)
		return b.refused(), nil
	}
	if b.line == nil {
		b.line = list.New()
	}
	place := b.line.PushBack(&waiter{served: make(chan struct{})})
	b.schedule()
	return Decision{}, place
}

func (b *bucket) serveLine() {
	for b.lease.ready > 0 && b.waiting() > 0 {
		b.lease.ready--
		w := b.leave(b.line.Front())
		w.decision = b.allowed()
		close(w.served)
	}
}

func (b *bucket) leave(place *list.Element) *waiter {
	b.rule.limiter.waiters.Add(-1)
	return b.line.Remove(place).(*waiter)
}

// await blocks, without the lock, until the waiter at place is served or gives up.
func (b *bucket) await(ctx context.Context, place *list.Element) Decision {
	w, l := place.Value.(*waiter), b.rule.limiter
	select {
	case <-w.served:
		return w.decision
	case <-ctx.Done():
	case <-l.closed:
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance(l.now())
	if w.decision.Allowed {
		return w.decision
	}
	b.leave(place)
	return b.refused()
}
