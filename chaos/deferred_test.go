package chaos

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redistest"
)

var (
	deferredWrites = flag.Int("writes", 2_500, "how many writes TestDeferredWrites has acknowledged")
	deferredSeed   = flag.Uint64("writes-seed", 1, "the seed of its faults")
)

const (
	maxCarts      = 100
	writesInRound = 5000
	// writePatience is long, since thousands of writes are slow under the race detector.
	writePatience = 2 * time.Minute
)

// sabotage breaks one thing that the promises rest on.
type sabotage struct{ noAOF, noOrder, noKey bool }

func TestDeferredWrites(t *testing.T) {
	t.Parallel()
	if found := runWrites(t, maxCarts, *deferredWrites, sabotage{}); found != (faults{}) {
		t.Errorf("with seed %d: %+v", *deferredSeed, found)
	}
}

func TestDeferredWritesCheckerNoticesSabotage(t *testing.T) {
	t.Parallel()
	type harm struct {
		sabotage
		count func(faults) int
	}
	runTogether(t, map[string]harm{
		"Redis keeps nothing": {sabotage{noAOF: true}, func(f faults) int { return f.lost }},
		"no order is kept":    {sabotage{noOrder: true}, func(f faults) int { return f.outOfOrder }},
		"the key is dropped":  {sabotage{noKey: true}, func(f faults) int { return f.doubled }},
	}, func(t *testing.T, c harm) {
		if found := runWrites(t, 20, 200, c.sabotage); c.count(found) == 0 {
			t.Errorf("the checker found only %+v", found)
		}
	})
}

// writeRun is a fleet whose clients each add numbers to one cart, one after another.
type writeRun struct {
	t        *testing.T
	sabotage sabotage
	redis    *redistest.RealServer
	ledger   *ledger
	fleet    [fleetSize]atomic.Pointer[mortal]

	// next and acknowledged have an item for each cart.
	next         []int
	acknowledged [][]int
	statuses     sync.Map // of *atomic.Int32
	kills        int
}

// mortal is an instance that can die without a word to Redis, the database or its clients.
type mortal struct {
	*gateway.Gateway
	http.Handler
	way          *redistest.Proxy
	doomed, dead atomic.Bool
}

func runWrites(t *testing.T, carts, total int, s sabotage) faults {
	w := &writeRun{t: t, sabotage: s, ledger: newLedger(*deferredSeed), next: make([]int, carts), acknowledged: make([][]int, carts)}
	w.redis = redistest.Real(t, "--appendonly", map[bool]string{true: "no", false: "yes"}[s.noAOF], "--appendfsync", "no")
	for i := range w.fleet {
		w.fleet[i].Store(w.start())
	}
	random := rand.New(rand.NewPCG(*deferredSeed, 0))
	for done := 0; done < total; done += writesInRound {
		w.round(random, (min(writesInRound, total-done)-1)/(5*carts)+1)
	}

	acknowledged := 0
	for _, numbers := range w.acknowledged {
		acknowledged += len(numbers)
	}
	if acknowledged < total {
		t.Errorf("only %d of %d writes were acknowledged", acknowledged, total)
	}
	found, statuses := w.ledger.check(w.acknowledged), map[any]int32{}
	for status, count := range w.statuses.Range {
		statuses[status] = count.(*atomic.Int32).Load()
	}
	t.Logf("answers %v; %d instances killed in a replay; %d repeats stopped by their key; %+v", statuses, w.kills, w.ledger.repeats, found)
	return found
}

// round takes the clients through five states of the world, with so many writes from each in each.
func (w *writeRun) round(random *rand.Rand, each int) {
	w.send(each, true)
	w.ledger.become(flaky)
	w.send(each, true)
	w.ledger.become(down)
	w.send(each, true)

	// Overtaking is possible in the moment before Redis goes; see docs/writes.md.
	time.Sleep(time.Second + time.Duration(random.IntN(300))*time.Millisecond)
	w.redis.Kill()
	w.ledger.become(up)
	w.send(2, false)
	w.ledger.become(down)
	w.redis.Restart()
	w.awaitFleet("Redis is back", func(s gateway.Status) bool { return s.Redis.Healthy })
	w.send(each, true)

	for _, i := range random.Perm(fleetSize) {
		w.killInReplay(i)
	}
	w.ledger.become(flaky)
	w.send(each, true)
	w.ledger.become(up)
	time.Sleep(time.Second) // for the status to show the last writes
	w.awaitFleet("the backlog is gone", func(s gateway.Status) bool { return s.Journals[0].Waiting == 0 })
}

