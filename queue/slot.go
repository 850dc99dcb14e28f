package queue

import (
	"context"
	"time"
)

// Outcome says what the time of a call tells of the backend.
type Outcome uint8

const (
	// Unknown is a call that failed fast, was abandoned or never ran.
	Unknown Outcome = iota
	// Completed is a call that the backend worked on to its end.
	Completed
	// TimedOut is a call that would have taken longer still.
	TimedOut
)

// Result is how a call ended.
type Result struct {
	Outcome Outcome
	// Away is time for which the slot was held but the backend was not at work.
	// Time between Pause and Resume is left out already.
	Away time.Duration
}

// Slot is the right to run. Use one copy of it only. Its methods may be called
// from any goroutine, and do nothing on the zero Slot or once it has finished.
type Slot struct {
	queue            *Queue
	released, paused bool // guarded by queue.mu
}

// Release is Finish with an Unknown outcome.
func (s *Slot) Release() { s.Finish(Result{}) }

// Finish gives the slot to the next in line.
func (s *Slot) Finish(Result) {
	q := s.queue
	if q == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if !s.released && !s.paused {
		q.active--
		q.serve()
	}
	s.released = true
}

// Pause gives the slot up while the call waits for something other than the
// backend, such as a slow client. Resume or Finish follows.
func (s *Slot) Pause() {
	q := s.queue
	if q == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if !s.released && !s.paused {
		s.paused = true
		q.active--
		q.serve()
	}
}

// Resume takes a slot again after Pause. It fails only with the context's error.
func (s *Slot) Resume(context.Context) error {
	q := s.queue
	if q == nil {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if !s.released && s.paused {
		s.paused = false
		q.active++
	}
	return nil
}
