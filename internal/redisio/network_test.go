package redisio_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

func clientWith(t *testing.T, options redis.Options) *redis.Client {
	client := redis.NewClient(&options)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func bulkGet(key string) redisio.Command {
	c := get(key)
	c.Bulk = true
	return c
}

func TestBulkSparesSmallCalls(t *testing.T) {
	t.Parallel()
	s := redistest.Real(t)
	proxy := redistest.NewProxy(t, s.Addr())
	const timeout = time.Second
	in := connect(t, redistest.Client(t, proxy.Addr()), redisio.Config{Timeout: timeout})
	body := strings.Repeat("x", 100_000)
	must(t, in.do(redisio.Command{Key: key, Args: []any{"set", key, body}}).Err())
	proxy.Throttle(8 * float64(len(body)) / (1.1 * timeout.Seconds()))

	var readers sync.WaitGroup
	var outlastedTimeout atomic.Bool
	for range 8 {
		readers.Go(func() {
			for range 3 {
				if began := time.Now(); in.do(bulkGet(key)).Val() == body && time.Since(began) > timeout {
					outlastedTimeout.Store(true)
				}
			}
		})
	}
	defer func() {
		if readers.Wait(); !outlastedTimeout.Load() {
			t.Error("no large read was given longer than the timeout")
		}
	}()
	throughout(t, 3*timeout, "small calls succeed", func() bool { return in.do(count("shop:small")).Err() == nil && in.Healthy(key) })
}

func TestBulkDoesNotWaitLongerForAHungServer(t *testing.T) {
	t.Parallel()
	s := redistest.Mini(t)
	const timeout = 50 * ms
	in := connect(t, redistest.Client(t, s.Addr()), redisio.Config{Timeout: timeout})
	s.Freeze()
	within(t, 8*timeout, "a large read", func() {
		if err := in.do(bulkGet(key)).Err(); !errors.Is(err, redisio.ErrUnavailable) {
			t.Errorf("got %v, want ErrUnavailable", err)
		}
	})
}

func TestRoundTripsNearTheTimeoutDoNotMakeItFlap(t *testing.T) {
	t.Parallel()
	proxy := redistest.NewProxy(t, redistest.Real(t).Addr())
	in := connect(t, redistest.Client(t, proxy.Addr()), redisio.Config{Timeout: 50 * ms})
	before := in.log.count("redis is unavailable")
	proxy.Slow(45 * ms)
	var callers sync.WaitGroup
	for range 20 {
		callers.Go(func() { throughout(t, 4*time.Second, "calls return", func() bool { return in.do(count(key)) != nil }) })
	}
	callers.Wait()
	if downs := in.log.count("redis is unavailable") - before; downs > 2 {
		t.Errorf("it went down %d times in 4s", downs)
	}
	proxy.Mend()
	within(t, recovery, "recovery", in.awaitUp)
}

func TestRequestDoesNotWaitForManySlowCalls(t *testing.T) {
	t.Parallel()
	proxy := redistest.NewProxy(t, redistest.Real(t).Addr())
	const timeout = time.Second
	in := connect(t, redistest.Client(t, proxy.Addr()), redisio.Config{Timeout: timeout})
	request := &redisio.Scope{Context: t.Context()}
	for range 50 {
		must(t, in.Do(request, count(key)).Err())
	}
	proxy.Slow(timeout * 8 / 10)
	within(t, 2500*ms, "ten slow calls", func() {
		for range 10 {
			in.Do(request, count(key))
		}
	})
}

func TestSlowCredentialsProviderConnects(t *testing.T) {
	t.Parallel()
	s := redistest.Real(t, "--requirepass", "token")
	in := connect(t, clientWith(t, redis.Options{
		Addr: s.Addr(), ContextTimeoutEnabled: true,
		CredentialsProviderContext: func(ctx context.Context) (user, password string, err error) {
			select {
			case <-time.After(700 * ms):
			case <-ctx.Done():
			}
			return "", "token", ctx.Err()
		},
	}), redisio.Config{Timeout: brief})
	in.awaitWrite(key)
	in.awaitBroadcast(key, "signed in", in)
}

// tracer counts the commands that name a key of ours, as a tracing hook would see them.
type tracer struct{ seen atomic.Int32 }

func (*tracer) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *tracer) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		h.see(cmd)
		return next(ctx, cmd)
	}
}

func (h *tracer) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		h.see(cmds...)
		return next(ctx, cmds)
	}
}

func (h *tracer) see(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if strings.Contains(cmd.String(), "shop:") {
			h.seen.Add(1)
		}
	}
}

func TestClientsHooksSeeOnlyTheApplicationsCommands(t *testing.T) {
	t.Parallel()
	client, hook := redistest.Client(t, redistest.Mini(t).Addr()), new(tracer)
	client.AddHook(hook)
	in := connect(t, client, redisio.Config{})
	in.awaitWrite(key)
	must(t, client.Get(t.Context(), key).Err())
	if seen := hook.seen.Load(); seen != 1 {
		t.Errorf("the hook saw %d commands, want only the application's one", seen)
	}
}
