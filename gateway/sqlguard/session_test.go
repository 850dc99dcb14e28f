package sqlguard_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redistest"
)

func TestAConnInUseIsNeverRefused(t *testing.T) {
	for name, block := range map[string]func(rig){
		`{concurrency: 1}`:             func(r rig) { _, _, _ = r.gw.Acquire(r.t.Context(), "db") },
		`{rate: 1/h}`:                  func(rig) {},
		`{breaker: {min_requests: 1}}`: func(r rig) { _ = r.exec("fail") },
	} {
		withBackend(t, name, func(t *testing.T, r rig) {
			conn, err := r.db.Conn(t.Context())
			must(t, err)
			_, err = conn.ExecContext(t.Context(), "lock")
			must(t, err)
			block(r)
			is(t, r.exec("rows"), gateway.ErrBusy)
			_, err = conn.ExecContext(t.Context(), "unlock")
			must(t, err)
			must(t, conn.Close())
			is(t, r.exec("rows"), gateway.ErrBusy)
		})
	}
}

// This runs in real time: database/sql waits on a mutex here, which stops simulated time.
func TestADriverThatIgnoresTheTimeoutIsLeftBehind(t *testing.T) {
	inTransaction := func(end func(*sql.Tx) error) func(*sql.DB) error {
		return func(db *sql.DB) error {
			tx, err := db.Begin()
			if err != nil {
				return err
			}
			_, err = tx.Exec("freeze")
			_ = end(tx)
			return err
		}
	}
	for name, use := range map[string]func(*sql.DB) error{
		"exec":     func(db *sql.DB) error { _, err := db.Exec("freeze"); return err },
		"query":    func(db *sql.DB) error { return db.QueryRow("freeze").Scan(new(int)) },
		"commit":   inTransaction((*sql.Tx).Commit),
		"rollback": inTransaction((*sql.Tx).Rollback),
		"statement": func(db *sql.DB) error {
			stmt, err := db.Prepare("freeze")
			if err == nil {
				_, err = stmt.Exec()
				err = errors.Join(err, stmt.Close())
			}
			return err
		},
		"conn": func(db *sql.DB) error {
			conn, err := db.Conn(context.Background())
			if err == nil {
				_, err = conn.ExecContext(context.Background(), "freeze")
				_ = conn.Close()
			}
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, `{timeout: 500ms}`)
			is(t, use(r.db), context.DeadlineExceeded)
			equal(t, "failures", r.gw.Status().Backends[0].Failures, 1)
			must(t, r.exec("rows"))

			close(r.server.thaw)
			redistest.Eventually(t, "the connection is given up", func() bool { return r.pool.Stats().InUse == 0 })
			equal(t, "committed", strings.Contains(r.server.events(), "commit"), false)
		})
	}
}

func TestACommitIsAwaitedPastTheTimeoutButNotForGood(t *testing.T) {
	for answerAfter, want := range map[time.Duration]error{1500 * time.Millisecond: nil, time.Hour: context.DeadlineExceeded} {
		withBackend(t, oneSlot, func(t *testing.T, r rig) {
			tx, err := r.db.Begin()
			must(t, err)
			_, err = tx.Exec("slow commit")
			must(t, err)
			time.AfterFunc(answerAfter, func() { close(r.server.thaw) })
			is(t, tx.Commit(), want)
			time.Sleep(answerAfter)
			r.expect(0, 1)
			equal(t, "connections in use", r.pool.Stats().InUse, 0)
		})
	}
}
