package gateway

import (
	"time"

	"github.com/snowshed/snowshed/gateway/internal/chain"
)

// Outcome is what a client got.
type Outcome string

// The outcomes of a request.
const (
	OutcomeServed   Outcome = "served"   // the handler's answer, below 500
	OutcomeFresh    Outcome = "fresh"    // a fresh copy from the cache
	OutcomeStale    Outcome = "stale"    // a stale copy from the cache
	OutcomeRepeated Outcome = "repeated" // the stored answer to a write with the same idempotency key
	OutcomeDeferred Outcome = "deferred" // 202: the write is stored, and will be replayed
	OutcomeFallback Outcome = "fallback" // the route's fallback
	OutcomeBusy     Outcome = "busy"     // 503 "system busy"
	OutcomeWaiting  Outcome = "waiting"  // 503 from a waiting room: the visitor has a place in its line
	OutcomeLimited  Outcome = "limited"  // 429
	OutcomeRejected Outcome = "rejected" // 400 from params, 403 for a block, 404 from a filter, or a write's bad key or body
	OutcomeFailed   Outcome = "failed"   // the handler's own 5xx, its panic, or a cut-off body
	OutcomeGone     Outcome = "gone"     // the client hung up first
)

// Reason is why the backend gave no answer. It is sent as Snowshed-Degraded.
type Reason string

// The reasons for taking the ladder.
const (
	ReasonSwitch  Reason = "switched-off"
	ReasonBreaker Reason = "breaker-open"
	ReasonRate    Reason = "backend-rate"
	ReasonQueue   Reason = "queue"
	ReasonTimeout Reason = "timeout"
	ReasonError   Reason = "backend-error"
	// ReasonRefreshing means that another request is asking the backend, and this one has a stale copy.
	ReasonRefreshing Reason = "refreshing"
	// ReasonBacklog means that deferred writes must be applied before this one.
	ReasonBacklog Reason = "backlog"
	// ReasonRoom means that a waiting room has not let the visitor in.
	ReasonRoom Reason = "waiting-room"
)

// Event describes one finished request.
type Event struct {
	Route   string
	Backend string
	// Shadow says that the handler answered, and Outcome is what Enforce would have done.
	Shadow bool
	// CacheAsked says that it was a read, and came as far as its route's cache.
	// Unless Outcome is fresh or stale, the cache did not answer it.
	CacheAsked bool
	Outcome    Outcome
	Reason     Reason // empty unless the request was degraded
	Limit      string // the limit that refused it
	Blocked    bool   // a block refused it
	Status     int    // what was really sent, in shadow too; 0 for nothing
	// Waited is the time in the lines of limits and backend.
	Waited   time.Duration
	Duration time.Duration
	// Err is what an Echo handler returned. It has been rendered already. In the proxy, it is
	// why the backend could not be reached.
	Err error
}

// Refusal is an answer of the gateway's own, for Config.Render. Retry-After
// and the other headers are set already.
type Refusal struct {
	Status     int
	Message    string
	Reason     Reason // set when Status is 503
	RetryAfter time.Duration
}

func eventOf(res *chain.Result) Event {
	outcome, reason := res.Shown()
	return Event{
		Route: res.Route, Backend: res.Backend, Shadow: res.Shadow, CacheAsked: res.CacheAsked, Outcome: Outcome(outcome), Reason: Reason(reason),
		Limit: res.Limit, Blocked: res.Blocked, Status: res.Status, Waited: res.Waited, Duration: res.Duration, Err: res.Err,
	}
}
