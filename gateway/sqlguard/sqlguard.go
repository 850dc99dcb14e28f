// Package sqlguard puts the queries of a database/sql pool under a backend's
// breaker, rate, queue and timeout. It works with any driver.
//
// If a driver ignores the timeout, as lib/pq does on a frozen server, a call returns 100 ms later
// and gives that connection up. Only the next row of a result is waited for, since watching each
// row would cost more than reading it. At the timeout a transaction is rolled back. A Commit that
// has been sent gets as long again, and then fails with an unknown outcome.
//
// A prepared statement is prepared once more when it first runs, and in each transaction if it
// only ever runs through tx.Stmt. Conn.Raw needs the inner pool.
package sqlguard

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"math"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

// Wrap returns a DB that admits each call to the named backend, and only then
// takes a connection from pool. So callers wait in the backend's queue and hold
// no connection meanwhile, and connecting counts toward the timeout.
//
// A query holds its slot until its rows are closed, and a transaction holds one
// slot from Begin to its end. A refused call's error matches gateway.ErrBusy.
// Give each call the context of the request being served, which carries its
// priority and caller. Only the first call on a sql.Conn can be refused, since a
// later one may be needed to free a lock.
//
// Set the pool's size and lifetimes on pool, not on the result. Calls made on
// pool itself are not guarded, which suits migrations. Closing the result closes pool.
func Wrap(gw *gateway.Gateway, backend string, pool *sql.DB) *sql.DB {
	db := sql.OpenDB(&connector{gw: gw, backend: backend, pool: pool, prepared: newStatements(pool)})
	// An idle session holds no connection, and a new one would prepare its statements again.
	db.SetMaxIdleConns(math.MaxInt)
	db.SetConnMaxIdleTime(time.Minute)
	return db
}

// A connector is a driver on top of another DB. Wrapping the real driver would
// not do: database/sql picks a connection before it calls its driver.
type connector struct {
	gw       *gateway.Gateway
	backend  string
	pool     *sql.DB
	prepared *statements
}

func (c *connector) Connect(context.Context) (driver.Conn, error) {
	return &session{connector: c, bound: bindings{}}, nil
}

func (c *connector) Driver() driver.Driver { return c.pool.Driver() }
func (c *connector) Close() error          { return c.pool.Close() }
