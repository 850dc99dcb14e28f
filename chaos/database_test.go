package chaos

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"
)

// condition is how the database treats a query.
type condition struct {
	takes time.Duration
	err   error
}

var (
	well    = condition{takes: 2 * time.Millisecond}
	slow    = condition{takes: slowCall + 100*time.Millisecond}
	failing = condition{takes: 2 * time.Millisecond, err: errors.New("too many connections")}
	hung    = condition{takes: time.Hour}
)

// database has a version for each row, and a pool for each instance and backend.
type database struct {
	mu        sync.Mutex
	condition condition
	versions  map[string]int
	busy      map[pool]int
	busiest   int // the most queries that one pool has held
}

type pool struct {
	instance int
	backend  string
}

func newDatabase() *database {
	return &database{condition: well, versions: map[string]int{}, busy: map[pool]int{}}
}

func (db *database) become(c condition) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.condition = c
}

// query reads its row first and then takes its time, so that a write can overtake it.
func (db *database) query(ctx context.Context, from pool, row string, write bool) (version int, err error) {
	db.mu.Lock()
	c := db.condition
	if write && c.err == nil {
		db.versions[row]++
	}
	version = db.versions[row]
	db.busy[from]++
	db.busiest = max(db.busiest, db.busy[from])
	db.mu.Unlock()

	select {
	case <-time.After(c.takes):
		err = c.err
	case <-ctx.Done():
		err = ctx.Err()
	}

	db.mu.Lock()
	defer db.mu.Unlock()
	db.busy[from]--
	return version, err
}

func (db *database) version(row string) int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.versions[row]
}

func databaseIs(c condition) func(*rig) {
	return func(r *rig) {
		r.db.become(c)
		r.awaitBreakers("open")
		r.sustain("with the breakers open", limitAtLeast(0.9), limitsHold, databaseRests)
		r.db.become(well)
	}
}

// failingWrites sends writes that would remove every product's copy. Every scenario checks that products are still served.
func failingWrites(r *rig) {
	r.db.become(failing)
	r.await("a write reaches the database, and fails", func() bool { return r.visit(0, "reprice", "all").queried })
	stop := r.every(50*time.Millisecond, func() {
		for instance := range r.fleet {
			r.visit(instance, "reprice", "all")
		}
	})
	r.awaitBreakers("open")
	r.watch("with every write failing", steady, answers("product", http.StatusOK))
	stop()
	r.db.become(well)
}

// avalanche loses Redis and then the database, and gets the database back first.
func avalanche(c condition, fail, mend func(*rig)) func(*rig) {
	return func(r *rig) {
		fail(r)
		r.awaitRedisLost()
		databaseIs(c)(r)
		r.awaitBreakers("closed")
		r.writeBehind(func() { mend(r) })
	}
}
