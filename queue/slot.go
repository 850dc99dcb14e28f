package queue

import (
	"context"
	"time"

	"github.com/snowshed/snowshed/queue/internal/tuner"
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
	queue *Queue
	// Guarded by queue.mu.
	call     call
	finished bool
	paused   bool
	held     time.Duration // before the latest pause
	resuming *waiter
}

// call is what the queue keeps of a Request.
type call struct {
	caller   *caller      // nil: it takes no part in fairness
	route    *route       // nil: nothing needs its cost
	charge   float64      // seconds that the caller is charged until the call ends
	began    time.Time    // zero if nothing needs its cost
	due      time.Time    // when the tuner's start stops delaying it
	tuner    *tuner.Tuner // that gave the ticket
	ticket   tuner.Ticket
	priority Priority
	fixed    bool // the charge is Request.Cost
	heavy    bool // its caller was heavy when it took the slot
}

// Release is Finish with an Unknown outcome.
func (s *Slot) Release() { s.Finish(Result{}) }

// Finish gives the slot to the next in line.
func (s *Slot) Finish(result Result) {
	q := s.queue
	if q == nil {
		return
	}
	now := q.lock()
	defer q.mu.Unlock()
	if s.finished {
		return
	}
	s.finished = true
	s.giveUp(now)

	c := s.call
	q.fair.settle(c, s.held.Seconds())
	if c.route != nil && result.Outcome != Unknown && !now.IsZero() { // Resize may have stopped the clock
		c.route.cost.add(s.held.Seconds(), 32)
	}
	if q.tunes(c) && (result.Outcome == Completed || result.Outcome == TimedOut) {
		q.tuner.End(c.ticket, &c.route.latency, s.held-min(max(result.Away, 0), s.held), result.Outcome == TimedOut)
	}
	q.serve(now)
}

// Pause gives the slot up while the call waits for something other than the
// backend, such as a slow client. Resume or Finish follows.
func (s *Slot) Pause() {
	q := s.queue
	if q == nil {
		return
	}
	now := q.lock()
	defer q.mu.Unlock()
	s.giveUp(now)
	q.serve(now)
}

// Resume takes a slot again after Pause: the next free one, ahead of the line
// and whatever Config.Size is. It fails only with the context's error, and the
// slot is then still paused.
func (s *Slot) Resume(ctx context.Context) error {
	q := s.queue
	if q == nil {
		return nil
	}
	for {
		w := s.askToResume()
		if w == nil {
			return nil
		}
		q.await(ctx, w)
		if w.err == nil {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		// Another goroutine's Resume gave up on the place that both shared.
	}
}

// askToResume returns the place at which to wait, or nil if there is no need.
func (s *Slot) askToResume() *waiter {
	q := s.queue
	now := q.lock()
	defer q.mu.Unlock()
	if s.finished || !s.paused {
		return nil
	}
	q.serve(now)
	switch {
	case s.resuming != nil, !s.paused:
	case q.hasFreeSlot():
		s.takeBack(now)
	default:
		s.resuming = &waiter{resumes: s, decided: make(chan struct{}), recheck: q.rechecks()}
		q.resuming.add(s.resuming)
	}
	return s.resuming
}

// The methods below need queue.mu.

// tunes reports whether c began under the present tuner.
func (q *Queue) tunes(c call) bool { return q.tuner != nil && c.tuner == q.tuner }

func (s *Slot) giveUp(now time.Time) {
	q := s.queue
	if s.resuming != nil {
		q.decide(s.resuming, nil)
	}
	if s.paused {
		return
	}
	s.paused = true
	s.held += now.Sub(s.call.began)
	q.vacate(&s.call)
	if q.tunes(s.call) {
		q.tuner.Leave(s.call.ticket, &s.call.route.latency)
	}
}

func (s *Slot) takeBack(now time.Time) {
	s.paused, s.call.began = false, now
	s.queue.occupy(&s.call)
	if s.queue.tunes(s.call) {
		s.queue.tuner.Resume(&s.call.ticket, &s.call.route.latency)
	}
}
