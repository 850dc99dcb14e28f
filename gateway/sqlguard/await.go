package sqlguard

import (
	"context"
	"database/sql/driver"
	"time"
)

// driverGrace is how long after its deadline a driver may take to return by itself.
const driverGrace = 100 * time.Millisecond

// await runs call, and returns at ctx's deadline even if the driver does not.
// lib/pq, for one, asks the server to cancel and then waits for its answer, which
// a frozen server never sends.
//
// The call then goes on in the background. It owns the session's connection from
// then on, so the session is abandoned: it runs nothing more, and is cleaned up
// when the call returns.
func await[T any](ctx context.Context, s *session, call func(context.Context) (T, error)) (none T, err error) {
	if s.abandoned != nil {
		return none, errAbandoned
	}
	deadline, ok := ctx.Deadline()
	if !ok {
		return call(ctx)
	}
	var (
		value    T
		callErr  error
		panicked any
		returned = make(chan struct{})
	)
	go func() {
		defer close(returned)
		defer func() { panicked = recover() }()
		value, callErr = call(ctx)
	}()
	select {
	case <-returned:
	case <-ctx.Done():
		select {
		case <-returned:
		case <-time.After(max(time.Until(deadline), 0) + driverGrace):
			s.abandoned = returned
			_ = s.whenFree(s.discard)
			return none, context.DeadlineExceeded
		}
	}
	if panicked != nil {
		panic(panicked)
	}
	return value, callErr
}

// awaitDone is await for a call that has no value, and takes no context.
func (s *session) awaitDone(ctx context.Context, call func() error) error {
	_, err := await(ctx, s, func(context.Context) (struct{}, error) { return struct{}{}, call() })
	return err
}

// errAbandoned makes database/sql close the session.
var errAbandoned = driver.ErrBadConn

// whenFree runs cleanUp now, or else after the abandoned call and the cleanups before it.
func (s *session) whenFree(cleanUp func() error) error {
	if s.abandoned == nil {
		return cleanUp()
	}
	before, done := s.abandoned, make(chan struct{})
	s.abandoned = done
	go func() {
		defer close(done)
		<-before
		_ = cleanUp()
	}()
	return nil
}

// discard closes the real connection, so that the server frees what the session holds.
func (s *session) discard() error {
	if s.conn != nil {
		_ = s.conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	return s.release()
}
