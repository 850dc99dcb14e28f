package queue

import (
	"sync"
	"time"
)

// Share keeps one caller from taking all the tokens of a bucket that many use.
// While others are active, a heavy caller must leave the bucket half full. That
// costs no throughput, as the bucket refills at the same rate.
//
// The zero Share is ready, and is safe for concurrent use.
type Share struct {
	mu      sync.Mutex
	callers callers
	anyone  activity
}

// Keep reports whether caller may keep the token that it has just taken, which
// left remaining in a bucket that holds burst. If not, put the token back.
// An empty caller always may.
func (s *Share) Keep(caller string, remaining, burst int) bool {
	if caller == "" {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c, alone := s.arrive(caller)
	if !alone && remaining < burst/2 && s.callers.isHeavy(c) {
		s.callers.noteRefused(c, caller)
		return false
	}
	s.callers.spend(c, 1)
	return true
}

// Refused records that the bucket had no token for caller.
func (s *Share) Refused(caller string) {
	if caller == "" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c, _ := s.arrive(caller)
	s.callers.noteRefused(c, caller)
}

// HeldBack is like [Queue.HeldBack]. A token counts as one second of Used.
func (s *Share) HeldBack(n int) []CallerStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.callers.fade(time.Now())
	return s.callers.heldBack(n)
}

func (s *Share) arrive(name string) (c *caller, alone bool) {
	now := time.Now()
	s.callers.fade(now)
	c = s.callers.find(name, now)
	s.anyone.note(c, now)
	return c, !s.anyone.besides(c, now)
}
