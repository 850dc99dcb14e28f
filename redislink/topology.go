package redislink

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// topology maps keys to servers: the only one, or the masters of a Cluster,
// each with a health of its own.
type topology struct {
	link    *Link
	single  *server
	cluster *redis.ClusterClient
	// mapped says that the cluster client has a slot map; until then, asking
	// it for a key's master would block.
	mapped atomic.Bool

	mu      sync.RWMutex
	masters map[*redis.Client]*server
	closed  bool

	life    context.Context
	stop    context.CancelFunc
	senders sync.WaitGroup
}

func newTopology(l *Link, client redis.UniversalClient) (*topology, error) {
	t := &topology{link: l, masters: map[*redis.Client]*server{}}
	switch c := client.(type) {
	case *redis.Client:
		if c != nil {
			t.single = t.newServer(c, l.fleetKey())
			t.masters[c] = t.single
		}
	case *redis.ClusterClient:
		t.cluster = c
	}
	if t.single == nil && t.cluster == nil {
		return nil, fmt.Errorf("redislink: the client is a %T; pass a non-nil *redis.Client or *redis.ClusterClient", client)
	}
	t.life, t.stop = context.WithCancel(context.Background())
	return t, nil
}

func (t *topology) newServer(node *redis.Client, key string) *server {
	return &server{
		link:     t.link,
		client:   node.WithTimeout(t.link.patience()), // shares the node's pool and hooks
		probeKey: t.link.Key("probe:{" + hashTag(key) + "}"),
	}
}

// forKey returns nil if no server is known for key. It never waits for Redis.
func (t *topology) forKey(key string) *server {
	if t.single != nil {
		return t.single
	}
	if !t.mapped.Load() {
		return nil
	}
	node, err := t.cluster.MasterForKey(t.life, key)
	if err != nil {
		return nil
	}
	t.mu.RLock()
	s := t.masters[node]
	t.mu.RUnlock()
	if s != nil {
		return s
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.masters[node] == nil && !t.closed {
		t.masters[node] = t.newServer(node, key)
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
		ctx, cancel := context.WithTimeout(ctx, 4*t.link.patience())
		defer cancel()
		_, err := t.cluster.MasterForKey(ctx, t.link.fleetKey())
		t.mapped.Store(err == nil)
		return
	}
	for _, s := range t.all() {
		if s.down.Load() {
			t.cluster.ReloadState(ctx)
		}
		if t.forKey(s.probeKey) != s {
			t.forget(s)
		}
	}
}

func (t *topology) forget(s *server) {
	s.close()
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.masters, func(_ *redis.Client, known *server) bool { return known == s })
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
	t.senders.Wait()
}

// hashTag is the part of key that decides its Cluster slot.
func hashTag(key string) string {
	if _, rest, opened := strings.Cut(key, "{"); opened {
		if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
			return tag
		}
	}
	return key
}
