package sqlguard_test

import (
	"context"
	"database/sql"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

func TestRowsHoldTheirSlotUntilClosed(t *testing.T) {
	withBackend(t, oneSlot, func(t *testing.T, r rig) {
		rows, err := r.db.QueryContext(t.Context(), "rows")
		must(t, err)
		equal(t, "a row", rows.Next(), true)
		is(t, r.exec("rows"), gateway.ErrBusy)
		must(t, rows.Close())
		must(t, rows.Err())
		r.expect(0, 0)
		equal(t, "connections in use", r.pool.Stats().InUse, 0)
	})
}

func TestHowCallsAreJudged(t *testing.T) {
	for query, want := range map[string]struct {
		err      error
		failures int
	}{
		"rows":      {nil, 0},
		"duplicate": {stateError("23505"), 0},
		"odd":       {errOdd, 0},
		"fail":      {errDown, 1},
		"torn":      {errDown, 1},
		"hang":      {context.DeadlineExceeded, 1},
	} {
		t.Run(query, func(t *testing.T) {
			withBackend(t, oneSlot, func(t *testing.T, r rig) {
				rows, err := r.db.QueryContext(t.Context(), query)
				if err == nil {
					for rows.Next() {
					}
					err = rows.Err()
					must(t, rows.Close())
				}
				is(t, err, want.err)
				r.expect(0, want.failures)
			})
		})
	}
}

func TestFailingToConnectOpensTheBreaker(t *testing.T) {
	withBackend(t, `{breaker: {min_requests: 3}}`, func(t *testing.T, r rig) {
		r.server.down = true
		for range 3 {
			equal(t, "the error", r.exec("rows"), errNoLogin)
		}
		is(t, r.exec("rows"), gateway.ErrBusy)
	})
}

func TestConnectionsFromBeforeARestartAreNoFailure(t *testing.T) {
	withBackend(t, `{concurrency: 8}`, func(t *testing.T, r rig) {
		r.pool.SetMaxIdleConns(8)
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() { is(t, r.exec("sleep"), nil) })
		}
		callers.Wait()
		r.server.restarts++
		must(t, r.exec("rows"))
		r.expect(0, 0)
	})
}

func TestATransactionHoldsOneSlot(t *testing.T) {
	withBackend(t, oneSlot, func(t *testing.T, r rig) {
		tx, err := r.db.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelSerializable, ReadOnly: true})
		must(t, err)
		var n int
		must(t, tx.QueryRow("rows").Scan(&n))
		_, err = tx.Exec("duplicate")
		is(t, err, stateError("23505"))
		_, err = tx.Exec("odd") // every statement fails in an aborted transaction
		is(t, err, errOdd)
		is(t, r.exec("rows"), gateway.ErrBusy)
		must(t, tx.Rollback())
		r.expect(0, 0)
		equal(t, "calls", r.gw.Status().Backends[0].Calls, 1)
		equal(t, "options", strings.HasPrefix(r.server.events(), "begin {6 true}"), true)

		tx, err = r.db.Begin()
		must(t, err)
		_, _ = tx.Exec("duplicate")
		_, _ = tx.Exec("fail")
		must(t, tx.Rollback())
		r.expect(0, 1)
	})
}

func TestATransactionEndsAtTheTimeout(t *testing.T) {
	for _, query := range []string{"hang", "rows"} {
		withBackend(t, oneSlot, func(t *testing.T, r rig) {
			tx, err := r.db.Begin()
			must(t, err)
			stmt, err := tx.Prepare("write")
			must(t, err)
			_, _ = tx.Exec(query)
			time.Sleep(time.Second)
			r.expect(0, 1)
			_, err = stmt.Exec()
			is(t, err, context.DeadlineExceeded)
			is(t, tx.Commit(), context.DeadlineExceeded)
			if events := r.server.events(); !strings.Contains(events, "rollback") || strings.Contains(events, "commit") || strings.Contains(events, "run write") {
				t.Error(events)
			}
			must(t, r.exec("rows"))
		})
	}
}

