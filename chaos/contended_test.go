package chaos

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"
)

// contended is a database that shares its cores among all the queries that it
// is sent, and does less work the more it is given. A query runs to its end
// even if nobody waits for it any more.
type contended struct {
	mu      sync.Mutex
	cores   float64
	down    bool
	coldFor float64 // queries until its caches are mostly full again
	running int
	peak    int
	queries sync.WaitGroup
}

func (db *contended) change(edit func()) {
	db.mu.Lock()
	defer db.mu.Unlock()
	edit()
}

// query takes work on an idle, warm database, and up to ten times that on a cold one.
func (db *contended) query(ctx context.Context, work time.Duration) error {
	var down bool
	db.change(func() {
		if down = db.down; !down {
			db.running++
			db.peak = max(db.peak, db.running)
			work = time.Duration(float64(work) * (1 + 9*math.Min(db.coldFor/coldQueries, 1)))
		}
	})
	if down {
		return errors.New("connection refused")
	}
	done := make(chan struct{})
	db.queries.Go(func() {
		defer close(done)
		const step = 10 * time.Millisecond
		for work > 0 {
			speed := db.speed()
			spent := min(step, time.Duration(float64(work)/speed)+1)
			time.Sleep(spent)
			work -= time.Duration(math.Ceil(float64(spent) * speed))
		}
		db.change(func() { db.running--; db.coldFor = max(db.coldFor-1, 0) })
	})
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

const coldQueries = 200

func (db *contended) speed() (speed float64) {
	db.change(func() {
		load := max(float64(db.running)/db.cores, 1)
		speed = 1 / load / (0.9 + 0.1*load)
	})
	return speed
}
