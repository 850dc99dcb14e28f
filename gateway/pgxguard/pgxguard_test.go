package pgxguard_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/tracelog"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/pgxguard"
)

func (r rig) pool(own pgx.QueryTracer) *pgxpool.Pool {
	cfg, err := pgxpool.ParseConfig(r.url)
	r.must(err)
	cfg.ConnConfig.Tracer = own
	pgxguard.Configure(r.gw, "db", cfg)
	pool, err := pgxpool.NewWithConfig(r.Context(), cfg)
	r.must(err)
	r.Cleanup(pool.Close)
	return pool
}

// lossy is a connection to a server that hears nothing while it is hung.
type lossy struct {
	net.Conn
	hung *atomic.Bool
}

func (l lossy) Write(p []byte) (int, error) {
	if l.hung.Load() {
		return len(p), nil
	}
	return l.Conn.Write(p)
}

var pgxScenarios = []scenario{
	{"rows hold their slot", oneSlot, func(r rig) {
		pool, ctx := r.pool(nil), r.Context()
		rows, err := pool.Query(ctx, "SELECT generate_series(1, 3)")
		r.must(err)
		r.is(second(pool.Exec(ctx, "SELECT 1")), gateway.ErrBusy)
		r.is(pool.QueryRow(ctx, "SELECT 1").Scan(new(int)), gateway.ErrBusy)
		r.is(second(pool.Begin(ctx)), gateway.ErrBusy)
		r.equal(pool.Stat().TotalConns(), "1")
		numbers, err := pgx.CollectRows(rows, pgx.RowTo[int])
		r.must(err)
		r.equal(numbers, "[1 2 3]")
		r.expect(0, 0)
	}},
	{"the caller's mistakes are no failures", oneSlot, func(r rig) {
		pool, ctx := r.pool(nil), r.Context()
		r.must(second(pool.Exec(ctx, "CREATE TABLE mistakes (id int PRIMARY KEY)")))
		r.is(pool.QueryRow(ctx, "SELECT id FROM mistakes").Scan(new(int)), pgx.ErrNoRows)
		r.hasState(second(pool.Exec(ctx, "INSERT INTO mistakes VALUES (1), (1)")), "23505")
		r.hasState(second(pool.CopyFrom(ctx, pgx.Identifier{"mistakes"}, []string{"id"}, pgx.CopyFromRows([][]any{{1}, {1}}))), "23505")
		r.hasState(second(pool.Exec(ctx, "DO $$ BEGIN RAISE 'sold out'; END $$")), "P0001")
		r.hasState(second(pool.Exec(ctx, "DO $$ BEGIN RAISE lock_not_available; END $$")), "55P03")
		r.equal(second(pool.Exec(ctx, "INSERT INTO mistakes VALUES ($1)", 1<<40)) != nil, "true")
		broken := pgx.CopyFromFunc(func() ([]any, error) { return nil, io.ErrUnexpectedEOF })
		r.hasState(second(pool.CopyFrom(ctx, pgx.Identifier{"mistakes"}, []string{"id"}, broken)), "57014")
		r.equal(pool.QueryRow(ctx, "SELECT 'text'").Scan(new(int)) != nil, "true")
		r.expect(0, 0)
	}},
	{"the server's errors are failures", oneSlot, func(r rig) {
		pool, ctx := r.pool(nil), r.Context()
		const diskFull = "DO $$ BEGIN RAISE disk_full; END $$"
		r.hasState(second(pool.Exec(ctx, diskFull)), "53100")
		batch := &pgx.Batch{}
		batch.Queue("SELECT 1")
		batch.Queue(diskFull)
		r.hasState(pool.SendBatch(ctx, batch).Close(), "53100")
		r.hasState(second(pool.Exec(ctx, "SELECT pg_terminate_backend(pg_backend_pid())")), "57P01")
		r.expect(0, 3)
		r.must(pool.Ping(ctx))
	}},
	{"a server that is down opens the breaker", `{breaker: {min_requests: 3}}`, func(r rig) {
		r.url = r.closedPort()
		pool := r.pool(nil)
		for i := range 4 {
			err := pool.Ping(r.Context())
			r.equal(err != nil && errors.Is(err, gateway.ErrBusy) == (i == 3), "true")
		}
	}},
	{"a transaction holds one slot, and outlives the context of its Begin", oneSlot, func(r rig) {
		pool, ctx := r.pool(nil), r.Context()
		beginning, cancel := context.WithCancel(ctx)
		tx, err := pool.Begin(beginning)
		r.must(err)
		cancel()
		r.must(second(tx.Exec(ctx, "SELECT 1")))
		r.hasState(second(tx.Exec(ctx, "SELECT 1/0")), "22012")
		r.hasState(second(tx.Exec(ctx, "SELECT 1")), "25P02")
		r.is(pool.Ping(ctx), gateway.ErrBusy)
		r.is(tx.Commit(ctx), pgx.ErrTxCommitRollback)
		r.expect(0, 0)
		r.equal(r.gw.Status().Backends[0].Calls, "1")
	}},
	{"a query ends at the timeout", short, func(r rig) {
		r.is(second(r.pool(nil).Exec(r.Context(), "SELECT pg_sleep(60)")), context.DeadlineExceeded)
		r.expect(0, 1)
	}},
	{"a transaction cannot commit after the timeout, but a hijacked connection works on", `{concurrency: 2, timeout: 2s}`, func(r rig) {
		pool, ctx := r.pool(nil), r.Context()
		tx, err := pool.Begin(ctx)
		r.must(err)
		held, err := pool.Acquire(ctx)
		r.must(err)
		conn := held.Hijack()
		r.expect(0, 2)
		r.is(tx.Commit(ctx), context.DeadlineExceeded)
		r.must(pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return second(tx.Exec(ctx, "SELECT 1")) }))
		r.must(conn.Close(ctx))
	}},
	{"a session keeps its lock past the timeout, and can free it", short, func(r rig) {
		pool, ctx := r.pool(nil), r.Context()
		conn, err := pool.Acquire(ctx)
		r.must(err)
		defer conn.Release()
		r.must(second(conn.Exec(ctx, "SELECT pg_advisory_lock(2)")))
		r.expect(0, 0) // the slot is free again
		time.Sleep(300 * time.Millisecond)
		_, _, err = r.gw.Acquire(ctx, "db")
		r.must(err)
		var freed bool
		r.must(conn.QueryRow(ctx, "SELECT pg_advisory_unlock(2)").Scan(&freed))
		r.equal(freed, "true")
	}},
	{"a ping ends at the timeout", short, func(r rig) {
		var hung atomic.Bool
		cfg, err := pgxpool.ParseConfig(r.url)
		r.must(err)
		dial := cfg.ConnConfig.DialFunc
		cfg.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			return lossy{conn, &hung}, err
		}
		cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
		pgxguard.Configure(r.gw, "db", cfg)
		pool, err := pgxpool.NewWithConfig(r.Context(), cfg)
		r.must(err)
		defer pool.Close()
		r.must(pool.Ping(r.Context()))
		hung.Store(true)
		err = pool.Ping(r.Context())
		hung.Store(false)
		timeout, ok := errors.AsType[net.Error](err)
		r.equal(ok && timeout.Timeout(), "true")
		r.expect(0, 1)
	}},
	{"callers wait in the queue, not in the pool", `{concurrency: 2, timeout: 30s, queue: {wait: 30s}}`, func(r rig) {
		pool := r.pool(nil)
		r.crowd(func(int) { r.is(second(pool.Exec(r.Context(), "SELECT pg_sleep(0.002)")), nil) },
			func() { r.equal(pool.Stat().TotalConns(), "0") })
	}},
	{"a request's nested query passes, and a refused one goes down the ladder", oneSlot, func(r rig) {
		pool := r.pool(nil)
		serve := func() string {
			w := httptest.NewRecorder()
			r.gw.Middleware(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				rows, _ := pool.Query(req.Context(), "SELECT generate_series(1, 3)")
				if _, err := pgx.ForEachRow(rows, []any{new(int)}, func() error { return pool.Ping(req.Context()) }); err != nil {
					w.WriteHeader(http.StatusInternalServerError)
				}
			})).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/free", nil))
			return w.Body.String()
		}
		r.equal(serve(), "")
		held, err := pool.Acquire(r.Context())
		r.must(err)
		defer held.Release()
		r.equal(serve(), "later")
	}},
	{"the application's tracer is kept", oneSlot, func(r rig) {
		var queries []any
		pool := r.pool(&tracelog.TraceLog{LogLevel: tracelog.LogLevelInfo, Logger: tracelog.LoggerFunc(
			func(_ context.Context, _ tracelog.LogLevel, event string, data map[string]any) {
				if event == "Query" {
					queries = append(queries, data["sql"])
				}
			})})
		tx, err := pool.Begin(r.Context())
		r.must(err)
		r.is(pool.Ping(r.Context()), gateway.ErrBusy)
		r.must(tx.Commit(r.Context()))
		r.equal(queries, "[begin commit]")
		r.expect(0, 0)
	}},
}
