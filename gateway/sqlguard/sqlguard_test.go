package sqlguard_test

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"
)

// Each of these uses of a DB must see the same through the guard as without it.
var uses = map[string]func(*testing.T, *sql.DB) []any{
	"result sets and column types": func(t *testing.T, db *sql.DB) (seen []any) {
		rows, err := db.Query("rows")
		must(t, err)
		for more := true; more; more = rows.NextResultSet() {
			types, err := rows.ColumnTypes()
			must(t, err)
			seen = append(seen, *types[0])
			for rows.Next() {
				var value any
				must(t, rows.Scan(&value))
				seen = append(seen, fmt.Sprintf("%#v", value))
			}
		}
		return append(seen, rows.Err(), db.Stats().InUse)
	},
	"arguments": func(_ *testing.T, db *sql.DB) []any {
		var got string
		err := db.QueryRow("args", 1, option{}, sql.Named("name", []byte("x")), sql.NullString{}).Scan(&got)
		_, unknown := db.Exec("args", struct{}{})
		return []any{got, err, unknown}
	},
	"results": func(t *testing.T, db *sql.DB) []any {
		result, err := db.Exec("rows")
		must(t, err)
		affected, _ := result.RowsAffected()
		_, err = result.LastInsertId()
		return []any{affected, err, db.Ping()}
	},
	"a statement that cannot be prepared": func(_ *testing.T, db *sql.DB) []any {
		_, first := db.Prepare("nonsense")
		_, second := db.Prepare("nonsense")
		return []any{first, second}
	},
	"a Conn stays on its connection": func(t *testing.T, db *sql.DB) (seen []any) {
		shared, err := db.Prepare("session")
		must(t, err)
		conn, err := db.Conn(t.Context())
		must(t, err)
		own, err := conn.PrepareContext(t.Context(), "session")
		must(t, err)
		for range 2 {
			var a, b, c, d int
			must(t, own.QueryRow().Scan(&a))
			must(t, shared.QueryRow().Scan(&b))
			must(t, conn.QueryRowContext(t.Context(), "session").Scan(&c))
			tx, err := conn.BeginTx(t.Context(), nil)
			must(t, err)
			must(t, tx.Stmt(shared).QueryRow().Scan(&d))
			must(t, tx.Commit())
			seen = append(seen, a, b, c, d)
		}
		return append(seen, own.Close(), conn.Close(), shared.Close())
	},
}

func TestTheDriverWorksAsWithoutTheGuard(t *testing.T) {
	for name, use := range uses {
		t.Run(name, func(t *testing.T) {
			withBackend(t, oneSlot, func(t *testing.T, r rig) {
				bare := sql.OpenDB(&server{})
				defer func() { _ = bare.Close() }()
				equal(t, "seen", fmt.Sprint(use(t, r.db)), fmt.Sprint(use(t, bare)))
				equal(t, "connections in use", r.pool.Stats().InUse, 0)
			})
		})
	}
}

func TestAPreparedStatementIsReusedAndThenClosed(t *testing.T) {
	withBackend(t, oneSlot, func(t *testing.T, r rig) {
		stmt, err := r.db.Prepare("rows")
		must(t, err)
		for range 10 {
			_, err := stmt.Exec()
			must(t, err)
			tx, err := r.db.Begin()
			must(t, err)
			_, err = tx.Stmt(stmt).Exec()
			must(t, err)
			must(t, tx.Commit())
		}
		must(t, stmt.Close())
		// Once to check it, and once for the pool.
		for event, want := range map[string]int{"prepare": 2, "close": 2, "run": 20} {
			equal(t, event, strings.Count(r.server.events(), event), want)
		}
	})
}

func TestClosingClosesThePool(t *testing.T) {
	withBackend(t, oneSlot, func(t *testing.T, r rig) {
		must(t, r.db.Ping())
		equal(t, "events", r.server.events(), "ping")
		must(t, r.db.Close())
		equal(t, "the pool is closed", r.pool.Ping() != nil, true)
	})
}
