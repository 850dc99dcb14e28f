// Package redistest starts Redis servers that a test may break: miniredis,
// redis-server alone, under Sentinel or as a Cluster, and a faulty network in
// front of any of them. Everything listens on loopback and ends with the test.
package redistest

import (
	"context"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"
)

const (
	patience  = 10 * time.Second
	pollEvery = 5 * time.Millisecond
)

// Server is a Redis that keeps its address through every fault. Its methods
// may be called from any goroutine, and more than once.
type Server interface {
	// Addr returns host:port.
	Addr() string
	// Kill drops every connection and refuses new ones.
	Kill()
	// Restart brings the server back without data or scripts, killing it first if it runs.
	Restart()
	// Freeze keeps connections open and answers nothing.
	Freeze()
	// Thaw runs the commands sent meanwhile, and goes on with the same data.
	Thaw()
}

// Main runs a package's tests, and fails if they leave a goroutine behind.
func Main(m *testing.M) {
	logging.Disable() // go-redis prints every failed dial
	// After many refused dials a go-redis pool retries in a goroutine that
	// sleeps for a second at a time, and so outlives its client by as much.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

// Each runs test on redis-server, as a subtest. It runs it on miniredis too, whose
// scripts cost many times as much, with SNOWSHED_LONG=1 or where there is no redis-server.
func Each(t *testing.T, test func(t *testing.T, s Server)) {
	t.Helper()
	if _, err := exec.LookPath("redis-server"); err != nil || os.Getenv("SNOWSHED_LONG") == "1" {
		t.Run("miniredis", func(t *testing.T) { test(t, Mini(t)) })
	}
	t.Run("redis-server", func(t *testing.T) { test(t, Real(t)) })
}

// Client returns a client with default options, which is closed with the test.
func Client(t testing.TB, addr string) *redis.Client {
	return closeWith(t, redis.NewClient(&redis.Options{Addr: addr}))
}

func closeWith[C io.Closer](t testing.TB, client C) C {
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Eventually polls cond, and ends the test if it is still false after 10 seconds.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	if !poll(cond) {
		t.Fatalf("waited %v in vain: %s", patience, what)
	}
}

func poll(cond func() bool) bool {
	deadline := time.Now().Add(patience)
	for !cond() {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pollEvery)
	}
	return true
}

// CheckKeys fails the test for each key that lacks the prefix or an expiry.
// On a cluster it looks at every master.
func CheckKeys(t testing.TB, client redis.UniversalClient, prefix string) {
	t.Helper()
	// Not t.Context, which has ended by the time cleanups run.
	ctx := context.Background()
	var err error
	if cluster, ok := client.(*redis.ClusterClient); ok {
		err = cluster.ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error {
			return checkKeys(ctx, t, master, prefix)
		})
	} else {
		err = checkKeys(ctx, t, client, prefix)
	}
	if err != nil {
		t.Errorf("checking keys: %v", err)
	}
}

func checkKeys(ctx context.Context, t testing.TB, client redis.Cmdable, prefix string) error {
	t.Helper()
	keys, err := client.Keys(ctx, "*").Result()
	if err != nil {
		return err
	}
	pipe := client.Pipeline()
	ttls := make([]*redis.DurationCmd, len(keys))
	for i, key := range keys {
		ttls[i] = pipe.PTTL(ctx, key)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return err
	}
	const noExpiry = -1
	for i, key := range keys {
		if !strings.HasPrefix(key, prefix) {
			t.Errorf("key %q lacks the prefix %q", key, prefix)
		}
		if ttls[i].Val() == noExpiry {
			t.Errorf("key %q never expires", key)
		}
	}
	return nil
}
