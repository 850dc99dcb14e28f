package redisio

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

const clusterSlots = 16384

var errSlotsMissing = errors.New("CLUSTER SHARDS leaves out some slots")

// wholeSlotMap is a hook that makes go-redis fall back on CLUSTER SLOTS. In CLUSTER
// SHARDS, Redis 8.8 lists no slots for a master that has failed. go-redis would
// send their keys to random masters, and the lost shard would take those down too.
type wholeSlotMap struct{}

func (wholeSlotMap) DialHook(next redis.DialHook) redis.DialHook { return next }

func (wholeSlotMap) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (wholeSlotMap) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		if shards, ok := cmd.(*redis.ClusterShardsCmd); ok && err == nil && countSlots(shards.Val()) < clusterSlots {
			return errSlotsMissing
		}
		return err
	}
}

func countSlots(shards []redis.ClusterShard) (n int64) {
	for _, shard := range shards {
		for _, slots := range shard.Slots {
			n += slots.End - slots.Start + 1
		}
	}
	return n
}
