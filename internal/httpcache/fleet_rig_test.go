package httpcache_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

const prefix = "shop"

// instance is one member of a fleet, with its own way to Redis.
type instance struct {
	*site
	link    *redisio.Link
	network *redistest.Proxy
}

// fleet is any number of instances in front of one source.
type fleet struct {
	t       *testing.T
	server  redistest.Server
	redis   *redis.Client
	policy  policy
	source  *source
	timeout time.Duration
	maxRate float64
}

// eachFleet runs test on a Redis of its own, and then checks the keys that it left.
func eachFleet(t *testing.T, p policy, test func(t *testing.T, f *fleet)) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		f := newFleet(t, server, p)
		test(t, f)
		redistest.CheckKeys(t, f.redis, prefix)
	})
}

func newFleet(t *testing.T, server redistest.Server, p policy) *fleet {
	return &fleet{
		t: t, server: server, redis: redistest.Client(t, server.Addr()),
		policy: p, source: &source{handle: numbered}, timeout: 5 * time.Second,
	}
}

func (f *fleet) join() *instance {
	f.t.Helper()
	network := redistest.NewProxy(f.t, f.server.Addr())
	client := redis.NewClient(&redis.Options{Addr: network.Addr(), DialerRetries: 1, PoolSize: 1000})
	f.t.Cleanup(func() { _ = client.Close() })
	in := f.joinThrough(client)
	in.network = network
	return in
}

func (f *fleet) joinThrough(client redis.UniversalClient) *instance {
	f.t.Helper()
	link, err := redisio.New(client, redisio.Config{Prefix: prefix, Timeout: f.timeout, MaxRate: f.maxRate})
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(link.Close)
	in := &instance{site: siteOn(f.t, newCache(f.t, httpcache.Config{Link: link}), f.policy, f.source), link: link}
	in.awaitRedis()
	return in
}

// awaitRedis returns once the instance calls Redis, hears it and owes it nothing.
func (in *instance) awaitRedis() {
	in.t.Helper()
	redistest.Eventually(in.t, "the instance to be in touch with Redis", func() bool {
		status := in.link.Status()
		return status.Healthy && status.Hearing && in.cache.Stats().Owed == 0
	})
}

func (in *instance) cutOff() {
	in.t.Helper()
	in.network.Cut()
	redistest.Eventually(in.t, "the instance to miss Redis", func() bool {
		status := in.link.Status()
		return !status.Healthy && !status.Hearing
	})
}

func (in *instance) reconnect() {
	in.t.Helper()
	in.network.Mend()
	in.awaitRedis()
}

func (in *instance) awaitBody(target, body string) {
	in.t.Helper()
	redistest.Eventually(in.t, fmt.Sprintf("%s to be %q", target, body), func() bool { return in.get(target).Body.String() == body })
}

// keys lists the entries ("e"), leases ("l") or versions ("v") in Redis.
func (f *fleet) keys(kind string) []string {
	f.t.Helper()
	keys, err := f.redis.Keys(context.Background(), prefix+":c1:*:"+kind+":*").Result()
	if err != nil {
		f.t.Fatal(err)
	}
	return keys
}

func (f *fleet) onlyKey(kind string) string {
	f.t.Helper()
	keys := f.keys(kind)
	if len(keys) != 1 {
		f.t.Fatalf("Redis has %d keys of kind %q, want 1", len(keys), kind)
	}
	return keys[0]
}

// row is a database of one number, whose next reader can be stalled.
type row struct {
	value atomic.Int64
	stall atomic.Pointer[stall]
	tags  []string
}

type stall struct{ reached, resume chan struct{} }

func (f *fleet) serveRow(handlerTags ...string) *row {
	db := &row{tags: handlerTags}
	f.source.handle = db.handle
	return db
}

func (db *row) handle(w http.ResponseWriter, r *http.Request, _ int) {
	value := db.value.Load()
	if s := db.stall.Swap(nil); s != nil {
		close(s.reached)
		<-s.resume
	}
	httpcache.AddTags(r.Context(), db.tags...)
	fmt.Fprint(w, value)
}

// stallReader returns when a request to s has read the row. finish lets it go on.
func (db *row) stallReader(s *site, target string) (finish func() reply) {
	stalled := &stall{make(chan struct{}), make(chan struct{})}
	db.stall.Store(stalled)
	wait := s.start(request(http.MethodGet, target))
	<-stalled.reached
	return func() reply {
		close(stalled.resume)
		return wait()
	}
}
