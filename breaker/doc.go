// Package breaker decides whether a backend may be called.
//
// A closed breaker counts how calls end, and opens when too many fail. An open
// one refuses calls, so that the backend can rest. After a while it is
// half-open: it admits a few probes, and closes if they succeed. Its state is
// kept in the process, by sony/gobreaker.
//
// Calls that name their route and caller are blamed more exactly: a route that
// fails while others succeed is rested alone, and one caller's failures refuse
// nobody else. See [Breaker.Admit].
//
// Up to 1,024 routes can rest. Failures of more than ten callers, on every route, look like an
// outage, and open the breaker. blame.go explains how that is decided, trial.go how a breaker
// closes early after a burst, and ramp.go how traffic returns.
//
// A probe is a read on a route that has worked before, if one comes soon. Otherwise any call is.
package breaker
