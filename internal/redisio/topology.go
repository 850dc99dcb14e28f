package redisio

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

const (
	// This many probe keys find the masters of a small Cluster before any
	// request does. The others are found on first use.
	scoutKeys = 32
	// Enough to reach, all but certainly, a master that holds a single slot.
	maxProbeKeys = 1 << 18
)

// topology maps keys to servers: the only one, or the masters of a Cluster,
// each with a health of its own.
type topology struct {
	link    *Link
	single  *server
	cluster cluster
	// mapped says that the cluster client has a slot map; until then, asking
	// it for a key's master would block.
	mapped atomic.Bool

	mu      sync.RWMutex
	masters map[node]*server
	closed  bool

	life    context.Context
	stop    context.CancelFunc
	senders sync.WaitGroup
}

func newTopology(l *Link, client redis.UniversalClient) (*topology, error) {
	t := &topology{link: l, masters: map[node]*server{}}
	t.life, t.stop = context.WithCancel(context.Background())
	switch c := client.(type) {
	case *redis.Client:
		if c != nil {
			t.single = newServer(t.life, l, nodeClient{c}, l.fleetKey())
			t.masters[nodeClient{c}] = t.single
		}
	case *redis.ClusterClient:
		if c != nil {
			t.cluster = clusterClient{impatientCopy(c, l.patience())}
		}
	}
	if t.single == nil && t.cluster == nil {
		t.stop()
		return nil, fmt.Errorf("redislink: the client is a %T; pass a non-nil *redis.Client or *redis.ClusterClient", client)
	}
	return t, nil
}

func (t *topology) probeKey(n int) string { return t.link.Key("probe:" + strconv.Itoa(n)) }

// probeKeyOn finds a key of the link's own that lies on node.
func (t *topology) probeKeyOn(node node) (string, bool) {
	for n := range maxProbeKeys {
		key := t.probeKey(n)
		if master, _ := t.cluster.masterFor(t.life, key); master == node {
			return key, true
		}
	}
	return "", false
}

// forKey returns nil if no server is known for key. It never waits for Redis.
func (t *topology) forKey(key string) *server {
	if t.single != nil {
		return t.single
	}
	if !t.mapped.Load() {
		return nil
	}
	node, err := t.cluster.masterFor(t.life, key)
	if err != nil {
		return nil
	}
	t.mu.RLock()
	s := t.masters[node]
	t.mu.RUnlock()
	if s != nil {
		return s
	}

	probeKey, found := t.probeKeyOn(node)
	t.mu.Lock()
	defer t.mu.Unlock()
	if found && t.masters[node] == nil && !t.closed {
		t.masters[node] = newServer(t.life, t.link, node, probeKey)
		t.link.beatNow()
	}
	return t.masters[node]
}

func (t *topology) all() []*server {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Values(t.masters))
}

// refresh follows a Cluster's failovers, which go-redis alone notices only
// once a minute, and forgets the servers that are no longer masters.
func (t *topology) refresh(ctx context.Context) {
	if t.cluster == nil {
		return
	}
	if !t.mapped.Load() {
		ctx, cancel := context.WithTimeout(ctx, 4*t.link.patience()+signInAllowance)
		defer cancel()
		_, err := t.cluster.masterFor(ctx, t.link.fleetKey())
		t.mapped.Store(err == nil || errors.Is(err, redis.ErrClusterTopologyUnhealthy))
	}
	for n := range scoutKeys {
		t.forKey(t.probeKey(n))
	}
	for _, s := range t.all() {
		if s.down.Load() {
			t.cluster.reloadSlots(ctx)
		}
		if master := t.forKey(s.probeKey); master == nil {
			s.goDown(redis.ErrClusterTopologyUnhealthy)
		} else if master != s {
			t.forget(s)
		}
	}
}

func (t *topology) forget(s *server) {
	s.close()
	t.link.log.Info("redis shard has moved", "from", s.addr())
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.masters, func(_ node, known *server) bool { return known == s })
	t.link.bus.epoch.Add(1)
}

func (t *topology) close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	for _, s := range t.all() {
		s.close()
	}
	t.stop()
	if t.cluster != nil {
		t.cluster.close()
	}
	t.senders.Wait()
}
