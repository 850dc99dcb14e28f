package pgxguard

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/internal/admit"
)

// customDataKey names a connection's hold in its CustomData.
const customDataKey = "snowshed/pgxguard"

var errConnectionLost = admit.ConnectError{Err: errors.New("pgxguard: the connection was lost")}

// A hold is one caller's use of one connection. Like the connection, it is used
// by one goroutine at a time, except for its alarm.
type hold struct {
	permit *gateway.Permit
	// timeout is zero if the deadline is the caller's own: pgx lets a transaction outlive the context of its Begin.
	timeout time.Duration
	// expires is when the permit does, and deadline is that of the present statement or transaction.
	expires, deadline time.Time
	socket            net.Conn

	mu    sync.Mutex
	alarm *time.Timer // nil once the hold has ended
	err   error       // what the hold is judged by
	// running counts the statements under way. A query may prepare another.
	running       int
	used          bool // a statement has begun
	inTransaction bool
	socketLimited bool
}

func newHold(caller, admitted context.Context, permit *gateway.Permit) *hold {
	h := &hold{permit: permit}
	own, _ := caller.Deadline()
	if deadline, ok := admitted.Deadline(); ok && !deadline.Equal(own) {
		h.timeout, h.expires, h.deadline = time.Until(deadline), deadline, deadline
	}
	return h
}

func holdOf(conn *pgx.Conn) *hold {
	h, _ := conn.PgConn().CustomData()[customDataKey].(*hold)
	return h
}

func (h *hold) attach(conn *pgx.Conn) {
	conn.PgConn().CustomData()[customDataKey] = h
	h.socket = conn.PgConn().Conn()
	if h.timeout > 0 {
		h.mu.Lock()
		defer h.mu.Unlock()
		lead := h.timeout / 10
		h.alarm = time.AfterFunc(time.Until(h.expires)-lead, h.beforeExpiry)
	}
}

func (h *hold) detach(conn *pgx.Conn) {
	delete(conn.PgConn().CustomData(), customDataKey)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.alarm != nil {
		h.alarm.Stop()
		h.alarm = nil
	}
	h.freeSocket()
	if conn.IsClosed() && h.err == nil { // the only sign of a Ping that failed
		h.err = errConnectionLost
	}
	h.permit.Done(h.err)
}

// socketLimitLasts is long enough for a blocked read to notice the socket's deadline.
const socketLimitLasts = 250 * time.Millisecond

// beforeExpiry deals with a connection that is still out shortly before the timeout.
func (h *hold) beforeExpiry() {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.alarm == nil:
	case !h.used:
		// This may be a Ping, which pgx does not trace, so only its socket can end it.
		// The limit is lifted again, in case the connection is merely being kept.
		_ = h.socket.SetDeadline(h.expires)
		h.socketLimited = true
		h.alarm = time.AfterFunc(max(time.Until(h.expires), 0)+socketLimitLasts, func() {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.freeSocket()
		})
	case h.running == 0 && !h.inTransaction:
		// The caller keeps a session, as for an advisory lock or LISTEN. That is no timeout.
		h.permit.Done(admit.Worse(admit.ErrNoVerdict, h.err))
	}
}

// freeSocket needs h.mu.
func (h *hold) freeSocket() {
	if h.socketLimited {
		_ = h.socket.SetDeadline(time.Time{})
		h.socketLimited = false
	}
}

// begin notes the start of a statement, and returns its deadline or zero.
func (h *hold) begin(conn *pgx.Conn) time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.freeSocket()
	switch now := time.Now(); {
	case h.deadline.IsZero(), h.running > 0, conn.PgConn().TxStatus() != idle:
	case now.After(h.expires): // the caller keeps the connection for long, and it must go on working
		h.deadline = time.Time{}
	case h.used: // pgx closes a connection whose statement is cut short, and the session's locks go with it
		h.deadline = now.Add(h.timeout)
	}
	h.running++
	h.used = true
	return h.deadline
}

func (h *hold) end(conn *pgx.Conn, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.running--
	h.inTransaction = conn.PgConn().TxStatus() != idle
	h.err = admit.Worse(h.err, err)
}
