package sqlguard

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/nesting"
)

// A session is what the guarded DB takes for a connection. It borrows a real
// one after its first admission, and keeps it until the caller is done with the
// session, so that a sql.Conn stays on one connection.
//
// database/sql calls a session, and its statements and rows, one call at a time.
type session struct {
	*connector
	conn  *sql.Conn    // nil until borrowed
	tx    *transaction // nil outside one
	bound bindings     // ends with conn
	// abandoned is set when a call outlasts its deadline. From then on conn and bound belong
	// to that call. It is closed when the call and the cleanups so far have ended.
	abandoned <-chan struct{}
	// rollingBack says that database/sql is rolling a transaction back, on a goroutine of its own.
	rollingBack bool
}

// target is a sql.Conn or a sql.Tx.
type target interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

var errPanicked = errors.New("sqlguard: the driver panicked")

// start admits a call, or joins it to the transaction, and runs it. If it
// succeeds, the caller must call done when the work has ended.
func start[T any](ctx context.Context, s *session, call func(context.Context) (T, error)) (value T, done func(error), err error) {
	ctx, done, err = s.admit(ctx)
	if err != nil {
		return value, nil, err
	}
	judgedBy := errPanicked
	defer func() {
		if judgedBy != nil {
			done(judgedBy)
		}
	}()
	value, judgedBy = await(ctx, s, call)
	if connect, ok := errors.AsType[admit.ConnectError](judgedBy); ok {
		return value, done, connect.Err // the caller gets the driver's own error
	}
	return value, done, judgedBy
}

// run is start for a call whose work ends when it returns.
func run[T any](ctx context.Context, s *session, call func(context.Context) (T, error)) (T, error) {
	value, done, err := start(ctx, s, call)
	if err == nil {
		done(nil)
	}
	return value, err
}

func (s *session) admit(ctx context.Context) (context.Context, func(error), error) {
	switch {
	case s.tx != nil:
		return s.tx.join(ctx)
	case s.abandoned != nil:
		return nil, nil, errAbandoned
	case s.conn != nil: // only a sql.Conn keeps its connection from one call to the next
		ctx = admit.WithGuarded(ctx, admit.Guarded{InSession: true})
	}
	ctx, permit, err := s.gw.Acquire(nesting.Allow(ctx), s.backend)
	return ctx, permit.Done, err
}

// onConn returns a function that runs call in the session's present transaction, or else on its connection.
func onConn[T any](s *session, call func(context.Context, target) (T, error)) func(context.Context) (T, error) {
	tx := s.tx
	return func(ctx context.Context) (value T, err error) {
		switch {
		case tx != nil:
			return call(ctx, tx.Tx)
		case s.conn != nil:
			return call(ctx, s.conn)
		}
		// After a restart of the database every idle connection may be bad, and
		// ErrBadConn promises that nothing was run. Try them all, and then a new one.
		for tries, most := 0, 1; tries < most; tries++ {
			s.conn, err = s.pool.Conn(ctx)
			if err != nil {
				return value, admit.ConnectError{Err: err}
			}
			value, err = call(ctx, s.conn)
			if !errors.Is(err, driver.ErrBadConn) {
				break
			}
			_ = s.release()
			if tries == 0 {
				most = s.pool.Stats().Idle + 2
			}
		}
		return value, err
	}
}

func (s *session) Close() error { return s.whenFree(s.release) }

// release returns the borrowed connection. The session can be used again.
func (s *session) release() error {
	for st := range s.bound {
		_ = s.bound.close(st)
	}
	switch conn := s.conn; {
	case conn == nil:
	case s.rollingBack: // Close waits for that, and the server may be frozen
		go func() { _ = conn.Close() }()
	default:
		_ = conn.Close() // fails only if the pool has taken it back already
	}
	s.conn, s.rollingBack = nil, false
	return nil
}

// IsValid is called each time that the session goes back to the guarded DB.
func (s *session) IsValid() bool { return s.abandoned == nil && s.release() == nil }

// ResetSession has nothing to do, since the pool resets its own connections.
func (s *session) ResetSession(context.Context) error { return nil }

// CheckNamedValue leaves every argument to the real driver.
func (s *session) CheckNamedValue(*driver.NamedValue) error { return nil }

func arguments(values []driver.NamedValue) []any {
	args := make([]any, len(values))
	for i, v := range values {
		args[i] = v.Value
		if v.Name != "" {
			args[i] = sql.Named(v.Name, v.Value)
		}
	}
	return args
}

func (s *session) Ping(ctx context.Context) error {
	_, err := run(ctx, s, onConn(s, func(ctx context.Context, _ target) (struct{}, error) { return struct{}{}, s.conn.PingContext(ctx) }))
	return err
}

func (s *session) ExecContext(ctx context.Context, query string, values []driver.NamedValue) (driver.Result, error) {
	args := arguments(values)
	return run(ctx, s, onConn(s, func(ctx context.Context, to target) (sql.Result, error) { return to.ExecContext(ctx, query, args...) }))
}

func (s *session) QueryContext(ctx context.Context, query string, values []driver.NamedValue) (driver.Rows, error) {
	args := arguments(values)
	return s.query(ctx, onConn(s, func(ctx context.Context, to target) (*sql.Rows, error) { return to.QueryContext(ctx, query, args...) }))
}
