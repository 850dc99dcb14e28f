package invoke

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// callContext is the handler's context. Unlike one from context.WithTimeout,
// its timeout can be lifted or moved, and it allocates nothing until somebody
// asks for its Done channel.
type callContext struct {
	parent context.Context
	hooks  Hooks
	// timed is false for a call with no timeout, which only adds values to its parent.
	timed bool

	mu       sync.Mutex
	deadline time.Time // zero if none is announced
	detached bool      // the parent's cancellation is not passed on
	err      error

	// inner is a standard context, to which children attach without a goroutine.
	inner         context.Context
	hasInner      atomic.Bool
	trigger       trigger
	stopFollowing func() bool
}

func (c *callContext) Deadline() (time.Time, bool) {
	outer, limited := c.parent.Deadline()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.deadline.IsZero() || limited && outer.Before(c.deadline) {
		return outer, limited
	}
	return c.deadline, true
}

func (c *callContext) Done() <-chan struct{} {
	if !c.timed {
		return c.parent.Done()
	}
	if !c.hasInner.Load() {
		c.makeInner()
	}
	return c.inner.Done()
}

func (c *callContext) makeInner() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner != nil {
		return
	}
	c.endLocked(c.parentErr())
	c.trigger.owner = c
	c.inner, c.trigger.cancel = context.WithCancel(&c.trigger)
	if c.err != nil {
		c.trigger.fire()
	} else if c.parent.Done() != nil {
		c.stopFollowing = context.AfterFunc(c.parent, func() { _ = c.Err() })
	}
	c.hasInner.Store(true)
}

func (c *callContext) Err() error {
	if !c.timed {
		return c.parent.Err()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endLocked(c.parentErr())
	return c.err
}

func (c *callContext) Value(key any) any {
	if value := c.hooks.Value(key); value != nil {
		return value
	}
	if c.hasInner.Load() {
		return c.inner.Value(key)
	}
	return c.parent.Value(key)
}

// parentErr needs c.mu.
func (c *callContext) parentErr() error {
	if err := c.parent.Err(); err != context.Canceled || !c.detached {
		return err
	}
	return nil
}

// end ends the context with err, and returns the parent's error if that ended it first.
func (c *callContext) end(err error) (earlier error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endLocked(c.parentErr())
	earlier = c.err
	c.endLocked(err)
	return earlier
}

func (c *callContext) endLocked(err error) {
	if err == nil || c.err != nil {
		return
	}
	c.err = err
	if c.inner != nil {
		c.trigger.fire()
	}
	if c.stopFollowing != nil {
		c.stopFollowing()
	}
}

// lift drops the deadline, and lets the parent's cancellation through.
func (c *callContext) lift() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deadline, c.detached = time.Time{}, false
	c.endLocked(c.parentErr())
}

// trigger is the parent of a callContext's inner context. A cancel function
// can only give a context and its children context.Canceled, but a parent can
// give them any error, and a timeout must reach them as DeadlineExceeded.
type trigger struct {
	owner *callContext
	// fire ends the inner context with the owner's error. It needs the owner's lock.
	fire   func()
	cancel context.CancelFunc // never needed: the inner context is attached to nothing else
}

// never only has to be a channel: package context then calls AfterFunc, and does not wait on it.
var never = make(chan struct{})

func (t *trigger) Deadline() (time.Time, bool) { return time.Time{}, false }
func (t *trigger) Done() <-chan struct{}       { return never }
func (t *trigger) Err() error                  { return t.owner.err }
func (t *trigger) Value(key any) any           { return t.owner.parent.Value(key) }

func (t *trigger) AfterFunc(fire func()) (stop func() bool) {
	t.fire = fire
	return func() bool { return false }
}
