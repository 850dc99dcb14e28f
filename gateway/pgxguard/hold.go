package pgxguard

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/snowshed/snowshed/gateway"
)

// customDataKey names a connection's hold in its CustomData.
const customDataKey = "snowshed/pgxguard"

var errConnectionLost = errors.New("pgxguard: the connection was lost")

// A hold is one caller's use of one connection. Like the connection, it is used
// by one goroutine at a time.
type hold struct {
	permit *gateway.Permit
	// deadline is zero if it is the caller's own: pgx lets a transaction outlive the context of its Begin.
	deadline time.Time
	// firstErr is what the hold is judged by. Later errors tend to follow from it.
	firstErr error
}

func newHold(caller, admitted context.Context, permit *gateway.Permit) *hold {
	h := &hold{permit: permit}
	own, _ := caller.Deadline()
	if deadline, ok := admitted.Deadline(); ok && !deadline.Equal(own) {
		h.deadline = deadline
	}
	return h
}

func holdOf(conn *pgx.Conn) *hold {
	h, _ := conn.PgConn().CustomData()[customDataKey].(*hold)
	return h
}

func (h *hold) attach(conn *pgx.Conn) { conn.PgConn().CustomData()[customDataKey] = h }

func (h *hold) detach(conn *pgx.Conn) {
	delete(conn.PgConn().CustomData(), customDataKey)
	if conn.IsClosed() { // the only sign of a Ping that failed
		h.note(errConnectionLost)
	}
	h.permit.Done(h.firstErr)
}

func (h *hold) note(err error) {
	if _, isCallers := errors.AsType[pgx.ScanArgError](err); h.firstErr == nil && !isCallers {
		h.firstErr = err
	}
}
