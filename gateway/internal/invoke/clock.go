package invoke

import (
	"context"
	"net/http"
	"time"
)

const (
	// slowClientAfter is how long a call waits for its client, in all, before it is paused.
	slowClientAfter = 10 * time.Millisecond
	// returnGrace is how long a handler gets to return after its context has ended.
	returnGrace = 20 * time.Millisecond
	// overdueEvery is how often Hooks.Overdue is asked again, while it leaves the client waiting.
	overdueEvery = time.Second
	// lateWriteGrace is how long a client gets to take what is written after the timeout.
	lateWriteGrace = time.Second
)

// clock is the part of a Call that its timer shares with the handler. Call.mu guards it.
// Its times count from Call.began.
type clock struct {
	timer     *time.Timer // nil without a timeout
	deadline  time.Duration
	headerAt  time.Duration // when the handler chose its status, if hasHeader
	hasHeader bool

	stopped  bool // the call has ended, or is a stream
	timedOut bool
	left     error // set at the timeout, if the context had ended before
	written  bool  // some of the final response has been passed on
	replaced bool  // Hooks.Overdue has taken the client over

	// A proxy reads the body, closes it and writes from different goroutines.
	reads, writes int32
	// buffering counts the writes that are too small to wait for the client, and so are not timed.
	buffering    int32
	waitingSince time.Duration
	waited       time.Duration // for the client, until waitingSince
	clientFailed bool
	watching     bool // the timer is set to look for a slow client
	slow, paused bool
}

func (c *Call) now() time.Duration { return time.Since(c.began) }

// tick runs at the deadline, after the grace that follows it, and when the client may have become slow.
func (c *Call) tick() {
	c.mu.Lock()
	var answer func()
	switch now := c.now(); {
	case c.stopped:
	case c.timedOut:
		answer = c.takeOver(now)
	case !c.expireIfDue(now):
		c.watchClient(now)
	}
	c.mu.Unlock()
	if answer != nil {
		defer c.answering.Done()
		answer()
	}
}

// stopClock returns the part of the Result that the clock knows.
func (c *Call) stopClock() (res Result, replaced bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.now()
	c.expireIfDue(now) // a driver that set the deadline on its socket can wake before the timer does
	res = c.resultAt(now)
	c.stopped, res.Took = true, now
	switch {
	case c.timer == nil:
		res.Left = c.ctx.parent.Err()
	case !c.timedOut:
		res.Left = c.ctx.end(context.Canceled)
	}
	if c.timer != nil {
		c.timer.Stop()
	}
	return res, c.replaced
}

// noteHeader reports whether the call's own deadline has passed. A stream stops the clock.
func (c *Call) noteHeader(streaming bool) Result {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.headerAt, c.hasHeader = c.now(), true
	c.expireIfDue(c.headerAt)
	if streaming && !c.timedOut {
		c.stopped = true
		c.ctx.lift()
	}
	return c.resultAt(c.headerAt)
}

// resume returns once a paused call that no longer waits for its client has its slot again.
func (c *Call) resume() error {
	c.mu.Lock()
	resumes := c.paused && !c.withClient() && !c.stopped && !c.timedOut && !c.clientFailed
	c.paused = c.paused && !resumes
	c.mu.Unlock()
	if !resumes {
		return nil
	}
	began := c.now()
	err := c.hooks.Resume(&c.ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waited += c.now() - began
	return err
}

// The methods below need c.mu.

func (c *Call) resultAt(now time.Duration) Result {
	res := Result{TimedOut: c.timedOut, Left: c.left, Away: c.waitedAt(now), ClientFault: c.clientFailed}
	if c.flowing() {
		res.Away = max(res.Away, now-c.headerAt)
	}
	return res
}

func (c *Call) flowing() bool { return c.plan.IdleTimeout > 0 && c.hasHeader }

func (c *Call) withClient() bool { return c.reads+c.writes > 0 }

func (c *Call) waitedAt(now time.Duration) time.Duration {
	if c.withClient() {
		return c.waited + now - c.waitingSince
	}
	return c.waited
}

func (c *Call) expireIfDue(now time.Duration) bool {
	if c.timer == nil || c.stopped || c.timedOut || now < c.deadline {
		return c.timedOut
	}
	// A client that is slow gets no more time.
	if now < c.plan.Longest && c.waitedAt(now) < now/2 && c.buffering == 0 && c.hooks.MayGoOn() {
		c.deadline = min(now+c.plan.Timeout, c.plan.Longest)
		c.timer.Reset(c.deadline - now)
		return false
	}
	if c.buffering > 0 { // a writer with no buffer, or this would not last
		c.clientFailed = true
	} else if c.flowing() {
		c.clientFailed = c.clientFailed || c.writes > 0
	} else if c.waitedAt(now) > now/2 {
		c.clientFailed = true
	}
	c.timedOut, c.left = true, c.ctx.Err()
	c.hooks.TimedOut(c.resultAt(now))
	_ = c.ctx.end(context.DeadlineExceeded)
	c.breakOff()
	if c.plan.Replaceable {
		c.deadline = now + returnGrace
		c.timer.Reset(returnGrace)
	}
	return true
}

func (c *Call) takeOver(now time.Duration) (answer func()) {
	// The timer may have fired for the deadline just as the handler noticed it.
	if !c.plan.Replaceable || c.replaced || now < c.deadline || c.writes+c.buffering > 0 {
		return nil
	}
	if answer = c.hooks.Overdue(c.written); answer != nil {
		c.replaced = true
		c.answering.Add(1)
	} else if !c.written {
		c.timer.Reset(overdueEvery)
	}
	return answer
}

// breakOff ends the reads and writes that the client is holding up. A writer
// that has no deadlines has no socket to block on either.
func (c *Call) breakOff() {
	if c.reads > 0 {
		_ = http.NewResponseController(c.out.to).SetReadDeadline(time.Now())
	}
	if c.writes+c.buffering > 0 {
		c.endWrites(time.Now())
	}
}

// endWrites ends reads too, since net/http drains a request's body before it sends the header.
func (c *Call) endWrites(at time.Time) {
	conn := http.NewResponseController(c.out.to)
	_ = conn.SetWriteDeadline(at)
	if c.hasBody {
		_ = conn.SetReadDeadline(at)
	}
}

// watchClient pauses a call that is waiting for a slow client, and sets the timer for its next look.
func (c *Call) watchClient(now time.Duration) {
	next := c.deadline - now
	left := slowClientAfter - c.waitedAt(now)
	c.watching = c.withClient() && left > 0
	if c.watching {
		next = min(next, left)
	} else if c.withClient() {
		c.slow = true
		c.pause()
	}
	c.timer.Reset(next)
}

func (c *Call) pause() {
	if c.paused {
		return
	}
	c.paused = c.hooks.Pause()
	if !c.paused {
		c.clientFailed = true
		c.breakOff()
	}
}

// enterClient starts a wait for the client, counted in c.reads or c.writes.
func (c *Call) enterClient(count *int32) {
	now := c.now()
	if !c.withClient() {
		c.waitingSince = now
	}
	*count++
	switch {
	case c.timer == nil || c.stopped || c.timedOut:
	case c.slow:
		c.pause()
	case !c.watching:
		c.watching = true
		c.timer.Reset(min(slowClientAfter, c.deadline-now))
	}
}

func (c *Call) leaveClient(count *int32) {
	now := c.now()
	c.waited, c.waitingSince = c.waitedAt(now), now
	*count--
	if c.plan.IdleTimeout > 0 && !c.timedOut {
		c.deadline = max(c.deadline, now+c.plan.IdleTimeout)
	}
}
