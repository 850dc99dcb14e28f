package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redisclient"
	"github.com/snowshed/snowshed/internal/redisinfo"
)

const (
	checkPatience = 30 * time.Second
	replyPatience = 2 * time.Second
)

var errRedisUnfit = errors.New("this Redis cannot serve this config; see the lines that start with PROBLEM")

// redisCheck tries on a Redis what a config needs of it. It joins no fleet,
// and writes only short-lived keys of its own.
type redisCheck struct {
	*report
	cfg   gateway.Config
	id    string
	unfit bool
}

// redis adds a section for each master, and fails if the config cannot run on them.
func (r *report) redis(cfg gateway.Config) error {
	if redisServers(cfg.Redis) == "" {
		return errors.New("--connect: the config names no Redis; give redis a url, sentinel or cluster")
	}
	logging.Disable() // the report says why a dial failed
	client, err := newRedisClient(cfg.Redis)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), checkPatience)
	defer cancel()
	c := redisCheck{report: r, cfg: cfg, id: rand.Text()[:12]}
	switch client := client.(type) {
	case *redis.ClusterClient:
		c.cluster(ctx, client)
	case *redis.Client:
		c.heading("redis " + redisServers(cfg.Redis))
		c.server(ctx, client, c.keyStem(0))
	}
	if c.unfit {
		return errRedisUnfit
	}
	r.heading("Redis has all that this config needs.")
	return nil
}

// redisServers is empty if the config names none.
func redisServers(r *gateway.Redis) string {
	if r.Sentinel != nil {
		return "master " + r.Sentinel.Master + " of sentinels " + list(r.Sentinel.Addrs)
	}
	return cmp.Or(part("cluster", list(r.Cluster)), origin(r.URL))
}

func newRedisClient(r *gateway.Redis) (redis.UniversalClient, error) {
	return redisclient.New(redisclient.Config{
		URL: r.URL, Sentinel: (*redisclient.Sentinel)(r.Sentinel), Cluster: r.Cluster, TLS: (*redisclient.TLS)(r.TLS), Timeout: r.Timeout,
		Username: r.Username, Password: r.Password, SentinelPassword: r.SentinelPassword,
	})
}

// note reports a problem, which fails the check, or else a warning.
func (c *redisCheck) note(problem bool, format string, args ...any) {
	c.unfit = c.unfit || problem
	c.row(cmp.Or(flag("PROBLEM", problem), "warning"), fmt.Sprintf(format, args...))
}

func (c *redisCheck) keyStem(n int) string {
	return fmt.Sprintf("%s:check:{%s%d}:", c.cfg.Redis.Prefix, c.id, n)
}

func (c *redisCheck) cluster(ctx context.Context, client *redis.ClusterClient) {
	var mu sync.Mutex
	var masters []*redis.Client
	err := client.ForEachMaster(ctx, func(_ context.Context, master *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		masters = append(masters, master)
		return nil
	})
	if err != nil {
		c.heading("redis " + redisServers(c.cfg.Redis))
		c.note(true, "cannot list the Cluster's masters (a single server goes in url): %v", err)
	}
	slices.SortFunc(masters, func(a, b *redis.Client) int { return cmp.Compare(a.Options().Addr, b.Options().Addr) })
	for _, master := range masters {
		c.heading("redis master " + master.Options().Addr)
		const tries = 1 << 18 // enough to find a master that holds a single slot
		for n := range tries {
			if holder, _ := client.MasterForKey(ctx, c.keyStem(n)); holder == master {
				c.server(ctx, master, c.keyStem(n))
				break
			}
		}
	}
}

