package sqlguard_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"strings"
	"sync"
	"time"
)

// server is a database whose statements are single words:
//
//	rows        two result sets, of the numbers 1 and 2 and of the word "last"
//	args        one row with the arguments
//	session     one row with the number of the connection
//	sleep       takes 100 ms
//	hang        ends with its context
//	freeze      waits for thaw, whatever its context says
//	slow commit makes the next commit wait for thaw
//	odd         fails in a way that no rule knows
//	torn        fails after its first row
//	duplicate   violates a constraint
//	fail        fails
type server struct {
	mu       sync.Mutex
	down     bool
	restarts int // connections from before a restart are bad
	opened   int
	thaw     chan struct{}
	log      []string
}

var (
	errDown    = &net.OpError{Op: "read", Net: "tcp", Err: errors.New("connection reset")}
	errNoLogin = errors.New("no login")
	errOdd     = errors.New("an error that no rule knows")
)

type stateError string

func (e stateError) Error() string    { return "SQLSTATE " + string(e) }
func (e stateError) SQLState() string { return string(e) }

func (s *server) note(event string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log = append(s.log, event)
}

func (s *server) events() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.log, ", ")
}

func (s *server) Driver() driver.Driver { return nil }

func (s *server) Connect(context.Context) (driver.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down {
		return nil, errNoLogin
	}
	s.opened++
	return &conn{server: s, number: s.opened, born: s.restarts}, nil
}

// conn has no fast path, so every query is prepared first.
type conn struct {
	*server
	number, born int
	slowCommit   bool
}

// option is an argument that only this driver understands.
type option struct{}

func (*conn) CheckNamedValue(v *driver.NamedValue) error {
	if _, ok := v.Value.(option); ok {
		return driver.ErrRemoveArgument
	}
	return driver.ErrSkip
}

func (c *conn) Prepare(query string) (driver.Stmt, error) {
	if c.born != c.restarts {
		return nil, driver.ErrBadConn
	}
	if query == "nonsense" {
		return nil, stateError("42601")
	}
	c.note("prepare " + query)
	return stmt{conn: c, query: query}, nil
}

func (c *conn) BeginTx(_ context.Context, opts driver.TxOptions) (driver.Tx, error) {
	c.note(fmt.Sprint("begin ", opts))
	return c, nil
}

func (c *conn) Commit() error {
	if c.slowCommit {
		<-c.thaw
	}
	c.note("commit")
	return nil
}

func (c *conn) Begin() (driver.Tx, error)  { return nil, errors.ErrUnsupported }
func (c *conn) Rollback() error            { c.note("rollback"); return nil }
func (c *conn) Ping(context.Context) error { c.note("ping"); return nil }
func (c *conn) Close() error               { return nil }

type stmt struct {
	driver.Stmt
	conn  *conn
	query string
}

func (stmt) NumInput() int  { return -1 }
func (s stmt) Close() error { s.conn.note("close " + s.query); return nil }

func (s stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	_, err := s.QueryContext(ctx, args)
	return driver.RowsAffected(7), err
}

func (s stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	s.conn.note("run " + s.query)
	switch s.query {
	case "args":
		return &rows{sets: [][]driver.Value{{fmt.Sprint(args)}}}, nil
	case "session":
		return &rows{sets: [][]driver.Value{{int64(s.conn.number)}}}, nil
	case "sleep":
		time.Sleep(100 * time.Millisecond)
	case "hang":
		<-ctx.Done()
		return nil, ctx.Err()
	case "freeze":
		<-s.conn.thaw
	case "slow commit":
		s.conn.slowCommit = true
	case "odd":
		return nil, errOdd
	case "torn":
		return &rows{sets: [][]driver.Value{{int64(1), errDown}}}, nil
	case "duplicate":
		return nil, stateError("23505")
	case "fail":
		return nil, errDown
	}
	return &rows{sets: [][]driver.Value{{int64(1), int64(2)}, {"last"}}}, nil
}

type rows struct{ sets [][]driver.Value }

func (r *rows) Columns() []string      { return []string{fmt.Sprint("sets left: ", len(r.sets))} }
func (r *rows) Close() error           { return nil }
func (r *rows) HasNextResultSet() bool { return len(r.sets) > 1 }

func (r *rows) NextResultSet() error {
	if !r.HasNextResultSet() {
		return io.EOF
	}
	r.sets = r.sets[1:]
	return nil
}

func (r *rows) Next(dest []driver.Value) error {
	if len(r.sets[0]) == 0 {
		return io.EOF
	}
	dest[0], r.sets[0] = r.sets[0][0], r.sets[0][1:]
	err, _ := dest[0].(error)
	return err
}

func (*rows) ColumnTypeScanType(int) reflect.Type               { return reflect.TypeFor[int64]() }
func (*rows) ColumnTypeDatabaseTypeName(int) string             { return "NUMERIC" }
func (*rows) ColumnTypeLength(int) (int64, bool)                { return 8, true }
func (*rows) ColumnTypeNullable(int) (bool, bool)               { return true, true }
func (*rows) ColumnTypePrecisionScale(int) (int64, int64, bool) { return 10, 2, true }
