package sqlguard

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync/atomic"
)

// A transaction holds one permit for all of its statements. When the permit's
// context ends, database/sql rolls the transaction back.
type transaction struct {
	*sql.Tx
	session *session
	bound   bindings
	ctx     context.Context
	done    func(error)
	// firstErr is what the transaction is judged by. Later errors tend to follow from it.
	firstErr atomic.Pointer[error]
}

func (s *session) Begin() (driver.Tx, error) {
	return s.BeginTx(context.Background(), driver.TxOptions{})
}

func (s *session) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	if s.tx != nil {
		return nil, errors.New("sqlguard: the connection is in a transaction already")
	}
	var tx *sql.Tx
	ctx, done, err := s.start(ctx, func(ctx context.Context) error {
		return s.on(ctx, func(target) (err error) {
			tx, err = s.conn.BeginTx(ctx, &sql.TxOptions{Isolation: sql.IsolationLevel(opts.Isolation), ReadOnly: opts.ReadOnly})
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	s.tx = &transaction{Tx: tx, session: s, bound: bindings{}, ctx: ctx, done: done}
	return s.tx, nil
}

// join gives one statement the transaction's deadline.
func (t *transaction) join(ctx context.Context) (context.Context, func(error), error) {
	if err := t.ctx.Err(); err != nil {
		return nil, nil, err
	}
	deadline, ok := t.ctx.Deadline()
	if !ok {
		return ctx, t.note, nil
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	return ctx, func(err error) { t.note(err); cancel() }, nil
}

func (t *transaction) note(err error) {
	if err != nil {
		t.firstErr.CompareAndSwap(nil, &err)
	}
}

func (t *transaction) Commit() error { return t.end(t.Tx.Commit) }

func (t *transaction) Rollback() error { return t.end(t.Tx.Rollback) }

func (t *transaction) end(how func() error) (err error) {
	t.session.tx = nil
	err = errPanicked
	defer func() {
		t.note(err)
		t.done(*cmp.Or(t.firstErr.Load(), new(error)))
	}()
	if err = how(); errors.Is(err, sql.ErrTxDone) {
		err = cmp.Or(t.ctx.Err(), err) // say why it was rolled back
	}
	return err
}
