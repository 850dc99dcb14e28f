package redisio_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

const afterPromotion = 2 * time.Second

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	eachOutage(t, func(t *testing.T, o outage) {
		group := redistest.Sentinel(t)
		in := connect(t, group.Client(), redisio.Config{Timeout: brief})
		peer := connect(t, group.Client(), redisio.Config{Timeout: brief})
		epoch := peer.Epoch()

		o.begin(group.Master)
		group.AwaitPromotion()
		within(t, afterPromotion, "moving writes and subscriptions", func() {
			in.awaitWrite(key)
			in.awaitBroadcast(key, "promoted", peer)
		})
		if peer.Epoch() == epoch {
			t.Error("the epoch outlasted a failover")
		}

		// The old master comes back believing that it is one.
		o.end(group.Master)
		in.awaitWrite("shop:later")
		must(t, redistest.Client(t, group.Replica.Addr()).Get(t.Context(), "shop:later").Err())
	})
}

func TestLostShardDegradesOnlyItsKeys(t *testing.T) {
	t.Parallel()
	eachOutage(t, func(t *testing.T, o outage) {
		group := redistest.Cluster(t)
		// The worst shard to lose is the one that counts the fleet.
		shard := group.ShardOf("shop:{fleet}")
		lost, spared := group.KeyOn(shard, "shop:}"), group.KeyOn((shard+1)%3, "shop:}")
		in := connect(t, group.Client(), redisio.Config{Timeout: time.Second})
		in.awaitWrite(lost)

		o.begin(group.Masters[shard])
		in.awaitDown(lost)
		in.wantUnsent(t.Context(), count(lost))
		// Long enough for the other masters to declare it failed.
		throughout(t, 2500*ms, "only the lost shard is down, and Status says so", func() bool {
			replies := in.DoAll(t.Context(), count(lost), count(spared))
			return replies[0].Err() != nil && replies[1].Err() == nil && !in.Status().Healthy
		})
		latecomer := start(t, group.Client(), redisio.Config{Timeout: time.Second})
		latecomer.awaitWrite(spared)
		in.awaitBroadcast(spared, "still heard", latecomer)

		o.end(group.Masters[shard])
		in.awaitWrite(lost)
		in.awaitUp()
		redistest.CheckKeys(t, group.Client(), "shop:")
	})
}

func TestClusterFailover(t *testing.T) {
	t.Parallel()
	eachOutage(t, func(t *testing.T, o outage) {
		group := redistest.ClusterWithReplicas(t)
		moved := group.KeyOn(1, "shop:")
		// Each client asks random nodes for the slot map, so it takes a few to meet the bad one.
		fleet := make([]*instance, 4)
		for i := range fleet {
			fleet[i] = connect(t, group.Client(), redisio.Config{Timeout: brief})
		}

		o.begin(group.Masters[1])
		group.AwaitPromotion(1)
		within(t, afterPromotion, "moving writes and subscriptions", func() {
			for _, in := range fleet {
				in.awaitWrite(moved)
				in.awaitBroadcast(moved, in.ID(), in)
			}
		})
		fleet[0].awaitUp()
	})
}

func TestMovedSlotIsFollowedWithoutAFailure(t *testing.T) {
	t.Parallel()
	group := redistest.Cluster(t)
	moved := group.KeyOn(0, "shop:")
	in := connect(t, group.Client(), redisio.Config{})

	heir := redistest.Client(t, group.Masters[1].Addr())
	slot, heirID := heir.ClusterKeySlot(t.Context(), moved).Val(), heir.Do(t.Context(), "cluster", "myid").Val()
	for _, shard := range []int{1, 0, 2} {
		node := redistest.Client(t, group.Masters[shard].Addr())
		must(t, node.Do(t.Context(), "cluster", "setslot", slot, "node", heirID).Err())
	}
	if n, err := in.do(count(moved)).Int(); n != 1 {
		t.Errorf("got %d, %v; want 1", n, err)
	}
}

func TestTLSAndACL(t *testing.T) {
	t.Parallel()
	inParallel(t, "confined to the prefix", func(t *testing.T) {
		s := redistest.Secure(t, "~shop:* resetchannels &shop:* +@all -@dangerous")
		in := connect(t, s.Client(), redisio.Config{})
		must(t, in.do(count(key)).Err())
		in.awaitBroadcast(key, "secret", in)
	})
	inParallel(t, "without channels", func(t *testing.T) {
		s := redistest.Secure(t, "~shop:* resetchannels +@all")
		in := start(t, s.Client(), redisio.Config{})
		epoch := in.Epoch()
		throughout(t, 500*ms, "keys work", func() bool { return in.do(count(key)).Err() == nil })
		redistest.Eventually(t, "the epoch keeps changing", func() bool { return in.Epoch() > epoch+1 })
		if warnings := in.log.count("NOPERM"); in.Status().Hearing || warnings != 1 {
			t.Errorf("%+v after %d warnings, want deaf after 1", in.Status(), warnings)
		}
	})
	inParallel(t, "wrong password", func(t *testing.T) {
		s := redistest.Real(t, "--requirepass", "right")
		client := redis.NewClient(&redis.Options{Addr: s.Addr(), Password: "mistyped"})
		t.Cleanup(func() { _ = client.Close() })
		in := start(t, client, redisio.Config{})
		in.awaitDown(key)
		in.awaitLog("WRONGPASS")
		if in.log.count("mistyped") > 0 {
			t.Error("the password is in the log")
		}
	})
}