func TestForgottenRowsFreeTheirSlot(t *testing.T) {
	withBackend(t, oneSlot, func(t *testing.T, r rig) {
		rows, err := r.db.Query("rows")
		must(t, err)
		time.Sleep(time.Second)
		r.expect(0, 1)
		equal(t, "a row", rows.Next(), false)
		is(t, rows.Err(), context.DeadlineExceeded)
	})
}

func TestCallersWaitInTheQueueAndHoldNoConnection(t *testing.T) {
	for _, poolSize := range []int{0, 2} {
		for _, prepared := range []bool{false, true} {
			withBackend(t, `{concurrency: 2, timeout: 1s, queue: {size: 20, wait: 5s}}`, func(t *testing.T, r rig) {
				r.pool.SetMaxOpenConns(poolSize)
				sleep := func() error { return r.exec("sleep") }
				if prepared {
					stmt, err := r.db.Prepare("sleep")
					must(t, err)
					sleep = func() error { _, err := stmt.Exec(); return err }
				}
				began := time.Now()
				var callers sync.WaitGroup
				for range 22 {
					callers.Go(func() { is(t, sleep(), nil) })
					synctest.Wait()
				}
				is(t, sleep(), gateway.ErrBusy)
				equal(t, "connections open", r.pool.Stats().OpenConnections, 2)
				callers.Wait()
				equal(t, "time taken", time.Since(began), 1100*time.Millisecond)
			})
		}
	}
}

func TestWaitingForThePoolEndsAtTheTimeout(t *testing.T) {
	withBackend(t, oneSlot, func(t *testing.T, r rig) {
		r.pool.SetMaxOpenConns(1)
		taken, err := r.pool.Conn(t.Context())
		must(t, err)
		is(t, r.exec("rows"), context.DeadlineExceeded)
		r.expect(0, 1)
		must(t, taken.Close())
	})
}

func (r rig) serve(path string, handle func(context.Context) error) string {
	w := httptest.NewRecorder()
	r.gw.Middleware(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if err := handle(req.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})).ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Body.String()
}

func TestAQueryInsideItsOwnRowsNeedsNoSecondSlot(t *testing.T) {
	withBackend(t, oneSlot, func(t *testing.T, r rig) {
		nested := func(ctx context.Context) error {
			rows, err := r.db.QueryContext(ctx, "rows")
			must(t, err)
			defer func() { _ = rows.Close() }()
			for rows.Next() {
				_, err := r.db.ExecContext(ctx, "rows")
				is(t, err, nil)
			}
			return rows.Err()
		}
		equal(t, "on the backend's route", r.serve("/held", nested), "")
		equal(t, "on another route", r.serve("/free", nested), "")
		must(t, r.gw.Guard("db", 0)(t.Context(), true, nested))
		r.expect(0, 0)
	})
}

func TestARequestsParallelQueriesStayBounded(t *testing.T) {
	withBackend(t, `{concurrency: 1, queue: {wait: 5s}}`, func(t *testing.T, r rig) {
		r.serve("/free", func(ctx context.Context) error {
			var queries sync.WaitGroup
			for range 10 {
				queries.Go(func() { _, err := r.db.ExecContext(ctx, "sleep"); is(t, err, nil) })
				synctest.Wait()
			}
			r.expect(3, 0)
			queries.Wait()
			return nil
		})
		r.expect(0, 0)
	})
}

func TestAQueryHasItsRequestsPriority(t *testing.T) {
	withBackend(t, `{concurrency: 1, queue: {wait: 5s}}`, func(t *testing.T, r rig) {
		var requests sync.WaitGroup
		finished := make(chan string, 3)
		for _, path := range []string{"/free", "/free", "/urgent"} {
			requests.Go(func() {
				r.serve(path, func(ctx context.Context) error { _, err := r.db.ExecContext(ctx, "sleep"); return err })
				finished <- path
			})
			synctest.Wait()
		}
		requests.Wait()
		equal(t, "order", <-finished+<-finished+<-finished, "/free/urgent/free")
	})
}

func TestARefusedQueryGoesDownTheLadder(t *testing.T) {
	withBackend(t, oneSlot, func(t *testing.T, r rig) {
		tx, err := r.db.Begin()
		must(t, err)
		equal(t, "answer", r.serve("/free", r.db.PingContext), "later")
		must(t, tx.Commit())
	})
}
