package redistest

import (
	"context"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

const (
	shardCount    = 3
	slotCount     = 16384
	slotsPerShard = slotCount/shardCount + 1
)

// ClusterGroup is a Redis Cluster of three shards. It gives a node up after a
// second of silence, and the other shards go on serving without it.
type ClusterGroup struct {
	// Masters and Replicas are indexed by shard, and named for the roles in which they start.
	Masters, Replicas []*RealServer

	t     testing.TB
	nodes []*redis.Client // the masters, then the replicas
}

// Cluster starts three masters, and passes args to each.
func Cluster(t testing.TB, args ...string) *ClusterGroup {
	t.Helper()
	return startCluster(t, 0, args...)
}

// ClusterWithReplicas starts three masters, each with a replica that can take over.
func ClusterWithReplicas(t testing.TB) *ClusterGroup {
	t.Helper()
	return startCluster(t, shardCount)
}

func startCluster(t testing.TB, replicas int, args ...string) *ClusterGroup {
	t.Helper()
	ctx := context.Background()
	g := &ClusterGroup{t: t}
	for i := range shardCount + replicas {
		s := Real(t, append([]string{
			"--cluster-enabled", "yes", "--cluster-node-timeout", "1000",
			"--cluster-require-full-coverage", "no", "--cluster-replica-validity-factor", "0",
			"--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1",
		}, args...)...)
		node := Client(t, s.Addr())
		must(t, node.Do(ctx, "CLUSTER", "SET-CONFIG-EPOCH", i+1).Err())
		if i < shardCount {
			must(t, node.ClusterAddSlotsRange(ctx, i*slotsPerShard, min((i+1)*slotsPerShard, slotCount)-1).Err())
			g.Masters = append(g.Masters, s)
		} else {
			g.Replicas = append(g.Replicas, s)
		}
		for _, earlier := range g.nodes {
			must(t, earlier.ClusterMeet(ctx, "127.0.0.1", portOf(s.Addr())).Err())
		}
		g.nodes = append(g.nodes, node)
	}
	for shard, replica := range g.Replicas {
		masterID, err := g.nodes[shard].Do(ctx, "CLUSTER", "MYID").Text()
		must(t, err)
		Eventually(t, replica.Addr()+" knows its master", func() bool {
			return g.nodes[shardCount+shard].ClusterReplicate(ctx, masterID).Err() == nil
		})
	}
	for _, replica := range g.Replicas {
		awaitReplication(t, replica, "master_link_status:up")
	}
	for _, node := range g.nodes {
		Eventually(t, node.Options().Addr+" sees the whole cluster", func() bool {
			slots := node.ClusterSlots(ctx).Val() //nolint:staticcheck // it lists a replica only once that one replicates
			serving := 0
			for _, slot := range slots {
				serving += len(slot.Nodes)
			}
			return len(slots) == shardCount && serving == len(g.nodes) &&
				strings.Contains(node.ClusterInfo(ctx).Val(), "cluster_state:ok")
		})
	}
	return g
}

// Addrs lists every node, masters first.
func (g *ClusterGroup) Addrs() []string {
	addrs := make([]string, len(g.nodes))
	for i, node := range g.nodes {
		addrs[i] = node.Options().Addr
	}
	return addrs
}

// Client returns a cluster client with default options, which is closed with the test.
func (g *ClusterGroup) Client() *redis.ClusterClient {
	return closeWith(g.t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: g.Addrs()}))
}

// ShardOf returns the shard that holds key. It asks the first master, which must be up.
func (g *ClusterGroup) ShardOf(key string) int {
	g.t.Helper()
	slot, err := g.nodes[0].ClusterKeySlot(context.Background(), key).Result()
	must(g.t, err)
	return int(slot) / slotsPerShard
}

// KeyOn returns a key that starts with prefix and lives on the shard. It asks
// the first master, which must be up.
func (g *ClusterGroup) KeyOn(shard int, prefix string) string {
	g.t.Helper()
	for i := range 1000 {
		if key := prefix + strconv.Itoa(i); g.ShardOf(key) == shard {
			return key
		}
	}
	g.t.Fatalf("no key that starts with %q lives on shard %d", prefix, shard)
	return ""
}

// MoveSlot moves key's slot to the next shard as "redis-cli --cluster reshard"
// does, ten keys at a time. It calls between after each ten.
func (g *ClusterGroup) MoveSlot(key string, between func()) {
	g.t.Helper()
	ctx, shard := context.Background(), g.ShardOf(key)
	from, to := g.nodes[shard], g.nodes[(shard+1)%shardCount]
	slot, fromID, toID := int(from.ClusterKeySlot(ctx, key).Val()), from.ClusterMyID(ctx).Val(), to.ClusterMyID(ctx).Val()
	must(g.t, to.Do(ctx, "CLUSTER", "SETSLOT", slot, "IMPORTING", fromID).Err())
	must(g.t, from.Do(ctx, "CLUSTER", "SETSLOT", slot, "MIGRATING", toID).Err())
	for {
		keys, err := from.ClusterGetKeysInSlot(ctx, slot, 10).Result()
		must(g.t, err)
		if len(keys) == 0 {
			break
		}
		args := []any{"MIGRATE", "127.0.0.1", portOf(to.Options().Addr), "", 0, patience.Milliseconds(), "KEYS"}
		for _, key := range keys {
			args = append(args, key)
		}
		must(g.t, from.Do(ctx, args...).Err())
		between()
	}
	for _, node := range append([]*redis.Client{to}, g.nodes[:shardCount]...) {
		must(g.t, node.Do(ctx, "CLUSTER", "SETSLOT", slot, "NODE", toID).Err())
	}
}

// AwaitPromotion returns once the shard's replica has become its master.
func (g *ClusterGroup) AwaitPromotion(shard int) {
	g.t.Helper()
	awaitReplication(g.t, g.Replicas[shard], "role:master")
}
