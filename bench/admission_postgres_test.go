package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/snowshed/snowshed/internal/pgtest"
)

// Sleeps stand for work, so that the results do not depend on how busy the machine is.
const functions = `
CREATE FUNCTION place_order(alone float8, item int, locked float8) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	PERFORM pg_sleep(alone);
	PERFORM pg_advisory_xact_lock(item);
	PERFORM pg_sleep(locked);
END $$;
CREATE FUNCTION transfer(source int, target int, work float8) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	PERFORM pg_advisory_xact_lock(source);
	PERFORM pg_sleep(work / 2);
	PERFORM pg_advisory_xact_lock(target);
	PERFORM pg_sleep(work / 2);
END $$`

// An order works alone for a while, and then holds one of a few locks, as an
// update of a popular row does. More orders at once wait longer, and waste nothing.
func TestAdmissionOnPostgresOrders(t *testing.T) {
	pools := startServers(t)
	perLock := measureLock(pools[0])
	t.Logf("one lock passes %.1f queries a second", perLock)
	locks := []int{4, 1, 4}
	phases := []phase{{"4 locks", 4 * perLock}, {"1 lock", perLock}, {"4 again", 4 * perLock}}
	overloadAll(t, pools, postgresRate, phases, func(phase int) string {
		return fmt.Sprintf("SELECT place_order(%f, %d, 0.015)", 0.03+0.06*rand.Float64(), rand.IntN(locks[phase]))
	})
}

// A transfer holds one account while it waits for another, so too many at once
// block each other and deadlock. The capacity is not known: goodput is the part
// of the requests that succeed.
func TestAdmissionOnPostgresTransfers(t *testing.T) {
	accounts := []int{120, 30, 120}
	phases := []phase{{"120 accounts", postgresRate}, {"30 accounts", postgresRate}, {"120 again", postgresRate}}
	overloadAll(t, startServers(t), postgresRate, phases, func(phase int) string {
		return fmt.Sprintf("SELECT transfer(%d, %d, %f)", rand.IntN(accounts[phase]), rand.IntN(accounts[phase]), 0.04+0.08*rand.Float64())
	})
}

// Queries that only sleep are limited by nothing but the pool, which the rate stays well within.
func TestAdmissionOnHealthyPostgres(t *testing.T) {
	pools := startServers(t)
	for _, c := range healthyCases {
		overloadAll(t, pools, healthyRate*2/3, c.phases, func(phase int) string {
			return fmt.Sprintf("SELECT pg_sleep(%f)", c.work(phase).Seconds())
		})
	}
}

const postgresRate = 500

// overloadAll runs all limiters at once, so that they meet the same noise.
func overloadAll(t *testing.T, pools []*pgxpool.Pool, perSecond float64, phases []phase, statement func(phase int) string) {
	runs := map[string][][]score{}
	var mu sync.Mutex
	var all sync.WaitGroup
	for i, l := range limiters {
		all.Go(func() {
			scores := overload(l.new, perSecond, phases, 1, func(phase int) bool { return execute(t.Context(), pools[i], statement(phase)) })
			mu.Lock()
			defer mu.Unlock()
			runs[l.name] = [][]score{scores}
		})
	}
	all.Wait()
	report(t, phases, runs)
}

// execute reports whether the statement succeeded in time. One that is late
// runs on, as cancelling it would close its connection.
func execute(ctx context.Context, pool *pgxpool.Pool, statement string) bool {
	inTime, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	conn, err := pool.Acquire(inTime)
	if err != nil {
		return false
	}
	ended := make(chan error, 1)
	go func() {
		defer conn.Release()
		_, err := conn.Exec(ctx, statement)
		ended <- err
	}()
	select {
	case err := <-ended:
		return err == nil
	case <-inTime.Done():
		return false
	}
}

// startServers starts one for each limiter.
func startServers(t *testing.T) (pools []*pgxpool.Pool) {
	if !*admission {
		t.Skip("needs -admission")
	}
	for range limiters {
		pools = append(pools, startServer(t))
	}
	return pools
}

// startServer returns a pool whose connections are all open.
func startServer(t *testing.T) *pgxpool.Pool {
	cfg := must(pgxpool.ParseConfig(pgtest.Start(t)))
	cfg.MinConns, cfg.MaxConns = 90, 90
	pool := must(pgxpool.NewWithConfig(t.Context(), cfg))
	t.Cleanup(pool.Close)
	must(pool.Exec(t.Context(), functions))
	var conns []*pgxpool.Conn
	for range cfg.MaxConns {
		conn := must(pool.Acquire(t.Context()))
		must(conn.Exec(t.Context(), "SELECT place_order(0, 0, 0), transfer(0, 0, 0)"))
		conns = append(conns, conn)
	}
	for _, conn := range conns {
		conn.Release()
	}
	return pool
}

// measureLock returns the queries a second of a lock that is never free.
func measureLock(pool *pgxpool.Pool) float64 {
	const clients, each = 4, 30
	var all sync.WaitGroup
	start := time.Now()
	for range clients {
		all.Go(func() {
			for range each {
				must(pool.Exec(context.Background(), "SELECT place_order(0, 0, 0.015)"))
			}
		})
	}
	all.Wait()
	return clients * each / time.Since(start).Seconds()
}
