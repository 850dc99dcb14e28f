package breaker

import "github.com/sony/gobreaker/v2"

// State says which calls a Breaker admits.
type State int

const (
	// Closed admits every call.
	Closed = State(gobreaker.StateClosed)
	// HalfOpen admits a few probes.
	HalfOpen = State(gobreaker.StateHalfOpen)
	// Open admits none.
	Open = State(gobreaker.StateOpen)
)

// String returns closed, half-open or open.
func (s State) String() string { return gobreaker.State(s).String() }

// Outcome is what a call has shown about the backend.
type Outcome int

const (
	// Success means that the backend did its work, even if the answer was no.
	Success Outcome = iota
	// Failure counts against the backend.
	Failure
	// Neutral counts as nothing: the caller hung up, or the call was never made.
	Neutral
)
