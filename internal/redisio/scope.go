package redisio

import (
	"context"
	"sync/atomic"
	"time"
)

// Scope is the context of one request. After one of its calls has timed out,
// the others fail at once, so that a hung Redis costs a request one timeout at most.
// So do those that are not Exempt, once calls that each took over half of the
// timeout have added up to one and a half.
type Scope struct {
	context.Context
	timedOut atomic.Bool
	slowFor  atomic.Int32 // in hundredths of the timeout
}

type scopeKey struct{}

// Value implements context.Context.
func (s *Scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

// allows and waited may be called on a nil Scope.

func (s *Scope) allows(c Command) bool {
	return s == nil || !s.timedOut.Load() && (c.Exempt || s.slowFor.Load() < 150)
}

func (s *Scope) waited(t *trip, inTime bool) {
	if s == nil {
		return
	}
	if !inTime {
		s.timedOut.Store(true)
	} else if took, timeout := t.link.now()-t.began, t.link.timeout; took > timeout/2 && !t.bulk {
		s.slowFor.Add(int32(100 * min(took, 2*timeout) / max(timeout, time.Microsecond)))
	}
}
