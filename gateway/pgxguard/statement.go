package pgxguard

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// idle is PostgreSQL's status for a connection that is in no transaction.
const idle = 'I'

// A statement is a query, batch, copy or prepare that is under way.
type statement struct {
	hold   *hold
	cancel context.CancelFunc
}

type statementKey struct{}

// startStatement gives a statement the deadline of its connection's hold.
func startStatement(ctx context.Context, conn *pgx.Conn) context.Context {
	s := &statement{hold: holdOf(conn), cancel: func() {}}
	if s.hold != nil {
		if deadline := s.hold.begin(conn); !deadline.IsZero() {
			ctx, s.cancel = context.WithDeadline(ctx, deadline)
		}
	}
	return context.WithValue(ctx, statementKey{}, s)
}

func endStatement(ctx context.Context, conn *pgx.Conn, err error) {
	if s, _ := ctx.Value(statementKey{}).(*statement); s != nil && s.hold != nil {
		s.hold.end(conn, err)
		s.hold = nil // pgx may end a batch twice
		s.cancel()
	}
}

func (*guard) TraceQueryStart(ctx context.Context, conn *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return startStatement(ctx, conn)
}

func (*guard) TraceQueryEnd(ctx context.Context, conn *pgx.Conn, data pgx.TraceQueryEndData) {
	endStatement(ctx, conn, data.Err)
}

func (*guard) TraceBatchStart(ctx context.Context, conn *pgx.Conn, _ pgx.TraceBatchStartData) context.Context {
	return startStatement(ctx, conn)
}

func (*guard) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}

func (*guard) TraceBatchEnd(ctx context.Context, conn *pgx.Conn, data pgx.TraceBatchEndData) {
	endStatement(ctx, conn, data.Err)
}

func (*guard) TraceCopyFromStart(ctx context.Context, conn *pgx.Conn, _ pgx.TraceCopyFromStartData) context.Context {
	return startStatement(ctx, conn)
}

func (*guard) TraceCopyFromEnd(ctx context.Context, conn *pgx.Conn, data pgx.TraceCopyFromEndData) {
	endStatement(ctx, conn, data.Err)
}

func (*guard) TracePrepareStart(ctx context.Context, conn *pgx.Conn, _ pgx.TracePrepareStartData) context.Context {
	return startStatement(ctx, conn)
}

func (*guard) TracePrepareEnd(ctx context.Context, conn *pgx.Conn, data pgx.TracePrepareEndData) {
	endStatement(ctx, conn, data.Err)
}
