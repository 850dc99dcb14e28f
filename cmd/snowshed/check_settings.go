package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisinfo"
)

// info returns the fields of INFO, or none if that is refused.
func (c *redisCheck) info(ctx context.Context, client *redis.Client) map[string]string {
	text, err := client.Info(ctx).Result()
	if err != nil {
		c.note(false, "INFO is refused, so the version and settings are unknown, and filters notice lost writes later: %v", err)
	}
	fields := redisinfo.Fields(text)
	c.row("version", cmp.Or(part("Valkey", fields["valkey_version"]), part("Redis", fields["redis_version"])))
	return fields
}

func (c *redisCheck) settings(ctx context.Context, client *redis.Client, info map[string]string) {
	var major, minor int
	if _, err := fmt.Sscanf(info["redis_version"], "%d.%d", &major, &minor); err == nil && 100*major+minor < 602 {
		c.note(false, "the oldest version that is tested is 6.2")
	}
	if info["role"] == "slave" {
		c.note(true, "this server is a replica; name its master")
	}

	policy := info["maxmemory_policy"]
	c.row("memory", part("maxmemory", info["maxmemory_human"]), part("maxmemory-policy", policy))
	switch {
	case info["maxmemory"] == "0":
		c.row("ok", "without maxmemory the cache keeps to 128 MiB; set it to give the cache more")
	case policy == "volatile-ttl":
		c.note(false, "volatile-ttl evicts the rate limits first; use volatile-lru")
	}

	if len(c.cfg.Redis.Cluster) > 0 {
		c.clusterSettings(ctx, client)
	}
}

// durability says which routes could not defer on this server, as a running gateway would judge it.
func (c *redisCheck) durability(ctx context.Context, client *redis.Client, info redisinfo.Info) {
	if !defers(c.cfg) {
		if refusal := info.Refusal(redisinfo.Durability{}); refusal != "" && info.Known {
			c.note(false, "only if you use write-behind: %s", refusal)
		}
		return
	}
	for _, route := range c.cfg.Routes {
		d := route.Defer
		if d == nil {
			continue
		}
		asked := redisinfo.Durability{Replicas: d.WaitReplicas, AOF: d.WaitAOF, Volatile: d.Volatile}
		refusal := info.Refusal(asked)
		if refusal == "" {
			refusal = tryWait(ctx, client, info, asked)
		}
		if refusal != "" {
			c.note(true, "route %s would defer no write: %s", route.Name, refusal)
		} else {
			c.row("ok", "route "+route.Name+" can defer writes", flag("which Redis may lose", d.Volatile))
		}
	}
}

// tryWait returns why the server refuses the command that confirms a write, or "". It waits for nothing.
func tryWait(ctx context.Context, client *redis.Client, info redisinfo.Info, asked redisinfo.Durability) string {
	var err error
	if asked.AOF {
		err = client.Do(ctx, "WAITAOF", 0, 0, 1).Err()
	}
	if err == nil && (asked.Replicas > 0 || info.Replicated) {
		err = client.Do(ctx, "WAIT", 0, 1).Err()
	}
	if err != nil {
		return "a write must be confirmed with WAIT, or with WAITAOF (Redis 7.2) for wait_aof: " + err.Error()
	}
	return ""
}

func (c *redisCheck) clusterSettings(ctx context.Context, client *redis.Client) {
	if state, err := client.ClusterInfo(ctx).Result(); err == nil && !strings.Contains(state, "cluster_slots_ok:16384") {
		c.note(true, "some of the Cluster's slots have no working master")
	}
	// Managed services often forbid CONFIG, and we do not need it.
	const coverage = "cluster-require-full-coverage"
	if client.ConfigGet(ctx, coverage).Val()[coverage] == "yes" {
		c.note(false, "%s is yes, so one lost shard stops them all; set it to no", coverage)
	}
}