// killInReplay lets only one instance's replays commit, and kills it after the first.
func (w *writeRun) killInReplay(i int) {
	victim := w.fleet[i].Load()
	victim.doomed.Store(true)
	w.await("an instance dies in a replay", victim.dead.Load)
	w.fleet[i].Store(w.start())
	w.kills++
}

func (w *writeRun) start() *mortal {
	m := &mortal{way: redistest.NewProxy(w.t, w.redis.Addr())}
	cfg, err := gateway.ParseConfig(fmt.Appendf(nil, `
secret: 0123456789abcdef0123456789abcdef
redis: {timeout: 2s}
backends:
  db: {concurrency: 32, queue: {wait: 5s}, breaker: {open_for: 200ms}}
routes:
  - {match: "POST /carts/:id", backend: db, defer: {order_by: %q, repeatable: true, volatile: %t}}
`, map[bool]string{true: "none", false: "param:id"}[w.sabotage.noOrder], w.sabotage.noAOF))
	if err == nil {
		m.Gateway, err = gateway.New(redistest.Client(w.t, m.way.Addr()), cfg)
	}
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(func() { _ = m.Shutdown(context.Background()) }) // a dead one cannot reach Redis

	m.Handler = m.Middleware(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		cart, _ := strconv.Atoi(strings.TrimPrefix(r.URL.Path, "/carts/"))
		number, _ := strconv.Atoi(string(body))
		key := r.Header.Get("Idempotency-Key")
		if w.sabotage.noKey {
			key = ""
		}
		switch _, replayed := gateway.ReplayedIdentity(r.Context()); {
		case replayed && m.doomed.CompareAndSwap(true, false):
			m.way.Cut()
			w.ledger.commit(cart, number, key)
			m.dead.Store(true)
		case m.dead.Load(), !w.ledger.write(cart, number, key):
			out.WriteHeader(http.StatusInternalServerError)
		}
	}))
	m.Replay(m.Handler)
	return m
}

// send has every client write count numbers, to the instances in turn. A
// client that insists goes on to further numbers until count are acknowledged.
func (w *writeRun) send(count int, insist bool) {
	var clients sync.WaitGroup
	for cart := range w.next {
		clients.Go(func() {
			owner := gateway.WithIdentity(w.t.Context(), gateway.Identity{ID: strconv.Itoa(cart)})
			for left, began := count, time.Now(); left > 0 && time.Since(began) < writePatience; w.next[cart]++ {
				number, answer := w.next[cart], httptest.NewRecorder()
				r, _ := http.NewRequestWithContext(owner, http.MethodPost, "/carts/"+strconv.Itoa(cart), strings.NewReader(strconv.Itoa(number)))
				w.fleet[(cart+number)%fleetSize].Load().ServeHTTP(answer, r)
				tally, _ := w.statuses.LoadOrStore(answer.Code, new(atomic.Int32))
				tally.(*atomic.Int32).Add(1)
				if answer.Code < http.StatusMultipleChoices {
					w.acknowledged[cart] = append(w.acknowledged[cart], number)
				} else if insist {
					time.Sleep(50 * time.Millisecond)
					continue
				}
				left--
			}
		})
	}
	clients.Wait()
}

func (w *writeRun) await(what string, cond func() bool) {
	for deadline := time.Now().Add(writePatience); !cond(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.t.Fatalf("waited in vain: %s: %+v", what, w.fleet[0].Load().Status().Journals)
		}
	}
}

func (w *writeRun) awaitFleet(what string, cond func(gateway.Status) bool) {
	for i := range w.fleet {
		w.await(what, func() bool { return cond(w.fleet[i].Load().Status()) })
	}
}
