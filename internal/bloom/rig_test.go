package bloom

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"iter"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

const stateKey = "test:filter:{products}"

func TestMain(m *testing.M) {
	// These tests wait for leases, not for a processor. The command line still overrides this.
	_ = flag.Set("test.parallel", "8")
	redistest.Main(m)
}

// table stands for the database. A listing sees the rows as they were when it began.
type table struct {
	mu       sync.Mutex
	rows     []string
	gate     chan struct{} // while set, listings wait for it after their snapshot
	broken   atomic.Bool
	listings atomic.Int64
}

func newTable(rows int) *table {
	db := &table{}
	for range rows {
		db.insert()
	}
	return db
}

func (db *table) insert() string {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.rows = append(db.rows, strconv.Itoa(len(db.rows)))
	return db.rows[len(db.rows)-1]
}

func (db *table) hold() (release func()) {
	db.mu.Lock()
	defer db.mu.Unlock()
	gate := make(chan struct{})
	db.gate = gate
	return func() { close(gate) }
}

func (db *table) ids(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		db.mu.Lock()
		rows, gate := slices.Clone(db.rows), db.gate
		db.mu.Unlock()
		db.listings.Add(1)
		if gate != nil {
			select {
			case <-gate:
			case <-ctx.Done():
				return
			}
		}
		for i, id := range rows {
			if i == len(rows)/2 && db.broken.Load() {
				yield("", errors.New("the database went away"))
				return
			}
			if !yield(id, nil) {
				return
			}
		}
	}
}

func (db *table) config() Config {
	return Config{Name: "products", Capacity: 100_000, FalsePositives: 0.001, IDs: db.ids, Logger: slog.New(slog.DiscardHandler)}
}

func create(f *Filter, db *table) string {
	id := db.insert()
	f.Add(context.Background(), id)
	return id
}

func connect(t testing.TB, client redis.UniversalClient, timeout time.Duration) *redisio.Link {
	t.Helper()
	link, err := redisio.New(client, redisio.Config{Prefix: "test", Timeout: timeout})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(link.Close)
	return link
}

func open(t testing.TB, cfg Config) *Filter {
	t.Helper()
	cfg.Capacity, cfg.FalsePositives = cmp.Or(cfg.Capacity, 1000), cmp.Or(cfg.FalsePositives, 0.03)
	cfg.RebuildEvery, cfg.Logger = time.Hour, slog.New(slog.DiscardHandler)
	f, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.Close)
	return f
}

func instance(t *testing.T, addr string, cfg Config) *Filter {
	t.Helper()
	cfg.Link = connect(t, redistest.Client(t, addr), 2*time.Second)
	return open(t, cfg)
}

func refuses(f *Filter) bool {
	return f.Absent(context.Background(), "missing 1") || f.Absent(context.Background(), "missing 2")
}

func awaitRefusals(t *testing.T, filters ...*Filter) {
	t.Helper()
	for _, f := range filters {
		redistest.Eventually(t, "missing ids are refused", func() bool { return f.Status().Complete && refuses(f) })
	}
}

func mustPass(t *testing.T, f *Filter, ids ...string) {
	t.Helper()
	for _, id := range ids {
		if f.Absent(context.Background(), id) {
			t.Fatalf("id %s exists and is called absent; status %+v", id, f.Status())
		}
	}
}

// mustPassUntilComplete checks ids at every moment of a recovery, and after it.
func mustPassUntilComplete(t *testing.T, f *Filter, ids ...string) {
	t.Helper()
	redistest.Eventually(t, "missing ids are refused again", func() bool {
		complete := f.Status().Complete && refuses(f)
		mustPass(t, f, ids...)
		return complete
	})
}

func each(t *testing.T, test func(*testing.T, redistest.Server)) {
	t.Parallel()
	redistest.Each(t, test)
}

// movableClient returns a client that can be sent to another server, as in a failover.
func movableClient(t *testing.T, addr string) (client *redis.Client, move func(addr string)) {
	var route atomic.Pointer[redistest.Proxy]
	route.Store(redistest.NewProxy(t, addr))
	client = redis.NewClient(&redis.Options{Addr: addr, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, route.Load().Addr())
	}})
	t.Cleanup(func() { _ = client.Close() })
	return client, func(addr string) { route.Swap(redistest.NewProxy(t, addr)).Cut() }
}
