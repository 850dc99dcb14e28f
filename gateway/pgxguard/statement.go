package pgxguard

import (
	"context"
	"time"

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
	s := statement{hold: holdOf(conn), cancel: func() {}}
	switch h := s.hold; {
	case h == nil, h.deadline.IsZero():
	case time.Now().After(h.deadline) && conn.PgConn().TxStatus() == idle:
		// The caller keeps the connection for long, as for LISTEN. Its permit has ended, and it must go on working.
		h.detach(conn)
	default:
		ctx, s.cancel = context.WithDeadline(ctx, h.deadline)
	}
	return context.WithValue(ctx, statementKey{}, s)
}

func endStatement(ctx context.Context, err error) {
	if s, _ := ctx.Value(statementKey{}).(statement); s.hold != nil {
		s.hold.note(err)
		s.cancel()
	}
}

func (*guard) TraceQueryStart(ctx context.Context, conn *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return startStatement(ctx, conn)
}

func (*guard) TraceQueryEnd(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryEndData) {
	endStatement(ctx, data.Err)
}

func (*guard) TraceBatchStart(ctx context.Context, conn *pgx.Conn, _ pgx.TraceBatchStartData) context.Context {
	return startStatement(ctx, conn)
}

func (*guard) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}

func (*guard) TraceBatchEnd(ctx context.Context, _ *pgx.Conn, data pgx.TraceBatchEndData) {
	endStatement(ctx, data.Err)
}

func (*guard) TraceCopyFromStart(ctx context.Context, conn *pgx.Conn, _ pgx.TraceCopyFromStartData) context.Context {
	return startStatement(ctx, conn)
}

func (*guard) TraceCopyFromEnd(ctx context.Context, _ *pgx.Conn, data pgx.TraceCopyFromEndData) {
	endStatement(ctx, data.Err)
}

func (*guard) TracePrepareStart(ctx context.Context, conn *pgx.Conn, _ pgx.TracePrepareStartData) context.Context {
	return startStatement(ctx, conn)
}

func (*guard) TracePrepareEnd(ctx context.Context, _ *pgx.Conn, data pgx.TracePrepareEndData) {
	endStatement(ctx, data.Err)
}
