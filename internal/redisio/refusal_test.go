package redisio_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

func TestACLWithoutStringsIsAnOutageInRedissWords(t *testing.T) {
	t.Parallel()
	for _, rule := range []string{"-@string", "-get"} {
		inParallel(t, rule, func(t *testing.T) {
			client := redistest.Client(t, redistest.Real(t).Addr())
			in := connect(t, client, redisio.Config{})
			must(t, client.Do(t.Context(), "acl", "setuser", "default", rule).Err())
			in.awaitDown(key)
			in.awaitLog("script")
			if status := in.Status(); status.Healthy || !strings.Contains(status.Refusal, "script") {
				t.Errorf("%+v, want Redis's refusal", status)
			}
			must(t, client.Do(t.Context(), "acl", "setuser", "default", "+@all").Err())
			in.awaitUp()
			if refusal := in.Status().Refusal; refusal != "" {
				t.Errorf("the refusal stays: %s", refusal)
			}
		})
	}
}

func TestLastingRefusalShowsAndSparesOtherCommands(t *testing.T) {
	t.Parallel()
	script := redisio.NewScript(`return redis.call('HINCRBY', KEYS[1], 'n', 1)`).Command([]string{"shop:hash"})
	direct := redisio.Command{Key: "shop:hash", Args: []any{"hincrby", "shop:hash", "n", 1}}
	forbid, allow := []any{"acl", "setuser", "default", "-@hash"}, []any{"acl", "setuser", "default", "+@all"}
	for name, test := range map[string]struct {
		command     redisio.Command
		begin, end  []any
		unavailable bool
	}{
		"forbidden":             {direct, forbid, allow, true},
		"forbidden in a script": {script, forbid, allow, true},
		"error in a script":     {script, []any{"set", "shop:hash", "text"}, []any{"del", "shop:hash"}, false},
	} {
		inParallel(t, name, func(t *testing.T) {
			client := redistest.Client(t, redistest.Real(t).Addr())
			in := connect(t, client, redisio.Config{})
			must(t, client.Do(t.Context(), test.begin...).Err())
			var err error
			throughout(t, 1200*ms, "it fails alone", func() bool {
				err = in.do(test.command).Err()
				return err != nil && errors.Is(err, redisio.ErrUnavailable) == test.unavailable && in.do(count(key)).Err() == nil
			})
			in.do(test.command)
			status := in.Status()
			if status.Healthy || status.Failures == 0 || status.Refusal == "" || !strings.Contains(err.Error(), status.Refusal) {
				t.Errorf("%+v, after %v", status, err)
			}
			must(t, client.Do(t.Context(), test.end...).Err())
			redistest.Eventually(t, "the refusal ends", func() bool { return in.do(test.command).Err() == nil && in.Status().Healthy })
			if warnings := in.log.count("level=WARN"); warnings != 1 || in.log.count("redis refuses a command") != 1 {
				t.Errorf("%d warnings, want one of the refusal", warnings)
			}
		})
	}
}

func TestScriptsOwnErrorIsAnAnswer(t *testing.T) {
	t.Parallel()
	in := connect(t, redistest.Client(t, redistest.Real(t).Addr()), redisio.Config{})
	in.do(redisio.NewScript(`return redis.error_reply('SOLDOUT none left')`).Command([]string{key}))
	if status := in.Status(); status.Failures > 0 {
		t.Errorf("%+v, want no failure", status)
	}
}

func TestShardGivenAsASingleServerIsNamed(t *testing.T) {
	t.Parallel()
	group := redistest.Cluster(t)
	for _, master := range group.Masters {
		in := start(t, redistest.Client(t, master.Addr()), redisio.Config{Timeout: brief})
		in.awaitLog("cluster:")
		throughout(t, 450*time.Millisecond, "it is down, and says why", func() bool {
			return !in.Healthy(key) && strings.Contains(in.Status().Refusal, "cluster:")
		})
	}
}
