package sqlguard

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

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
}

// target is a sql.Conn or a sql.Tx.
type target interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

var errPanicked = errors.New("sqlguard: the driver panicked")

// start admits a call, or joins it to the transaction, and runs it. If it
// succeeds, the caller must call done when the work has ended.
func (s *session) start(ctx context.Context, call func(context.Context) error) (_ context.Context, done func(error), err error) {
	if s.tx != nil {
		ctx, done, err = s.tx.join(ctx)
	} else {
		ctx, done, err = s.admit(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	err = errPanicked
	defer func() {
		if err != nil {
			done(err)
		}
	}()
	err = call(ctx)
	return ctx, done, err
}

func (s *session) admit(ctx context.Context) (context.Context, func(error), error) {
	ctx, permit, err := s.gw.Acquire(nesting.Allow(ctx), s.backend)
	return ctx, permit.Done, err
}

// run is start for a call whose work ends when it returns.
func (s *session) run(ctx context.Context, call func(context.Context) error) error {
	_, done, err := s.start(ctx, call)
	if err == nil {
		done(nil)
	}
	return err
}

// on runs call in the transaction, or else on the session's connection.
func (s *session) on(ctx context.Context, call func(target) error) error {
	switch {
	case s.tx != nil:
		return call(s.tx.Tx)
	case s.conn != nil:
		return call(s.conn)
	}
	// After a restart of the database every idle connection may be bad, and
	// ErrBadConn promises that nothing was run. Try them all, and then a new one.
	var err error
	for tries, most := 0, 1; tries < most; tries++ {
		if s.conn, err = s.pool.Conn(ctx); err != nil {
			return err
		}
		if err = call(s.conn); !errors.Is(err, driver.ErrBadConn) {
			break
		}
		if _ = s.Close(); tries == 0 {
			most = s.pool.Stats().Idle + 2
		}
	}
	return err
}

// Close returns the borrowed connection. The session can be used again.
func (s *session) Close() error {
	for st := range s.bound {
		_ = s.bound.close(st)
	}
	if s.conn != nil {
		_ = s.conn.Close() // fails only if the pool has taken it back already
		s.conn = nil
	}
	return nil
}

// IsValid is called each time that the session goes back to the guarded DB.
func (s *session) IsValid() bool { return s.Close() == nil }

// ResetSession has nothing to do, since the pool resets its own connections.
func (s *session) ResetSession(context.Context) error { return nil }

// CheckNamedValue leaves every argument to the real driver.
func (s *session) CheckNamedValue(*driver.NamedValue) error { return nil }

func arguments(values []driver.NamedValue) []any {
	args := make([]any, len(values))
	for i, v := range values {
		if args[i] = v.Value; v.Name != "" {
			args[i] = sql.Named(v.Name, v.Value)
		}
	}
	return args
}

func (s *session) Ping(ctx context.Context) error {
	return s.run(ctx, func(ctx context.Context) error {
		return s.on(ctx, func(target) error { return s.conn.PingContext(ctx) })
	})
}

func (s *session) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (result driver.Result, err error) {
	err = s.run(ctx, func(ctx context.Context) error {
		return s.on(ctx, func(to target) (err error) {
			result, err = to.ExecContext(ctx, query, arguments(args)...)
			return err
		})
	})
	return result, err
}

func (s *session) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return s.query(ctx, func(ctx context.Context) (found *sql.Rows, err error) {
		err = s.on(ctx, func(to target) (err error) {
			found, err = to.QueryContext(ctx, query, arguments(args)...) //nolint:rowserrcheck // rows.Next checks it
			return err
		})
		return found, err
	})
}
