package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

// info returns the fields of INFO, or none if that is refused.
func (c *redisCheck) info(ctx context.Context, client *redis.Client) map[string]string {
	text, err := client.Info(ctx).Result()
	if err != nil {
		c.note(false, "INFO is refused, so the version and settings are unknown, and filters notice lost writes later: %v", err)
	}
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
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
		c.note(false, "maxmemory is not set, so the cache can fill the machine; set it, with maxmemory-policy volatile-lru")
	case policy == "noeviction":
		c.note(false, "with noeviction a full Redis is an outage; use volatile-lru")
	case policy == "volatile-ttl":
		c.note(false, "volatile-ttl evicts the rate limits first; use volatile-lru")
	}
	if strings.HasPrefix(policy, "allkeys-") {
		c.note(false, "%s can evict writes that were accepted for write-behind; if you use that, use volatile-lru", policy)
	}
	if info["aof_enabled"] == "0" {
		c.note(false, "appendonly is off, so a restart loses writes that were accepted for write-behind; nothing else needs it")
	}

	if len(c.cfg.Redis.Cluster) > 0 {
		c.clusterSettings(ctx, client)
	}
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
