package changes

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

const key = "test:changes"

// recorder notes what was applied, and what was logged.
type recorder struct {
	mu       sync.Mutex
	applied  []string
	log      strings.Builder
	unshared bool
}

func (r *recorder) apply(_ context.Context, c Change) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	note := func(kind string, values []string) {
		for _, value := range values {
			r.applied = append(r.applied, kind+" "+value)
		}
	}
	note("tag", c.Invalidate)
	note("expire", c.Expire)
	for filter, ids := range c.Created {
		note(filter, ids)
	}
	return !r.unshared
}

func (r *recorder) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *recorder) seen() (applied []string, log string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(r.applied))), r.log.String()
}

func (r *recorder) await(t *testing.T, want ...string) {
	t.Helper()
	slices.Sort(want)
	redistest.Eventually(t, fmt.Sprintf("%.80s is applied", fmt.Sprint(want)), func() bool {
		applied, _ := r.seen()
		return slices.Equal(applied, want)
	})
}

func start(t *testing.T, client redis.UniversalClient, r *recorder) *Consumer {
	t.Helper()
	return startWithTimeout(t, client, r, 2*time.Second)
}

func startWithTimeout(t *testing.T, client redis.UniversalClient, r *recorder, timeout time.Duration) *Consumer {
	t.Helper()
	link, err := redisio.New(client, redisio.Config{Prefix: "test", Timeout: timeout})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(link.Close)
	c := Start(Config{Link: link, Stream: "changes", Group: "snowshed", Apply: r.apply, Logger: slog.New(slog.NewTextHandler(r, nil))})
	t.Cleanup(c.Close)
	return c
}

func feed(t *testing.T, client redis.UniversalClient, fields ...any) {
	t.Helper()
	if err := client.XAdd(t.Context(), &redis.XAddArgs{Stream: key, Values: fields}).Err(); err != nil {
		t.Fatal(err)
	}
}

func awaitLength(t *testing.T, client redis.UniversalClient, want int64) {
	t.Helper()
	redistest.Eventually(t, fmt.Sprint("the stream is trimmed to ", want), func() bool {
		length, err := client.XLen(t.Context(), key).Result()
		return err == nil && length == want
	})
}

func each(t *testing.T, test func(*testing.T, redistest.Server, *redis.Client)) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		t.Parallel()
		test(t, server, redistest.Client(t, server.Addr()))
	})
}

func TestEntriesAreAppliedAndTrimmed(t *testing.T) {
	each(t, func(t *testing.T, _ redistest.Server, client *redis.Client) {
		feed(t, client, "tag", "before")
		var r recorder
		c := start(t, client, &r)
		feed(t, client, "tag", "a", "tag", "b", "expire", "c", "created:products", "7", "created:products", "8")
		feed(t, client, "tags", "misspelt", "tag", "", "created:", "9", "tag", "sound")
		feed(t, client, "nothing", "useful")
		r.await(t, "tag before", "tag a", "tag b", "expire c", "products 7", "products 8", "tag sound")
		awaitLength(t, client, 0)
		if _, log := r.seen(); !strings.Contains(log, "field=tags") || strings.Contains(log, "ERROR") {
			t.Errorf("log: %s", log)
		}
		redistest.CheckKeys(t, client, "test")

		c.Close()
		if groups, err := client.XInfoGroups(t.Context(), key).Result(); err != nil || groups[0].Consumers > 1 || groups[0].Pending != 0 {
			t.Errorf("after Close: %+v, %v", groups, err)
		}
	})
}

func TestAFleetSharesABacklog(t *testing.T) {
	each(t, func(t *testing.T, server redistest.Server, client *redis.Client) {
		count := 600
		if _, real := server.(*redistest.RealServer); real {
			count = 12_000
		}
		var want []string
		pipe := client.Pipeline()
		for i := range count {
			pipe.XAdd(t.Context(), &redis.XAddArgs{Stream: key, Values: []any{"tag", i}})
			want = append(want, fmt.Sprint("tag ", i))
		}
		if _, err := pipe.Exec(t.Context()); err != nil {
			t.Fatal(err)
		}
		var r recorder
		start(t, client, &r)
		start(t, client, &r)
		awaitLength(t, client, 0)
		r.await(t, want...)
	})
}

func TestWhatWasNotSharedIsReclaimed(t *testing.T) {
	each(t, func(t *testing.T, _ redistest.Server, client *redis.Client) {
		failing := recorder{unshared: true}
		c := start(t, client, &failing)
		feed(t, client, "tag", "a")
		failing.await(t, "tag a")
		feed(t, client, "tag", "b")
		failing.await(t, "tag a", "tag b")
		c.Close()

		var heir recorder
		start(t, client, &heir)
		heir.await(t, "tag a", "tag b")
		awaitLength(t, client, 0)
	})
}

