package journal

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/internal/wait"
)

var firstSeed = flag.Uint64("seed", 1, "the first seed of TestEveryWriteIsAccountedFor")

// The seed picks the order of the faults, their victims and lengths, and each write's luck.
func TestEveryWriteIsAccountedFor(t *testing.T) {
	t.Parallel()
	seeds := uint64(1)
	if os.Getenv("SNOWSHED_LONG") == "1" {
		seeds = 10
	}
	for seed := *firstSeed; seed < *firstSeed+seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { newWorld(t, seed).run() })
	}
}

// world is a fleet on a Redis with a replica, in front of a backend that applies whatever it is sent.
type world struct {
	t               *testing.T
	seed            uint64
	master, replica *redistest.RealServer
	fleet           [3]atomic.Pointer[mortal]
	backendDown     atomic.Bool

	mu     sync.Mutex
	ledger map[string]*fate
	// commits lists each key's writes in the order in which they took effect.
	commits map[string][]int
}

// fate is all that became of one write.
type fate struct {
	accepted, refused bool // neither, if its instance died before it answered or withdrew
	sends, commits    int
	failed, rejected  bool
}

type mortal struct {
	instance
	path *redistest.Proxy
	dead atomic.Bool
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{t: t, seed: seed, master: redistest.Durable(t), ledger: map[string]*fate{}, commits: map[string][]int{}}
	w.replica = redistest.Replica(t, w.master)
	for i := range w.fleet {
		w.fleet[i].Store(w.start())
	}
	return w
}

func (w *world) start() *mortal {
	m := &mortal{path: redistest.NewProxy(w.t, w.master.Addr())}
	db := &backend{answer: func(_ context.Context, name string) Result {
		if m.dead.Load() || w.backendDown.Load() {
			return Result{Verdict: Postponed}
		}
		defer time.Sleep(5 * time.Millisecond)
		return w.apply(name)
	}}
	m.instance = open(w.t, redistest.Client(w.t, m.path.Addr()), db, once, careful, func(_ *Config, c *redisio.Config) { c.Timeout = 300 * time.Millisecond })
	return m
}

func (w *world) apply(name string) Result {
	var key, number int
	_, _ = fmt.Sscanf(name, "%d.%d", &key, &number)
	luck := rand.New(rand.NewPCG(w.seed, uint64(key<<32|number))).IntN(100)
	w.mu.Lock()
	defer w.mu.Unlock()
	f := w.ledger[name]
	f.sends++
	f.rejected, f.failed = luck == 0, luck == 1 || luck == 2 // 2 fails after its commit
	if luck >= 2 {
		f.commits++
		w.commits[fmt.Sprint(key)] = append(w.commits[fmt.Sprint(key)], number)
	}
	switch {
	case f.rejected:
		return Result{Verdict: Rejected}
	case f.failed:
		return Result{Verdict: Failed}
	}
	return Result{Verdict: Applied}
}

func (w *world) write(ctx context.Context, key int) {
	for number := 0; wait.Sleep(ctx, 40*time.Millisecond); number++ {
		name, f, m := fmt.Sprint(key, ".", number), &fate{}, w.fleet[(key+number)%len(w.fleet)].Load()
		w.mu.Lock()
		w.ledger[name] = f
		w.mu.Unlock()
		err := m.try(fmt.Sprint(key), name)
		w.mu.Lock()
		f.accepted, f.refused = err == nil, err != nil && !m.dead.Load()
		w.mu.Unlock()
	}
}

