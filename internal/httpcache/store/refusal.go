package store

import "time"

const (
	// While loads are refused, Redis is asked about one key at most this often.
	recheckRefusedAfter = time.Second
	// Callers that have a copy to serve ask it this many times a second, over all keys.
	refusedRechecks = 10
	maxRefusedKeys  = 10_000
)

// Gate is what a caller knows about refusals.
type Gate interface {
	// Refusal is the error that a load would return at once, or nil.
	Refusal() error
	// Outranks reports whether the caller should try for itself after the load
	// that it waited for ended with err.
	Outranks(err error) bool
}

func (q *Query) refusal() error {
	if q.Gate == nil {
		return nil
	}
	return q.Gate.Refusal()
}

// worthAskingRedis reports whether a caller that may not load should look for
// a copy that another instance has stored.
func (r *rebuild) worthAskingRedis() bool {
	s := r.store
	if s.link == nil || r.query.Reload || r.query.MemoryOnly {
		return false
	}
	if !r.hasCopy() {
		_, asked := s.notInRedis.GetIfPresent(r.query.Key)
		return !asked
	}
	return s.clock.now() >= moment(r.held.nextRecheck.Load()) && s.rechecks.Allow()
}

// noteAskedRedis spares Redis the next refused callers of this key.
func (r *rebuild) noteAskedRedis() {
	if s := r.store; r.hasCopy() {
		r.held.nextRecheck.Store(int64(s.clock.now().add(recheckRefusedAfter)))
	} else {
		s.notInRedis.Set(r.query.Key, struct{}{})
	}
}

// refuse answers a caller that may not load.
func (r *rebuild) refuse(err error) (Result, error) {
	if r.refreshesInBackground() {
		return r.store.result(r.held, Stored), nil // it would not have seen the refusal
	}
	return r.standIn(r.hasCopy(), err)
}
