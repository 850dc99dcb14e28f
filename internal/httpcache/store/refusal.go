package store

import "time"

const (
	// While loads are refused, Redis is asked about one key at most this often.
	recheckRefusedAfter = time.Second
	// Callers that have a copy to serve ask it this many times a second, over all keys.
	refusedRechecks = 10
)

// Rank is how a caller stands with whatever may refuse its load.
type Rank struct {
	Priority int
	Caller   string
}

// outranks reports whether the caller tries for itself after its leader was
// refused. It does not inherit the refusal of a lower priority, nor, the first
// time, that of another caller, who may have been refused as a heavy one.
func (r *fetch) outranks(leader Rank) bool {
	own := r.query.Rank
	if own.Priority != leader.Priority {
		return own.Priority > leader.Priority
	}
	first := !r.sawRefusal
	r.sawRefusal = true
	return first && own.Caller != leader.Caller
}

// worthAskingRedis reports whether a caller that may not load should look for
// a copy that another instance has stored.
func (r *fetch) worthAskingRedis() bool {
	s := r.store
	if s.link == nil || r.query.Reload {
		return false
	}
	_, asked := r.askedRedis().GetIfPresent(r.query.Key)
	return !asked && (!r.hasCopy() || s.rechecks.Allow())
}

// askedRedis holds the keys that callers like this one have just looked for. Those
// who had a copy are kept apart, since memory may drop it while Redis still has it.
func (r *fetch) askedRedis() cache[struct{}] {
	if r.hasCopy() {
		return r.store.nothingNewer
	}
	return r.store.notInRedis
}