func (c *redisCheck) server(ctx context.Context, client *redis.Client, keyStem string) {
	client = client.WithTimeout(replyPatience)
	if !c.roundTrip(ctx, client) {
		return
	}
	info := c.info(ctx, client)
	if len(c.cfg.Redis.Cluster) == 0 && c.lacksSlots(ctx, client) {
		c.note(true, "this server is part of a Redis Cluster; name it under cluster: and not url:")
		return
	}
	if c.scripts(ctx, client, keyStem) {
		for i, set := range commandSets {
			c.commands(ctx, client, set, keyStem+strconv.Itoa(i))
		}
	}
	c.broadcasts(ctx, client)
	c.settings(ctx, client, info)
	c.durability(ctx, client, redisinfo.Parse(info))
}

// roundTrip reports whether the server can be reached.
func (c *redisCheck) roundTrip(ctx context.Context, client *redis.Client) bool {
	var times []time.Duration
	for range 9 {
		began := time.Now()
		if err := client.Ping(ctx).Err(); redis.HasErrorPrefix(err, "NOPERM") {
			c.note(len(c.cfg.Redis.Cluster) > 0, "PING is refused, which a Cluster's subscriptions need: %v", err)
			return true
		} else if err != nil {
			c.note(true, "cannot connect: %v", err)
			return false
		}
		times = append(times, time.Since(began))
	}
	slices.Sort(times)
	median, timeout := times[len(times)/2], c.cfg.Redis.Timeout
	c.row("round trip", median.Round(10*time.Microsecond).String())
	if median > timeout/4 {
		c.note(median >= timeout, "redis.timeout is %v; set it to several times the round trip", timeout)
	}
	return true
}

func (c *redisCheck) lacksSlots(ctx context.Context, client *redis.Client) bool {
	for n := range 32 {
		if redis.HasErrorPrefix(client.PTTL(ctx, c.keyStem(n)).Err(), "MOVED") {
			return true
		}
	}
	return false
}

func (c *redisCheck) scripts(ctx context.Context, client *redis.Client, key string) bool {
	script := redis.NewScript("return 1")
	err := cmp.Or(script.Eval(ctx, client, []string{key}).Err(), script.EvalSha(ctx, client, []string{key}).Err())
	if err != nil {
		c.note(true, "EVAL and EVALSHA must work on keys that start with %s: %v", c.cfg.Redis.Prefix+":", err)
		return false
	}
	c.row("ok", "scripts")
	return true
}

func (c *redisCheck) commands(ctx context.Context, client *redis.Client, set commandSet, key string) {
	defer client.Del(ctx, key)
	var refused []string
	var firstWords string
	for _, try := range set.tries {
		name, args := argsOf(try, key)
		words, err := client.Eval(ctx, tryInScript, []string{key}, args...).Text()
		if err != nil {
			words = err.Error()
		}
		// These two only follow from an earlier refusal.
		if words != "" && !strings.Contains(words, "NOGROUP") && !strings.Contains(words, "no such key") {
			refused, firstWords = append(refused, name), cmp.Or(firstWords, words)
		}
	}
	if len(refused) == 0 {
		c.row("ok", set.feature)
		return
	}
	c.note(set.neededBy == nil || set.neededBy(c.cfg), "%s: %s refused: %s", set.feature, list(slices.Compact(refused)), firstWords)
}

// broadcasts listens on the fleet's channels, and publishes only on one of its own.
func (c *redisCheck) broadcasts(ctx context.Context, client *redis.Client) {
	prefix := c.cfg.Redis.Prefix
	echo := prefix + ":echo:" + c.id
	sub := client.Subscribe(ctx, echo, prefix+":bus:tags", prefix+":bus:controls")
	defer func() { _ = sub.Close() }()
	_, err := sub.ReceiveTimeout(ctx, replyPatience)
	if err == nil {
		err = client.Publish(ctx, echo, "").Err()
	}
	for err == nil {
		var received any
		received, err = sub.ReceiveTimeout(ctx, replyPatience)
		if m, ok := received.(*redis.Message); ok && m.Channel == echo {
			c.row("ok", "broadcasts")
			return
		}
		err = cmp.Or(err, ctx.Err())
	}
	c.note(true, "broadcasts: SUBSCRIBE and PUBLISH must work on channels that start with %s: %v", prefix+":", err)
}
