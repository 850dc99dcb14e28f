package sqlguard

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
)

// A statement runs in its session's transaction, if there is one, or else on
// the connection for which it was prepared, as a sql.Conn needs. One that
// outlives both was prepared on the DB, and runs as a statement of the pool.
type statement struct {
	session *session
	shared  *sharedStatement
}

// bindings hold the real statements of one connection or transaction. A nil value is not prepared yet.
type bindings map[*statement]*sql.Stmt

func (s *session) Prepare(query string) (driver.Stmt, error) {
	return s.PrepareContext(context.Background(), query)
}

func (s *session) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if s.abandoned != nil {
		return nil, errAbandoned
	}
	st, tx := &statement{session: s, shared: s.prepared.open(query)}, s.tx
	if tx == nil {
		s.bound[st] = nil
	}
	// database/sql prepares a statement again for each session. That can wait for
	// the execution, or the session would hold a connection while it is in the queue.
	if st.shared.valid.Load() {
		return st, nil
	}
	_, err := run(ctx, s, func(ctx context.Context) (*sql.Stmt, error) { return st.resolve(ctx, tx) })
	if err != nil {
		_ = st.Close()
		return nil, err
	}
	st.shared.valid.Store(true)
	return st, nil
}

// resolve returns the real statement to run now in tx, which may be nil.
func (st *statement) resolve(ctx context.Context, tx *transaction) (stmt *sql.Stmt, err error) {
	s := st.session
	if tx != nil {
		return st.resolveIn(ctx, tx)
	}
	stmt, isBound := s.bound[st]
	switch {
	case !isBound:
		return s.prepared.prepare(ctx, st.shared)
	case stmt == nil:
		stmt, err = onConn(s, func(ctx context.Context, _ target) (*sql.Stmt, error) {
			return s.conn.PrepareContext(ctx, st.shared.query)
		})(ctx)
		s.bound[st] = stmt
	}
	return stmt, err
}

func (st *statement) resolveIn(ctx context.Context, tx *transaction) (stmt *sql.Stmt, err error) {
	if stmt = tx.bound[st]; stmt != nil {
		return stmt, nil
	}
	if stmt = st.shared.stmt.Load(); stmt != nil {
		stmt = tx.StmtContext(ctx, stmt)
	} else if stmt, err = tx.PrepareContext(ctx, st.shared.query); err != nil {
		return nil, err
	}
	tx.bound[st] = stmt
	return stmt, nil
}

func (st *statement) ExecContext(ctx context.Context, values []driver.NamedValue) (driver.Result, error) {
	tx, args := st.session.tx, arguments(values)
	return run(ctx, st.session, func(ctx context.Context) (driver.Result, error) {
		stmt, err := st.resolve(ctx, tx)
		if err != nil {
			return nil, err
		}
		return stmt.ExecContext(ctx, args...)
	})
}

func (st *statement) QueryContext(ctx context.Context, values []driver.NamedValue) (driver.Rows, error) {
	tx, args := st.session.tx, arguments(values)
	return st.session.query(ctx, func(ctx context.Context) (*sql.Rows, error) {
		stmt, err := st.resolve(ctx, tx)
		if err != nil {
			return nil, err
		}
		return stmt.QueryContext(ctx, args...)
	})
}

func (st *statement) Close() error {
	s, tx := st.session, st.session.tx
	return s.whenFree(func() error {
		err := s.bound.close(st)
		if tx != nil {
			err = errors.Join(err, tx.bound.close(st))
		}
		return errors.Join(err, s.prepared.close(st.shared))
	})
}

func (b bindings) close(st *statement) error {
	stmt := b[st]
	delete(b, st)
	if stmt == nil {
		return nil
	}
	return stmt.Close()
}

// NumInput leaves the counting of arguments to the real driver.
func (*statement) NumInput() int { return -1 }

// database/sql never calls these two on a statement that takes a context.
func (*statement) Exec([]driver.Value) (driver.Result, error) { return nil, errors.ErrUnsupported }
func (*statement) Query([]driver.Value) (driver.Rows, error)  { return nil, errors.ErrUnsupported }
