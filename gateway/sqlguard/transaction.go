package sqlguard

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
)

// A transaction holds one permit for all of its statements. When the permit's
// context ends, database/sql rolls the transaction back.
type transaction struct {
	*sql.Tx
	session *session
	bound   bindings
	ctx     context.Context
	began   time.Time
	done    func(error)
	err     error // what it is judged by
}

func (s *session) Begin() (driver.Tx, error) {
	return s.BeginTx(context.Background(), driver.TxOptions{})
}

func (s *session) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	if s.tx != nil {
		return nil, errors.New("sqlguard: the connection is in a transaction already")
	}
	tx, done, err := start(ctx, s, onConn(s, func(ctx context.Context, _ target) (*transaction, error) {
		inner, err := s.conn.BeginTx(ctx, &sql.TxOptions{Isolation: sql.IsolationLevel(opts.Isolation), ReadOnly: opts.ReadOnly})
		return &transaction{Tx: inner, session: s, bound: bindings{}, ctx: ctx, began: time.Now()}, err
	}))
	if err != nil {
		return nil, err
	}
	tx.done, s.tx = done, tx
	return tx, nil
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

func (t *transaction) note(err error) { t.err = admit.Worse(t.err, err) }

// Commit waits past the deadline, since its caller must learn whether the writes
// were made. After as long again as the transaction was allowed, it says that this is unknown.
func (t *transaction) Commit() error {
	if t.session.abandoned != nil {
		return cmp.Or(t.Rollback(), context.DeadlineExceeded)
	}
	ctx := context.Background()
	if deadline, ok := t.ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(max(deadline.Sub(t.began), leastCommitWait)))
		defer cancel()
	}
	err := t.end(func() error { return t.session.awaitDone(ctx, t.Tx.Commit) })
	if t.session.abandoned != nil {
		return fmt.Errorf("sqlguard: the commit got no answer, and may or may not have been made: %w", err)
	}
	return err
}

const leastCommitWait = time.Second

func (t *transaction) Rollback() error {
	if t.session.abandoned != nil {
		go func() { _ = t.Tx.Rollback() }() // it waits for the abandoned call
		return t.end(func() error { return nil })
	}
	return t.end(func() error { return t.session.awaitDone(t.ctx, t.Tx.Rollback) })
}

func (t *transaction) end(how func() error) (err error) {
	t.session.tx = nil
	err = errPanicked
	defer func() {
		t.note(err)
		t.done(t.err)
	}()
	if err = how(); errors.Is(err, sql.ErrTxDone) {
		t.session.rollingBack = true
		err = cmp.Or(t.ctx.Err(), err) // say why it was rolled back
	}
	return err
}
