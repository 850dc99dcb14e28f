package limiter

import (
	"container/list"
	"context"
)

// line holds the callers that wait for a bucket's tokens.
type line struct {
	list.List     // of *waiter
	claimed   int // the sum of their costs
}

// waiter is a caller in line. The lease holds pending tokens for each one, but
// no token is anyone's own: the next that is due goes to the first in line.
type waiter struct {
	cost     int
	served   chan struct{}
	decision Decision // Allowed once served
}

func (b *bucket) waiting() int {
	if b.line == nil {
		return 0
	}
	return b.line.Len()
}

// spare is the number of leased tokens, due or not, that no waiter has claimed.
func (b *bucket) spare() int {
	if b.line == nil {
		return b.lease.size()
	}
	return b.lease.size() - b.line.claimed
}

func (b *bucket) first() *waiter { return b.line.Front().Value.(*waiter) }

// join lines a request up for the lease's first spare tokens, if they are due in time.
func (b *bucket) join(req request) (Decision, *list.Element) {
	if req.patience == 0 || b.untilTurn(req.cost) > req.patience {
		return b.refused(req.cost), nil
	}
	if l := b.rule.limiter; l.waiters.Add(1) > l.maxWaiters {
		l.waiters.Add(-1)
		return b.refused(req.cost), nil
	}
	if b.line == nil {
		b.line = new(line)
	}
	b.line.claimed += req.cost
	place := b.line.PushBack(&waiter{cost: req.cost, served: make(chan struct{})})
	b.schedule()
	return Decision{}, place
}

func (b *bucket) serveLine() {
	for b.waiting() > 0 && b.lease.ready >= b.first().cost {
		w := b.leave(b.line.Front())
		b.lease.ready -= w.cost
		w.decision = b.allowed()
		close(w.served)
	}
}

func (b *bucket) leave(place *list.Element) *waiter {
	b.rule.limiter.waiters.Add(-1)
	w := b.line.Remove(place).(*waiter)
	b.line.claimed -= w.cost
	return w
}

// await releases the lock until the waiter at place is served or gives up.
func (b *bucket) await(ctx context.Context, place *list.Element) Decision {
	w, l := place.Value.(*waiter), b.rule.limiter
	b.mu.Unlock()
	select {
	case <-w.served:
	case <-ctx.Done():
	case <-l.closed:
	}
	b.mu.Lock()
	b.advance(l.now())
	if w.decision.Allowed {
		return w.decision
	}
	b.leave(place)
	b.serveLine() // those behind may cost less
	b.schedule()
	return b.refused(w.cost)
}
