package redistest_test

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redistest"
)

// impatient reports each fault as it is, without retries.
func impatient(t *testing.T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1, DialerRetries: 1, ReadTimeout: 300 * time.Millisecond})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func both(t *testing.T, test func(*testing.T, redistest.Server)) {
	t.Run("miniredis", func(t *testing.T) { test(t, redistest.Mini(t)) })
	t.Run("redis-server", func(t *testing.T) { test(t, redistest.Real(t)) })
}

func set(t *testing.T, client redis.Cmdable, key string, ttl time.Duration) {
	t.Helper()
	if err := client.Set(t.Context(), key, "1", ttl).Err(); err != nil {
		t.Fatal(err)
	}
}

func TestKeysExpire(t *testing.T) {
	both(t, func(t *testing.T, s redistest.Server) {
		client := redistest.Client(t, s.Addr())
		set(t, client, "brief", 30*time.Millisecond)
		redistest.Eventually(t, "the key expires", func() bool {
			return errors.Is(client.Get(t.Context(), "brief").Err(), redis.Nil)
		})
	})
}

func TestRestartIsEmpty(t *testing.T) {
	both(t, func(t *testing.T, s redistest.Server) {
		client := redistest.Client(t, s.Addr())
		set(t, client, "key", 0)
		sha := client.ScriptLoad(t.Context(), "return 1").Val()
		s.Kill()
		if impatient(t, s.Addr()).Ping(t.Context()).Err() == nil {
			t.Error("a killed server answered")
		}
		s.Restart()
		if err := client.Get(t.Context(), "key").Err(); !errors.Is(err, redis.Nil) {
			t.Errorf("GET after a restart: %v, want no such key", err)
		}
		if err := client.EvalSha(t.Context(), sha, nil).Err(); !redis.HasErrorPrefix(err, "NOSCRIPT") {
			t.Errorf("EVALSHA after a restart: %v, want NOSCRIPT", err)
		}
	})
}

func TestThawRunsWhatWasSentMeanwhile(t *testing.T) {
	both(t, func(t *testing.T, s redistest.Server) {
		client := impatient(t, s.Addr())
		redistest.Eventually(t, "the key is set", func() bool { return client.Set(t.Context(), "n", 1, 0).Err() == nil })
		s.Freeze()
		s.Freeze()
		if err := client.Incr(t.Context(), "n").Err(); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("INCR while frozen: %v, want a timeout", err)
		}
		s.Thaw()
		redistest.Eventually(t, "the INCR lands", func() bool { return client.Get(t.Context(), "n").Val() == "2" })
	})
}

func TestProxyFaultsAffectOnlyItsClients(t *testing.T) {
	s := redistest.Mini(t)
	proxy := redistest.NewProxy(t, s.Addr())
	direct, proxied := redistest.Client(t, s.Addr()), impatient(t, proxy.Addr())
	for name, fault := range map[string]func(){
		"cut": proxy.Cut, "hung": proxy.Hang, "slow": func() { proxy.Slow(time.Minute) },
	} {
		fault()
		if proxied.Ping(t.Context()).Err() == nil {
			t.Errorf("a %s proxy answered in time", name)
		}
		set(t, direct, "key", 0)
		proxy.Mend()
		redistest.Eventually(t, "the proxy is mended", func() bool { return proxied.Ping(t.Context()).Err() == nil })
	}
}

type complaints struct {
	testing.TB
	lines []string
}

func (c *complaints) Errorf(format string, args ...any) {
	c.lines = append(c.lines, fmt.Sprintf(format, args...))
}

func TestCheckKeysFindsStrayAndEternalKeys(t *testing.T) {
	both(t, func(t *testing.T, s redistest.Server) {
		client := redistest.Client(t, s.Addr())
		set(t, client, "shop:good", time.Hour)
		set(t, client, "shop:eternal", 0)
		set(t, client, "stray", time.Hour)
		got := &complaints{TB: t}
		redistest.CheckKeys(got, client, "shop")
		if len(got.lines) != 2 {
			t.Errorf("complaints: %q, want one each for shop:eternal and stray", got.lines)
		}
	})
}

func TestSentinelPromotesTheReplica(t *testing.T) {
	t.Parallel()
	group := redistest.Sentinel(t)
	group.Master.Kill()
	group.AwaitPromotion()
	set(t, redistest.Client(t, group.Replica.Addr()), "key", 0)
}

func TestClusterPromotesTheReplica(t *testing.T) {
	t.Parallel()
	group := redistest.ClusterWithReplicas(t)
	key := group.KeyOn(1, "key")
	set(t, redistest.Client(t, group.Masters[1].Addr()), key, 0)
	group.Masters[1].Freeze()
	group.AwaitPromotion(1)
	set(t, redistest.Client(t, group.Replicas[1].Addr()), key, 0)
}

func TestSecureServerAdmitsOnlyItsUser(t *testing.T) {
	s := redistest.Secure(t, "~shop:* +@all")
	set(t, s.Client(), "shop:key", 0)
	if err := s.Client().Get(t.Context(), "other").Err(); !redis.HasErrorPrefix(err, "NOPERM") {
		t.Errorf("GET outside the rules: %v, want NOPERM", err)
	}
	if impatient(t, s.Addr()).Ping(t.Context()).Err() == nil {
		t.Error("a client without TLS was answered")
	}
}
