package redisio

import (
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A command whose arguments are larger than this is bulk.
	bulkBytes = 32 << 10
	// bulkAllowance is how much longer than the timeout bulk may take.
	bulkAllowance = 500 * time.Millisecond
)

// trip is the calls that one caller waits for together.
type trip struct {
	link    *Link
	calls   []call
	began   time.Duration
	bulk    bool // some call is
	pending atomic.Int32
	done    chan struct{}
	over    atomic.Bool // the caller has given up
	blamed  []*server   // one late round trip is one failure, however many calls it held
}

func newTrip(l *Link, calls int) *trip {
	return &trip{link: l, calls: make([]call, calls), began: l.now()}
}

// start hands each lane all of its calls at once, so that they share a round trip.
func (t *trip) start() {
	if t.pending.Load() == 0 {
		return
	}
	t.done = make(chan struct{})
	for i := range t.calls {
		if c := &t.calls[i]; c.lane != nil && !c.queued {
			c.lane.enqueue(t.calls[i:])
		}
	}
}

// wait reports whether every call was answered in time.
func (t *trip) wait() bool {
	switch {
	case t.done == nil:
		return true
	case t.bulk:
		t.waitForBulk()
	default:
		t.waitForTimeout()
	}
	t.over.Store(true)
	return t.pending.Load() == 0
}

func (t *trip) waitForTimeout() {
	timeout := t.link.timeout
	// Waking late means that this process was starved, and the reply is
	// probably in the socket already. That is no reason to distrust Redis.
	if !t.endsWithin(timeout) && t.link.now()-t.began > timeout+timeout/10 {
		t.endsWithin(timeout / 2)
	}
}

// waitForBulk goes on past the timeout, for as long as the servers show signs of life.
func (t *trip) waitForBulk() {
	timeout := t.link.timeout
	for silent := 0; silent < 4 && t.link.now()-t.began < timeout+bulkAllowance; {
		since := t.link.now()
		if t.endsWithin(timeout / 4) {
			return
		}
		heard := true
		for i := range t.calls {
			if c := &t.calls[i]; c.lane != nil && !c.answered.Load() && c.lane.server.replied.Load() < int64(since) {
				heard = false
				c.lane.server.ping()
			}
		}
		silent++
		if heard {
			silent = 0
		}
	}
}

func (t *trip) endsWithin(d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-t.done:
		return true
	case <-timer.C:
		return false
	}
}

// call is one command on its way. Its sender owns cmd and ended until answered is set.
type call struct {
	trip     *trip
	lane     *lane
	command  Command
	bytes    int
	cmd      *redis.Cmd
	ended    time.Duration // for a heartbeat
	queued   bool
	answered atomic.Bool
}

func (c *call) prepare(t *trip, s *server, command Command) {
	c.trip, c.command, c.bytes = t, command, command.bytes()
	switch {
	case command.purpose != work:
		c.lane = &s.beats
	case c.bytes > bulkBytes:
		c.lane, t.bulk = &s.bulk, true
	default:
		c.lane = &s.small
	}
	t.pending.Add(1)
}

func (c *call) finish() {
	if c.command.purpose == heartbeat {
		c.ended = c.trip.link.now()
	}
	c.answered.Store(true)
	if c.trip.pending.Add(-1) == 0 {
		close(c.trip.done)
	}
}

func (c *call) abandon(err error) {
	c.cmd = failed(err)
	c.finish()
}
