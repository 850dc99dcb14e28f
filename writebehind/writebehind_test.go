package writebehind_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/redislink"
	"github.com/snowshed/snowshed/writebehind"
)

func TestMain(m *testing.M) { redistest.Main(m) }

type (
	config = writebehind.Config[int]
	batch  = []writebehind.Write[int]
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sum(a, b int) int { return a + b }

// counters is a database that stores each write's ID with its effect.
type counters struct {
	mu         sync.Mutex
	totals     map[string]int
	seen       map[string]int
	statements int
	// fail is asked before the commit, and lose after it.
	fail, lose func(batch) error
}

func newCounters() *counters { return &counters{totals: map[string]int{}, seen: map[string]int{}} }

func (c *counters) apply(_ context.Context, writes batch) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fail != nil {
		if err := c.fail(writes); err != nil {
			return err
		}
	}
	for _, w := range writes {
		if value, seen := c.seen[w.ID]; seen && value != w.Value {
			c.totals["an ID came again with another value"]++
		} else if !seen {
			c.seen[w.ID] = w.Value
			c.totals[w.Key] += w.Value
			c.statements++
		}
	}
	if c.lose != nil {
		return c.lose(writes)
	}
	return nil
}

func (c *counters) await(t *testing.T, want map[string]int) {
	t.Helper()
	redistest.Eventually(t, fmt.Sprint("the totals are ", want), func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return maps.Equal(c.totals, want)
	})
}

func start(t *testing.T, server redistest.Server, cfg config) *writebehind.Writer[int] {
	t.Helper()
	link, err := redislink.New(redistest.Client(t, server.Addr()), redislink.Config{Timeout: 2 * time.Second})
	must(t, err)
	t.Cleanup(link.Close)
	cfg.Link, cfg.Name, cfg.Volatile = link, "views {1}", true
	if cfg.Every == 0 {
		cfg.Every = 10 * time.Millisecond
	}
	w, err := writebehind.New(cfg)
	must(t, err)
	t.Cleanup(func() { must(t, w.Shutdown(context.Background())) })
	return w
}

func submit(t *testing.T, w *writebehind.Writer[int], key string, value int) writebehind.Receipt {
	t.Helper()
	receipt, err := w.Submit(t.Context(), key, value)
	if err != nil {
		t.Error(err)
	}
	return receipt
}

func awaitState(t *testing.T, w *writebehind.Writer[int], receipt writebehind.Receipt, want writebehind.State) {
	t.Helper()
	redistest.Eventually(t, "the value is "+string(want), func() bool {
		state, _ := w.State(t.Context(), receipt)
		return state == want
	})
}

func TestIncrementsReachTheDatabaseMerged(t *testing.T) {
	t.Parallel()
	db, want := newCounters(), map[string]int{}
	w := start(t, redistest.Real(t), config{Apply: db.apply, Merge: sum, Every: time.Second})
	began := time.Now()
	var senders sync.WaitGroup
	for i := range 50 {
		want[fmt.Sprint(i%10)] = 1000
		senders.Go(func() {
			for range 200 {
				submit(t, w, fmt.Sprint(i%10), 1)
			}
		})
	}
	senders.Wait()
	db.await(t, want)
	must(t, w.Shutdown(t.Context()))
	t.Logf("%d statements", db.statements)
	// Each key has one for each full batch, and two more for each interval at most.
	if most := 20 + 20*int(1+time.Since(began)/time.Second); db.statements > most {
		t.Errorf("10,000 increments took %d statements, want %d at most", db.statements, most)
	}
}

func TestAMergedWriteComesAgainAsItWas(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		db := newCounters()
		var commits atomic.Int32
		db.lose = func(batch) error {
			if commits.Add(1)%3 != 0 {
				return errors.New("the connection broke after the commit")
			}
			return nil
		}
		cfg := config{Apply: db.apply, Merge: sum}
		fleet := []*writebehind.Writer[int]{start(t, server, cfg), start(t, server, cfg)}
		var last writebehind.Receipt
		for i := range 60 {
			last = submit(t, fleet[i%2], fmt.Sprint(i%3), 1)
			time.Sleep(10 * time.Millisecond)
		}
		awaitState(t, fleet[0], last, writebehind.StateApplied)
		db.await(t, map[string]int{"0": 20, "1": 20, "2": 20})
	})
}

