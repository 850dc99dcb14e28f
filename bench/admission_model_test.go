package bench

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestAdmissionOnAModel(t *testing.T) {
	if !*admission {
		t.Skip("needs -admission")
	}
	const cost = 80 * time.Millisecond
	phases := []phase{{"24 cores", 300}, {"6 cores", 75}, {"24 again", 300}}
	runs := map[string][][]score{}
	for _, l := range limiters {
		for seed := range uint64(10) {
			synctest.Test(t, func(*testing.T) {
				time.Sleep(time.Duration(seed) * 500 * time.Millisecond) // dips follow the wall clock
				db := newSharedCores()
				defer db.timer.Stop()
				for i, p := range phases {
					time.AfterFunc(time.Duration(i)*phaseLength, func() { db.update(func() { db.cores = p.capacity * cost.Seconds() }) })
				}
				runs[l.name] = append(runs[l.name], overload(l.new, 600, phases, seed, func(int) bool {
					select {
					case <-db.start(cost/2 + rand.N(cost)):
						return true
					case <-time.After(queryTimeout):
						return false
					}
				}))
			})
		}
	}
	report(t, phases, runs)
}

func TestAdmissionOnAHealthyModel(t *testing.T) {
	if !*admission {
		t.Skip("needs -admission")
	}
	for _, c := range healthyCases {
		runs := map[string][][]score{}
		for _, l := range limiters {
			for seed := range uint64(10) {
				synctest.Test(t, func(*testing.T) {
					runs[l.name] = append(runs[l.name], overload(l.new, healthyRate, c.phases, seed, func(phase int) bool {
						time.Sleep(c.work(phase))
						return true
					}))
				})
			}
		}
		report(t, c.phases, runs)
	}
}

// sharedCores is a database whose queries share its cores, and get in each
// other's way once there are more of them than cores. It cancels no query.
type sharedCores struct {
	mu      sync.Mutex
	cores   float64
	work    float64 // seconds that each running query has had, since the start
	updated time.Time
	running []modelQuery // the first to end comes first
	timer   *time.Timer
}

type modelQuery struct {
	endsAt float64 // in work
	done   chan struct{}
}

func newSharedCores() *sharedCores {
	db := &sharedCores{cores: 1, updated: time.Now()}
	db.timer = time.AfterFunc(time.Hour, func() { db.update(func() {}) })
	return db
}

func (db *sharedCores) start(cost time.Duration) <-chan struct{} {
	done := make(chan struct{})
	db.update(func() {
		endsAt := db.work + cost.Seconds()
		i, _ := slices.BinarySearchFunc(db.running, endsAt, func(q modelQuery, at float64) int { return cmp.Compare(q.endsAt, at) })
		db.running = slices.Insert(db.running, i, modelQuery{endsAt, done})
	})
	return done
}

// slowdown is how many times longer a query takes now than on an idle database.
func (db *sharedCores) slowdown() float64 {
	load := max(float64(len(db.running))/db.cores, 1)
	return load * (0.9 + load/10)
}

func (db *sharedCores) update(change func()) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.work += time.Since(db.updated).Seconds() / db.slowdown()
	db.updated = time.Now()
	for ; len(db.running) > 0 && db.running[0].endsAt <= db.work; db.running = db.running[1:] {
		close(db.running[0].done)
	}
	if change(); len(db.running) > 0 {
		db.timer.Reset(time.Duration((db.running[0].endsAt-db.work)*db.slowdown()*1e9) + time.Microsecond)
	}
}
