package chaos

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redistest"
)

// The application knows nothing of the gateway, and applies whatever it is sent.
// While its database is broken, writes commit and then fail.
func TestDeferredWritesRunAtMostOnce(t *testing.T) {
	t.Parallel()
	w := &onceRun{t: t, group: redistest.Sentinel(t), ledger: map[string]*onceWrite{}}
	for i := range w.fleet {
		w.fleet[i].Store(w.start())
	}
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for cart := range 10 {
		clients.Go(func() { w.shop(ctx, cart) })
	}

	w.awaitAnswers(http.StatusOK)
	w.broken.Store(true)
	w.awaitAnswers(http.StatusAccepted)
	w.group.Replica.Freeze()
	w.awaitAnswers(http.StatusServiceUnavailable)
	w.group.Replica.Thaw()
	w.awaitAnswers(http.StatusAccepted)

	victim := w.fleet[0].Load()
	victim.doomed.Store(true)
	w.broken.Store(false)
	for range 100 { // others may drain the backlog first
		if w.awaitAnswers(http.StatusOK); victim.dead.Load() {
			break
		}
		w.post(victim, "/carts/extra", "respond-async")
	}
	w.fleet[0].Store(w.start())

	w.broken.Store(true)
	w.awaitAnswers(http.StatusAccepted)
	w.broken.Store(false)
	w.group.Failover()
	w.awaitAnswers(http.StatusOK)
	stop()
	clients.Wait()
	w.check()
}

type onceRun struct {
	t      *testing.T
	group  *redistest.SentinelGroup
	fleet  [fleetSize]atomic.Pointer[onceInstance]
	broken atomic.Bool

	mu      sync.Mutex
	ledger  map[string]*onceWrite
	answers [600]int
}

// onceWrite is all that became of one write.
type onceWrite struct {
	status           int // 0 if its instance died before it answered
	receipt          string
	commits, replays int
	// unheard says that it committed, and the gateway heard of no success.
	unheard bool
}

type onceInstance struct {
	*gateway.Gateway
	http.Handler
	redis        *redis.Client
	doomed, dead atomic.Bool
}

func (w *onceRun) start() *onceInstance {
	m := &onceInstance{redis: w.group.Client()}
	cfg, err := gateway.ParseConfig([]byte(`
secret: 0123456789abcdef0123456789abcdef
redis: {timeout: 1s}
backends:
  db: {health: /healthz, breaker: {min_requests: 5, window: 1s, open_for: 200ms}}
routes:
  - {match: "POST /carts/:id", name: carts, backend: db, defer: {}}
`))
	if err == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
		m.Gateway, err = gateway.New(m.redis, cfg)
	}
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(func() { _ = m.Shutdown(context.Background()) }) // a dead one cannot reach Redis
	m.Handler = m.Middleware(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		broken := w.broken.Load()
		if r.Method == http.MethodPost && !m.dead.Load() {
			replayed := r.Header.Get("Snowshed-Accepted") != ""
			dies := replayed && m.doomed.CompareAndSwap(true, false)
			if dies {
				m.dead.Store(true)
				_ = m.redis.Close()
			}
			w.commit(r.URL.RawQuery, replayed, broken || dies)
		}
		if broken || m.dead.Load() {
			out.WriteHeader(http.StatusInternalServerError)
		}
	}))
	m.Replay(m.Handler)
	return m
}

func (w *onceRun) commit(name string, replayed, unheard bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	write := w.ledger[name]
	write.commits++
	write.unheard = unheard
	if replayed {
		write.replays++
	}
}

func (w *onceRun) shop(ctx context.Context, cart int) {
	for n := cart; ctx.Err() == nil; n++ {
		w.post(w.fleet[n%fleetSize].Load(), fmt.Sprint("/carts/", cart), "")
		time.Sleep(50 * time.Millisecond)
	}
}

func (w *onceRun) post(m *onceInstance, path, prefer string) {
	w.mu.Lock()
	name, write := fmt.Sprint(len(w.ledger)), &onceWrite{}
	w.ledger[name] = write
	w.mu.Unlock()
	answer, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, path+"?"+name, nil)
	r.Header.Set("Prefer", prefer)
	r.RemoteAddr = "192.0.2." + name[len(name)-1:] + ":1" // the breaker does not open for one caller's failures
	m.ServeHTTP(answer, r)

	w.mu.Lock()
	defer w.mu.Unlock()
	if !m.dead.Load() {
		write.status, write.receipt = answer.Code, answer.Header().Get("Location")
		w.answers[answer.Code]++
	}
}

// awaitAnswers returns once clients have got the status ten more times.
func (w *onceRun) awaitAnswers(status int) {
	count := func() int {
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.answers[status]
	}
	before := count()
	w.await(fmt.Sprint("clients get ", status), func() bool { return count() >= before+10 })
}

func (w *onceRun) await(what string, cond func() bool) {
	for deadline := time.Now().Add(writePatience); !cond(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.t.Fatalf("waited in vain: %s: %+v", what, w.fleet[1].Load().Status().Journals)
		}
	}
}

func (w *onceRun) check() {
	m, states := w.fleet[1].Load(), map[string]string{}
	for name, write := range w.ledger {
		if write.status != http.StatusAccepted {
			continue
		}
		w.await("the write "+name+" ends", func() bool {
			answer := httptest.NewRecorder()
			m.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, write.receipt, nil))
			states[name] = answer.Header().Get("Snowshed-Write")
			return states[name] != "waiting" && answer.Code != http.StatusServiceUnavailable
		})
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	uncertain := 0
	for name, write := range w.ledger {
		switch state := states[name]; {
		case write.commits > 1:
			w.t.Errorf("the write %s ran twice: %+v", name, *write)
		case write.status == 0:
		case write.status != http.StatusAccepted && write.replays > 0:
			w.t.Errorf("the write %s was refused, and applied later: %+v", name, *write)
		case write.status != http.StatusAccepted, state == "applied" && write.commits == 1 && !write.unheard:
		case state == "set-aside":
			uncertain++
		default:
			w.t.Errorf("the write %s got a 202, and its receipt says %q: %+v", name, state, *write)
		}
	}
	list, err := m.Journal("carts").SetAside(w.t.Context(), "", 1000)
	for _, write := range list {
		if write.Reason != "uncertain" {
			w.t.Errorf("set aside: %+v", write)
		}
	}
	// Each cart can have one write in flight when the instance dies, and one when the database breaks.
	if lost := m.Journal("carts").Backlog().Lost; err != nil || uncertain == 0 || uncertain > 22 || lost > 0 {
		w.t.Errorf("%d are uncertain, and %d are said to be lost: %v", uncertain, lost, err)
	}
	w.t.Logf("%d writes: %d got a 202, and %d of those are uncertain", len(w.ledger), len(states), uncertain)
}