func TestARejectedWriteIsSetAsideAndKeepsItsID(t *testing.T) {
	t.Parallel()
	db := newCounters()
	var reject, open atomic.Bool
	reject.Store(true)
	db.lose = func(writes batch) error {
		for _, w := range writes {
			if w.Key == "bad\xff" && reject.Load() {
				return fmt.Errorf("%w: no such product", writebehind.ErrRejected)
			}
		}
		return nil
	}
	w := start(t, redistest.Real(t), config{Apply: db.apply, Merge: sum, Guard: func(ctx context.Context, _ bool, call func(context.Context) error) error {
		if !open.Load() {
			return errors.New("busy")
		}
		if err := call(ctx); err != nil {
			t.Errorf("the guard was told of a failure: %v", err)
		}
		return nil
	}})
	bad := submit(t, w, "bad\xff", 1)
	submit(t, w, "bad\xff", 2)
	good := submit(t, w, "good", 1)
	redistest.Eventually(t, "the guard's refusal shows", func() bool { return w.Backlog().HeldUp == "busy" })
	open.Store(true)
	awaitState(t, w, good, writebehind.StateApplied)
	redistest.Eventually(t, "both are counted", func() bool { return w.Backlog().SetAside == 2 })
	list, err := w.SetAside(t.Context(), "", 10)
	if err != nil || list[0].Target != "bad\xff" || !strings.Contains(list[0].Detail, "no such product") {
		t.Fatalf("set aside: %+v, %v", list, err)
	}

	reject.Store(false)
	open.Store(false)
	if n, err := w.Retry(t.Context()); n != 2 || err != nil {
		t.Fatalf("retried %d: %v", n, err)
	}
	later := submit(t, w, "bad\xff", 4)
	open.Store(true)
	awaitState(t, w, bad, writebehind.StateApplied)
	awaitState(t, w, later, writebehind.StateApplied)
	db.await(t, map[string]int{"bad\xff": 7, "good": 1})
}

func TestAValueWhoseSecretIsGoneIsKept(t *testing.T) {
	t.Parallel()
	server, db := redistest.Real(t), newCounters()
	old, next := strings.Repeat("o", 32), strings.Repeat("n", 32)
	first := start(t, server, config{Apply: db.apply, Secret: []string{old}, Guard: func(context.Context, bool, func(context.Context) error) error { return errors.New("busy") }})
	receipt := submit(t, first, "k", 5)
	must(t, first.Shutdown(t.Context()))
	if _, err := first.Submit(t.Context(), "k", 1); !errors.Is(err, writebehind.ErrShutdown) {
		t.Errorf("after Shutdown: %v", err)
	}

	second := start(t, server, config{Apply: db.apply, Secret: []string{next}})
	awaitState(t, second, receipt, writebehind.StateSetAside)
	must(t, second.Shutdown(t.Context()))
	_, err := start(t, server, config{Apply: db.apply, Secret: []string{next, old}}).Retry(t.Context())
	must(t, err)
	db.await(t, map[string]int{"k": 5})
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	server, db := redistest.Mini(t), newCounters()
	db.fail = func(batch) error { return errors.New("down") }
	w := start(t, server, config{Apply: db.apply, Max: 1})
	if _, err := w.Submit(t.Context(), strings.Repeat("k", 1025), 1); err == nil {
		t.Error("an overlong key was taken")
	}
	submit(t, w, "k", 1)
	if _, err := w.Submit(t.Context(), "k", 1); !errors.Is(err, writebehind.ErrFull) {
		t.Errorf("with a full journal: %v", err)
	}
	if _, err := w.Drop(t.Context(), "-"); err == nil {
		t.Error("a wrong ID was taken")
	}
	server.Kill()
	if _, err := w.Submit(t.Context(), "k", 1); !errors.Is(err, redislink.ErrUnavailable) {
		t.Errorf("without Redis: %v", err)
	}

	link := new(redislink.Link)
	for field, cfg := range map[string]config{
		"Link":      {Name: "n", Apply: db.apply},
		"Name":      {Link: link, Name: "a\nb", Apply: db.apply},
		"Apply":     {Link: link, Name: "n"},
		"Batch":     {Link: link, Name: "n", Apply: db.apply, Batch: 1001},
		"Max":       {Link: link, Name: "n", Apply: db.apply, Max: -1},
		"KeepFor":   {Link: link, Name: "n", Apply: db.apply, KeepFor: time.Second},
		"Secret[0]": {Link: link, Name: "n", Apply: db.apply, Secret: []string{"short"}},
	} {
		if _, err := writebehind.New(cfg); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("a wrong %s: %v", field, err)
		}
	}
}

func TestAValueIsRefusedUnlessRedisWillKeepIt(t *testing.T) {
	t.Parallel()
	for appendOnly, want := range map[string]error{"yes": nil, "no": redislink.ErrUnavailable} {
		link, err := redislink.New(redistest.Client(t, redistest.Real(t, "--appendonly", appendOnly).Addr()), redislink.Config{Timeout: 2 * time.Second})
		must(t, err)
		t.Cleanup(link.Close)
		w, err := writebehind.New(config{Link: link, Name: "views", Apply: newCounters().apply})
		must(t, err)
		_, err = w.Submit(t.Context(), "k", 1)
		if warned := strings.Contains(fmt.Sprint(w.Backlog().Warnings), "appendonly yes"); !errors.Is(err, want) || warned != (want != nil) {
			t.Errorf("with appendonly %s: %v, %q", appendOnly, err, w.Backlog().Warnings)
		}
		must(t, w.Shutdown(t.Context()))
	}
}
