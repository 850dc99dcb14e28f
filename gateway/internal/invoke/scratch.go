package invoke

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// A Pool lends calls the memory that they need only until their response has been
// sent. BenchmarkChain shows its gain. The zero Pool is ready, and safe for concurrent use.
//
// It is not global, since a timer cannot leave the testing/synctest bubble that made it.
type Pool struct{ spare sync.Pool }

type scratch struct {
	pool  *Pool
	outer []headerField // the headers from before the handler ran
	// own is the header map of a replaceable call, which must not share one with whoever may answer for it.
	own http.Header

	timer *time.Timer
	timed atomic.Pointer[Call]
}

// spent is the scratch of a writer that has given its own back. It is only read.
var spent scratch

func (p *Pool) get() *scratch {
	if s, ok := p.spare.Get().(*scratch); ok {
		return s
	}
	return &scratch{pool: p, own: http.Header{}}
}

// startTimer makes c tick after d. A tick that was meant for the call before does no harm: each one reads the clock.
func (s *scratch) startTimer(c *Call, d time.Duration) *time.Timer {
	s.timed.Store(c)
	if s.timer != nil {
		s.timer.Reset(d)
		return s.timer
	}
	s.timer = time.AfterFunc(d, func() {
		if c := s.timed.Load(); c != nil {
			c.tick()
		}
	})
	return s.timer
}

// giveBack needs the timer to have been stopped.
func (s *scratch) giveBack() {
	clear(s.own)
	clear(s.outer)
	s.outer = s.outer[:0]
	s.timed.Store(nil)
	s.pool.spare.Put(s)
}
