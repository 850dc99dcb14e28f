package pgxguard_test

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/sqlguard"
)

func (r rig) open() (guarded, pool *sql.DB) {
	pool, err := sql.Open("pgx", r.url)
	r.must(err)
	guarded = sqlguard.Wrap(r.gw, "db", pool)
	r.Cleanup(func() { r.must(guarded.Close()) })
	return guarded, pool
}

var sqlScenarios = []scenario{
	{"sqlguard: the driver's own types pass", oneSlot, func(r rig) {
		db, _ := r.open()
		rows, err := db.Query(`SELECT cardinality(@ids::int[]), 1.5::numeric(4,2), ''::bytea, NULL::text, '2001-02-03Z'::timestamptz`, pgx.NamedArgs{"ids": []int{4, 5}})
		r.must(err)
		types, err := rows.ColumnTypes()
		r.must(err)
		precision, scale, _ := types[1].DecimalSize()
		r.equal([]any{types[1].DatabaseTypeName(), precision, scale}, "[NUMERIC 4 2]")
		r.is(db.Ping(), gateway.ErrBusy)
		var (
			count  int
			amount float64
			empty  []byte
			null   sql.NullString
			day    time.Time
		)
		for rows.Next() {
			r.must(rows.Scan(&count, &amount, &empty, &null, &day))
		}
		r.must(rows.Err())
		r.equal([]any{count, amount, empty != nil, null.Valid, day.UTC().Day()}, "[2 1.5 true false 3]")
		r.expect(0, 0)
	}},
	{"sqlguard: a transaction commits or leaves nothing", oneSlot, func(r rig) {
		db, _ := r.open()
		r.must(second(db.Exec("CREATE TABLE orders (id int PRIMARY KEY)")))
		insert, err := db.Prepare("INSERT INTO orders VALUES ($1)")
		r.must(err)
		r.must(second(insert.Exec(1)))

		tx, err := db.Begin()
		r.must(err)
		r.must(second(tx.Stmt(insert).Exec(2)))
		r.hasState(second(tx.Stmt(insert).Exec(1)), "23505")
		r.is(tx.Commit(), pgx.ErrTxCommitRollback)

		tx, err = db.Begin()
		r.must(err)
		r.must(second(tx.Stmt(insert).Exec(4)))
		r.must(tx.Commit())

		var sum int
		r.must(db.QueryRow("SELECT sum(id) FROM orders").Scan(&sum))
		r.equal(sum, "5")
		r.is(db.QueryRow("SELECT id FROM orders WHERE id = 2").Scan(&sum), sql.ErrNoRows)
		r.expect(0, 0)
	}},
	{"sqlguard: the timeout rolls a transaction back and frees its locks", short, func(r rig) {
		db, pool := r.open()
		tx, err := db.Begin()
		r.must(err)
		r.must(second(tx.Exec("SELECT pg_advisory_xact_lock(1)")))
		r.must(second(pool.Exec("SELECT pg_advisory_xact_lock(1)")))
		r.expect(0, 1)
		r.is(tx.Commit(), context.DeadlineExceeded)
		r.must(db.Ping())
	}},
	{"sqlguard: a server that is down opens the breaker", `{breaker: {min_requests: 3}}`, func(r rig) {
		r.url = r.closedPort()
		db, _ := r.open()
		for i := range 4 {
			err := db.Ping()
			r.equal(err != nil && errors.Is(err, gateway.ErrBusy) == (i == 3), "true")
		}
	}},
	{"sqlguard: callers wait in the queue, not in the pool", `{concurrency: 2, timeout: 30s, queue: {wait: 30s}}`, func(r rig) {
		db, pool := r.open()
		pool.SetMaxIdleConns(30)
		stmt, err := db.Prepare("SELECT $1::int FROM pg_sleep(0.002)")
		r.must(err)
		r.crowd(func(i int) {
			for range 3 {
				got := -1
				r.is(stmt.QueryRow(i).Scan(&got), nil)
				r.equal(got-i, "0")
			}
		}, func() { r.equal(pool.Stats().InUse, "0") })
	}},
}
