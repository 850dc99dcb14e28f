package gateway

import (
	"context"
	"errors"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/queue"
	"github.com/snowshed/snowshed/responsecache"
)

// interruption is a failure that may be one call's alone, so that those who
// waited for that call try once more.
type interruption struct{ admit.Reason }

func (i interruption) Unwrap() []error { return []error{i.Reason, responsecache.ErrInterrupted} }

var (
	errTimedOut = interruption{admit.TimedOut}
	errCutOff   = interruption{admit.Failed}
	errAbsent   = errors.New("no such id")
	// errUnrendered tells the cache that there is no response, and the ladder to leave it so.
	errUnrendered = errors.New("the error is left to outer middleware")
)

func reasonOf(err error) Reason {
	if r, ok := errors.AsType[responsecache.Reasoner](err); ok {
		return Reason(r.DegradedReason())
	}
	if errors.Is(err, responsecache.ErrOverdue) || errors.Is(err, context.DeadlineExceeded) {
		return ReasonTimeout
	}
	return ReasonError
}

// leaderRefused is the refusal of a request that others may be waiting for.
type leaderRefused struct {
	admit.Reason
	priority queue.Priority
	fairKey  string
}

// Refusal implements responsecache.Gate.
func (q *request) Refusal() error {
	req := q.admission()
	if reason, ok := errors.AsType[admit.Reason](q.route.gate.Refusal(req)); ok {
		return leaderRefused{reason, req.Priority, req.FairKey}
	}
	return nil
}

// Outranks implements responsecache.Gate. A request does not inherit the
// refusal of a lower priority, nor, once, that of another caller, who may be a heavy one.
func (q *request) Outranks(err error) bool {
	leader, ok := errors.AsType[leaderRefused](err)
	if !ok {
		return false
	}
	req := q.admission()
	if req.Priority != leader.priority {
		return req.Priority > leader.priority
	}
	first := !q.retried
	q.retried = true
	return first && req.FairKey != leader.fairKey
}