func TestEntriesTooLargeToReadInTimeComeInSmallerBatches(t *testing.T) {
	t.Parallel()
	server, long := redistest.Real(t), strings.Repeat("x", 8<<10)
	client, want := redistest.Client(t, server.Addr()), []string{"expire " + long}
	for i := range maxBatch {
		feed(t, client, "tag", i, "expire", long)
		want = append(want, fmt.Sprint("tag ", i))
	}
	proxy := redistest.NewProxy(t, server.Addr())
	proxy.Throttle(1 << 20) // a full batch takes a second
	var r recorder
	startWithTimeout(t, redistest.Client(t, proxy.Addr()), &r, 300*time.Millisecond)
	r.await(t, want...)
}

func TestTheGroupIsMadeAgain(t *testing.T) {
	each(t, func(t *testing.T, server redistest.Server, client *redis.Client) {
		proxy := redistest.NewProxy(t, server.Addr())
		var r recorder
		start(t, redistest.Client(t, proxy.Addr()), &r)
		feed(t, client, "tag", "a")
		r.await(t, "tag a")

		proxy.Cut()
		server.Restart()
		feed(t, client, "tag", "b")
		proxy.Mend()
		r.await(t, "tag a", "tag b")

		client.Del(t.Context(), key)
		feed(t, client, "tag", "c")
		r.await(t, "tag a", "tag b", "tag c")
	})
}

func TestUpkeepSparesAStreamThatHasLostItsGroup(t *testing.T) {
	each(t, func(t *testing.T, _ redistest.Server, client *redis.Client) {
		link, err := redisio.New(client, redisio.Config{Prefix: "test", Timeout: 2 * time.Second})
		if err != nil {
			t.Fatal(err)
		}
		defer link.Close()
		feed(t, client, "tag", "a")
		c := &Consumer{cfg: Config{Link: link, Group: "snowshed"}, key: key}
		if _, err := c.consume(t.Context(), upkeepScript, new(maxBatch)); err != nil {
			t.Error(err)
		}
		if length := client.XLen(t.Context(), key).Val(); length != 1 {
			t.Errorf("%d entries are left, want the one that nobody has read", length)
		}
	})
}

func TestAnotherGroupKeepsItsEntries(t *testing.T) {
	each(t, func(t *testing.T, _ redistest.Server, client *redis.Client) {
		feed(t, client, "tag", "a")
		feed(t, client, "tag", "b")
		feed(t, client, "tag", "c")
		client.XGroupCreate(t.Context(), key, "audit", "0")
		read := client.XReadGroup(t.Context(), &redis.XReadGroupArgs{Group: "audit", Consumer: "x", Streams: []string{key, ">"}, Count: 2, Block: -1}).Val()
		client.XAck(t.Context(), key, "audit", read[0].Messages[0].ID)

		var r recorder
		start(t, client, &r)
		r.await(t, "tag a", "tag b", "tag c")
		awaitLength(t, client, 2)
		client.XAck(t.Context(), key, "audit", read[0].Messages[1].ID)
		awaitLength(t, client, 1)
	})
}

func TestDeletedPendingEntryDoesNotStopTrimming(t *testing.T) {
	t.Parallel()
	client := redistest.Client(t, redistest.Real(t).Addr())
	feed(t, client, "tag", "deleted")
	for _, group := range []string{"snowshed", "audit"} {
		client.XGroupCreate(t.Context(), key, group, "0")
		client.XReadGroup(t.Context(), &redis.XReadGroupArgs{Group: group, Consumer: "dead", Streams: []string{key, ">"}, Block: -1})
	}
	client.XTrimMaxLen(t.Context(), key, 0)
	feed(t, client, "tag", "a")
	client.XGroupSetID(t.Context(), key, "audit", "$")

	var r recorder
	start(t, client, &r)
	r.await(t, "tag a")
	awaitLength(t, client, 0)
	redistest.Eventually(t, "nothing of ours is pending", func() bool {
		pending, err := client.XPending(t.Context(), key, "snowshed").Result()
		return err == nil && pending.Count == 0
	})
}

func TestAKeyOfTheWrongTypeIsReportedOnce(t *testing.T) {
	each(t, func(t *testing.T, _ redistest.Server, client *redis.Client) {
		client.Set(t.Context(), key, "text", time.Hour)
		var r recorder
		start(t, client, &r)
		redistest.Eventually(t, "the fault is logged", func() bool { _, log := r.seen(); return log != "" })
		time.Sleep(3 * pollEvery)
		client.Del(t.Context(), key)
		feed(t, client, "tag", "a")
		r.await(t, "tag a")
		if _, log := r.seen(); strings.Count(log, "cannot read") != 1 {
			t.Errorf("log: %s", log)
		}
	})
}

func TestOnACluster(t *testing.T) {
	t.Parallel()
	client := redistest.Cluster(t).Client()
	var r recorder
	start(t, client, &r)
	feed(t, client, "tag", "a")
	r.await(t, "tag a")
	awaitLength(t, client, 0)
}
