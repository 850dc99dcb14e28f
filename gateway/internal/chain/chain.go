// Package chain takes a request through the steps of its route:
//
//	request → route → params, limits by address → room → identify → other limits → look up ── fresh ──► response
//	                                                                                  │ miss
//	                                         idempotency → filter → join → admit → invoke → store
//	                                                                 └────────────────┘ refused or failed
//	                                         ladder: stale copy → deferred (202) → fallback → 503 "system busy"
//
// The function walk is that picture. Each step is in a file of its own, returns
// a value, and never calls the next one. The work itself is done by the packages
// beside this one, which know nothing of each other.
//
// One request on its way through one mount is a run. It has an Origin, and ends in a Result.
package chain

import "github.com/snowshed/snowshed/internal/httpcache"

// walk takes a run through the steps. A step does nothing if the route lacks it.
func (q *run) walk() {
	defer q.finish()

	if q.refuses(q.checkParams()) || q.refuses(q.charge(q.route.Limits.Before)) || q.refuses(q.enterRoom()) {
		return
	}
	q.identify()
	if q.refuses(q.chargeCaller()) {
		return
	}
	var lookup httpcache.Lookup
	if q.lookUp(&lookup) {
		q.noteCopy(lookup.Send())
		return
	}

	if q.refuses(q.readWrite()) {
		return
	}
	earlier, refusal := q.claimKey()
	if q.refuses(refusal) {
		return
	}
	if earlier != nil {
		q.repeat(earlier)
		return
	}
	q.prepareDeferral()
	if q.refuses(q.filter(lookup.HasCopy())) || q.deferOnRequest() {
		return
	}

	answered, failure := q.join(&lookup)
	if answered {
		return
	}
	if failure == nil {
		failure = q.admit()
	}
	if failure == nil {
		failure = q.invoke()
	}
	if failure == nil {
		failure = q.store()
	}
	if failure != nil {
		q.descend(failure)
	}
}

// finish runs last, even after a panic.
func (q *run) finish() {
	q.abandonFill()
	if q.call == nil { // a logout holds even if the backend could not be called
		q.forgetSession(q.result.Status)
	}
	q.mergeInner()
	q.finishWrite()
	q.report()
	q.settle()
}
