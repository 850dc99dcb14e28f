package redisio_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

const (
	ms = time.Millisecond
	// brief is the Timeout in tests that wait for it to pass. The rest get ample.
	brief = 150 * ms
	ample = 3 * time.Second
	key   = "shop:key"
)

func TestMain(m *testing.M) {
	// These tests spend their time waiting for heartbeats, not on a core.
	_ = flag.Set("test.parallel", "12")
	redistest.Main(m)
}

// instance is a link together with what it has logged and heard.
type instance struct {
	*redisio.Link
	t          testing.TB
	timeout    time.Duration
	log, heard journal
}

func start(t testing.TB, client redis.UniversalClient, cfg redisio.Config) *instance {
	t.Helper()
	in := &instance{t: t}
	cfg.Prefix = cmp.Or(cfg.Prefix, "shop")
	cfg.Timeout = cmp.Or(cfg.Timeout, ample)
	in.timeout = cfg.Timeout
	cfg.Logger = slog.New(slog.NewTextHandler(&in.log, nil))
	var err error
	if in.Link, err = redisio.New(client, cfg); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		in.Close()
		if t.Failed() {
			t.Logf("%s logged:\n%s", in.ID(), in.log.String())
		}
	})
	in.Subscribe("tags", func(payload string) { _, _ = in.heard.Write([]byte(payload + "\n")) })
	return in
}

// connect returns an instance that is healthy and hears.
func connect(t testing.TB, client redis.UniversalClient, cfg redisio.Config) *instance {
	t.Helper()
	in := start(t, client, cfg)
	in.awaitUp()
	return in
}

func (in *instance) awaitUp() {
	in.t.Helper()
	redistest.Eventually(in.t, "the link is healthy and hears", func() bool {
		status := in.Status()
		return status.Healthy && status.Hearing
	})
}

func (in *instance) awaitDown(key string) {
	in.t.Helper()
	redistest.Eventually(in.t, key+" is unhealthy", func() bool { return !in.Healthy(key) })
}

// awaitLog is needed because a change of health shows before its line is written.
func (in *instance) awaitLog(text string) {
	in.t.Helper()
	redistest.Eventually(in.t, text+" is logged", func() bool { return in.log.count(text) > 0 })
}

func (in *instance) awaitFleet(size int) {
	in.t.Helper()
	redistest.Eventually(in.t, "the fleet's size is learnt", func() bool { return in.FleetSize() == size })
}

func (in *instance) awaitWrite(key string) {
	in.t.Helper()
	redistest.Eventually(in.t, key+" can be written", func() bool { return in.do(count(key)).Err() == nil })
}

// awaitBroadcast publishes by way of key's server until the listener hears it.
func (in *instance) awaitBroadcast(key, payload string, listener *instance) {
	in.t.Helper()
	redistest.Eventually(in.t, payload+" is heard", func() bool {
		in.do(redisio.Command{Key: key, Args: []any{"publish", in.Channel("tags"), payload}})
		return listener.heard.count(payload) > 0
	})
}

func (in *instance) do(c redisio.Command) *redis.Cmd { return in.Do(context.Background(), c) }

// wantUnsent checks that a call fails without having gone to Redis: a thousand
// of them take less time than ten would that waited.
func (in *instance) wantUnsent(ctx context.Context, c redisio.Command) {
	in.t.Helper()
	deadline := time.Now().Add(10 * in.timeout)
	for range 1000 {
		if err := in.Do(ctx, c).Err(); !errors.Is(err, redisio.ErrUnavailable) || time.Now().After(deadline) {
			in.t.Fatalf("%v: %v, want ErrUnavailable at once", c.Args, err)
		}
	}
}

func within(t testing.TB, limit time.Duration, what string, do func()) {
	t.Helper()
	began := time.Now()
	do()
	took := time.Since(began)
	t.Logf("%s took %v", what, took.Round(ms))
	if took > limit {
		t.Errorf("want %v at most", limit)
	}
}

func throughout(t testing.TB, d time.Duration, what string, cond func() bool) {
	t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(5 * ms) {
		if !cond() {
			t.Fatalf("no longer true: %s", what)
		}
	}
}

var countScript = redisio.NewScript(`
local n = redis.call('INCR', KEYS[1])
redis.call('EXPIRE', KEYS[1], 60)
return n`)

func count(key string) redisio.Command { return countScript.Command([]string{key}) }

func get(key string) redisio.Command { return redisio.Command{Key: key, Args: []any{"get", key}} }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type journal struct {
	mu   sync.Mutex
	text strings.Builder
}

func (j *journal) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(p)
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

func (j *journal) count(s string) int { return strings.Count(j.String(), s) }

func inParallel(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t)
	})
}

// eachServer is redistest.Each, with both servers at once.
func eachServer(t *testing.T, test func(*testing.T, redistest.Server)) {
	inParallel(t, "miniredis", func(t *testing.T) { test(t, redistest.Mini(t)) })
	inParallel(t, "redis-server", func(t *testing.T) { test(t, redistest.Real(t)) })
}

type outage struct{ begin, end func(redistest.Server) }

func eachOutage(t *testing.T, test func(*testing.T, outage)) {
	inParallel(t, "killed", func(t *testing.T) { test(t, outage{redistest.Server.Kill, redistest.Server.Restart}) })
	inParallel(t, "frozen", func(t *testing.T) { test(t, outage{redistest.Server.Freeze, redistest.Server.Thaw}) })
}

func portOf(addr string) string {
	_, port, _ := strings.Cut(addr, ":")
	return port
}
