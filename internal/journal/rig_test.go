package journal

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "12") // most of these tests wait for a lease or a failover, and need no CPU
	slog.SetDefault(slog.New(slog.DiscardHandler))
	redistest.Main(m)
}

var volatile = Durability{Volatile: true}

var roomy = Terms{Max: 1000, KeepFor: time.Hour, Durability: volatile}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// backend records the data that it applies, and decides with answer.
type backend struct {
	mu      sync.Mutex
	answer  func(ctx context.Context, data string) Result
	applied []string
	calls   int
}

func (b *backend) set(answer func(ctx context.Context, data string) Result) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.answer = answer
}

func always(v Verdict) func(context.Context, string) Result {
	return func(context.Context, string) Result { return Result{Verdict: v} }
}

func (b *backend) apply(ctx context.Context, _ string, runs []Run) Result {
	b.mu.Lock()
	answer := b.answer
	b.calls++
	b.mu.Unlock()
	var all []string
	result := Result{Verdict: Applied}
	for _, entry := range slices.Concat(runs...) {
		all = append(all, string(entry.Data))
		if answer != nil {
			if result = answer(ctx, string(entry.Data)); result.Verdict != Applied {
				return result
			}
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.applied = append(b.applied, all...)
	return result
}

func (b *backend) seen() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.applied)
}

func (b *backend) await(t *testing.T, want ...string) {
	t.Helper()
	redistest.Eventually(t, "the writes are applied", func() bool { return len(b.seen()) >= len(want) })
	if got := b.seen(); !slices.Equal(got, want) {
		t.Fatalf("applied %q, want %q", got, want)
	}
}

type instance struct {
	*Journal
	t *testing.T
}

// open starts an instance that offers the lanes "a" and "b", and waits long for Redis.
func open(t *testing.T, client redis.UniversalClient, b *backend, edits ...func(*Config, *redisio.Config)) instance {
	t.Helper()
	cfg := Config{Name: "test", Apply: b.apply, Workers: func(string) int { return 4 }, Offers: func() []string { return []string{"a", "b"} }}
	cfg.Terms = func(string) Terms { return Terms{Max: 100_000, KeepFor: time.Hour, Durability: volatile} }
	linkCfg := redisio.Config{Timeout: 2 * time.Second}
	for _, edit := range edits {
		edit(&cfg, &linkCfg)
	}
	link, err := redisio.New(client, linkCfg)
	must(t, err)
	t.Cleanup(link.Close)
	cfg.Link = link
	j := Open(cfg)
	t.Cleanup(func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = j.Shutdown(ctx) // a wait for replicas ends with the link
	})
	redistest.Eventually(t, "Redis is reached", j.reachable)
	return instance{j, t}
}

func idle(c *Config, _ *redisio.Config) { c.Workers = func(string) int { return 0 } }
func once(c *Config, _ *redisio.Config) { c.Once = func([]byte) bool { return true } }
func careful(c *Config, _ *redisio.Config) {
	c.Terms = func(string) Terms { return Terms{Max: 100_000, KeepFor: time.Hour} }
}
func impatient(_ *Config, c *redisio.Config) { c.Timeout = 200 * time.Millisecond }

func (i instance) add(lane, key, data string) (id string) {
	i.t.Helper()
	id = rand.Text()
	must(i.t, i.Append(Entry{ID: id, Lane: lane, Key: key, Owner: "ann", Data: []byte(data)}, roomy))
	return id
}

// try appends an entry whose ID and data are name, as durably as the instance's config asks.
func (i instance) try(key, name string) error {
	return i.Append(Entry{ID: name, Lane: "a", Key: key, Data: []byte(name)}, i.cfg.Terms("a"))
}

func (i instance) awaitBacklog(waiting, setAside int) {
	i.t.Helper()
	redistest.Eventually(i.t, fmt.Sprint(waiting, " wait, and ", setAside, " are set aside"), func() bool {
		b := i.Backlog("a")
		return b.Waiting == waiting && b.SetAside == setAside
	})
}

func (i instance) awaitState(id string, want State) {
	i.t.Helper()
	redistest.Eventually(i.t, "the entry is "+string(want), func() bool {
		state, _, _ := i.Lookup(id)
		return state == want
	})
}

func (i instance) aside(lane string) []Record {
	i.t.Helper()
	list, err := i.Records(i.t.Context(), lane, "", 1000, func(r *Record, data, _ []byte) { r.Target = string(data) })
	must(i.t, err)
	return list
}