func (w *world) run() {
	random := rand.New(rand.NewPCG(w.seed, 0))
	while := func() { time.Sleep(time.Duration(200+random.IntN(600)) * time.Millisecond) }
	victim := func() *atomic.Pointer[mortal] { return &w.fleet[random.IntN(len(w.fleet))] }
	admin := redistest.Client(w.t, w.master.Addr())
	var killed []*mortal
	kill := func() {
		place := victim()
		m := place.Load()
		m.dead.Store(true)
		m.path.Cut()
		place.Store(w.start())
		killed = append(killed, m)
	}
	faults := []func(){
		kill, kill,
		func() { w.backendDown.Store(true); while(); w.backendDown.Store(false) },
		func() { w.master.Kill(); while(); w.master.Restart() },
		func() { w.master.Freeze(); while(); w.master.Thaw() },
		func() { w.replica.Freeze(); time.Sleep(confirmTimeout); while(); w.replica.Thaw() },
		func() { path := victim().Load().path; path.Slow(time.Hour); while(); path.Cut(); path.Mend() },
		func() {
			must(w.t, admin.ConfigSet(w.t.Context(), "maxmemory", "1").Err())
			while()
			must(w.t, admin.ConfigSet(w.t.Context(), "maxmemory", "0").Err())
		},
	}

	ctx, stop := context.WithCancel(w.t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for key := range 8 {
		writers.Go(func() { w.write(ctx, key) })
	}
	for _, i := range random.Perm(len(faults)) {
		w.awaitRecovery()
		faults[i]()
	}
	w.awaitRecovery()
	stop()
	writers.Wait()
	for _, m := range killed {
		w.excuseUnsentWithdrawals(m)
	}
	w.check(len(killed))
}

// excuseUnsentWithdrawals covers the refusals that came just before a kill. Such
// an entry goes ahead, since the others cannot know that it was refused.
func (w *world) excuseUnsentWithdrawals(m *mortal) {
	must(w.t, m.Shutdown(w.t.Context()))
	m.mu.Lock()
	defer m.mu.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	unsent := map[string]int{}
	for _, a := range m.verdicts {
		unsent[a.id]++
		if unsent[a.id] == 2 { // the withdrawal, and its repeat
			w.ledger[a.id].refused = false
		}
	}
}

// awaitRecovery returns once every instance has stored an entry again, and has nothing left to withdraw.
func (w *world) awaitRecovery() {
	for i := range w.fleet {
		m := w.fleet[i].Load()
		before := m.Backlog("a").Stored
		w.await("an instance recovers", func() bool {
			m.mu.Lock()
			defer m.mu.Unlock()
			return m.lane("a").stored > before && !slices.ContainsFunc(m.verdicts, func(w attempt) bool { return !w.withdrawAt.IsZero() && time.Now().After(w.withdrawAt) })
		})
	}
}

func (w *world) await(what string, cond func() bool) {
	for deadline := time.Now().Add(time.Minute); !cond(); time.Sleep(20 * time.Millisecond) {
		if j := w.fleet[0].Load(); time.Now().After(deadline) {
			w.t.Fatalf("waited in vain: %s: %+v", what, j.Backlog("a"))
		}
	}
}

func (w *world) check(kills int) {
	j, stopped := w.fleet[0].Load(), time.Now()
	w.await("the backlog drains", func() bool {
		j.mu.Lock()
		defer j.mu.Unlock()
		return j.view.at.After(stopped) && !j.view.waiting()
	})
	reasons := map[string]string{}
	for _, record := range j.aside("a") {
		reasons[record.Target] = record.Reason
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	var accepted, refused, orphaned int
	for name, f := range w.ledger {
		reason := reasons[name]
		switch {
		case f.sends > 1:
			w.t.Errorf("%s was sent %d times", name, f.sends)
		case f.refused && (f.sends > 0 || reason != ""):
			w.t.Errorf("%s was refused, and yet sent %d times or set aside as %q", name, f.sends, reason)
		case f.refused:
			refused++
		case reason == ReasonUncertain && !f.failed:
			orphaned++
		case reason == ReasonUncertain, reason == ReasonRefused && f.rejected, reason == "" && f.commits == 1 && !f.failed:
			accepted++
		case f.accepted || reason != "":
			w.t.Errorf("%s is not accounted for: %+v, set aside as %q", name, *f, reason)
		}
	}
	for key, numbers := range w.commits {
		acknowledged := slices.DeleteFunc(numbers, func(n int) bool { return !w.ledger[fmt.Sprint(key, ".", n)].accepted })
		if !slices.IsSorted(acknowledged) {
			w.t.Errorf("key %s was applied in the order %v", key, acknowledged)
		}
	}
	if lost := j.Backlog("a").Lost; orphaned > kills*j.cfg.Workers("a") || lost > 0 || accepted == 0 || refused == 0 {
		w.t.Errorf("%d are uncertain after %d kills, and %d are said to be lost", orphaned, kills, lost)
	}
	w.t.Logf("%d accounted for, %d refused, %d uncertain after a kill", accepted, refused, orphaned)
}
