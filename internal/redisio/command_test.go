package redisio_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

func TestConcurrentCallersGetTheirOwnReplies(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		client := redistest.Client(t, s.Addr())
		in := connect(t, client, redisio.Config{})
		var callers sync.WaitGroup
		for caller := range 32 {
			callers.Go(func() {
				own := in.Key(strconv.Itoa(caller))
				for want := 1; want <= 5; want++ {
					replies := in.DoAll(t.Context(), count(own), redisio.Command{Key: own, Args: []any{"echo", own}})
					if n, err := replies[0].Int(); n != want || replies[1].Val() != own {
						t.Errorf("%s: got %d, %v and %v; want %d", own, n, err, replies[1], want)
					}
				}
			})
		}
		callers.Wait()
		redistest.CheckKeys(t, client, "shop:")
	})
}

func TestAnswersAreNotOutages(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		in := connect(t, redistest.Client(t, s.Addr()), redisio.Config{})
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		must(t, in.Do(cancelled, count(key)).Err())
		for range 10 {
			replies := in.DoAll(t.Context(), get("shop:missing"), redisio.Command{Key: key, Args: []any{"hget", key, "f"}}, get(key))
			if !errors.Is(replies[0].Err(), redis.Nil) || !redis.HasErrorPrefix(replies[1].Err(), "WRONGTYPE") || replies[2].Val() != "1" {
				t.Fatalf("got %v, want nil, WRONGTYPE and 1", replies)
			}
		}
		if status := in.Status(); !status.Healthy || status.Failures > 0 {
			t.Errorf("%+v, want no failures", status)
		}
	})
}

func TestFlushedScriptRunsOnce(t *testing.T) {
	redistest.Each(t, func(t *testing.T, s redistest.Server) {
		client := redistest.Client(t, s.Addr())
		in := connect(t, client, redisio.Config{})
		for want := 1; want <= 5; want++ {
			must(t, client.ScriptFlush(t.Context()).Err())
			if n, err := in.do(count(key)).Int(); n != want {
				t.Fatalf("got %d, %v; want %d", n, err, want)
			}
		}
	})
}

func TestTimeoutHoldsAndNothingIsRetried(t *testing.T) {
	t.Parallel()
	eachServer(t, func(t *testing.T, s redistest.Server) {
		client := redistest.Client(t, s.Addr())
		in := connect(t, client, redisio.Config{Timeout: brief})
		in.awaitWrite(key)
		must(t, client.Del(t.Context(), key).Err())

		s.Freeze()
		within(t, time.Second, "a call on a client that would wait 5s", func() {
			if err := in.do(count(key)).Err(); !errors.Is(err, redisio.ErrUnavailable) {
				t.Errorf("got %v, want ErrUnavailable", err)
			}
		})
		time.Sleep(1200 * ms) // time for the socket to give up, and for retries
		s.Thaw()
		in.awaitUp()
		if runs := client.Get(t.Context(), key).Val(); !slices.Contains([]string{"", "1"}, runs) {
			t.Errorf("the script ran %s times", runs)
		}
	})
}

// A client with default options sends a command again when its connection drops.
func TestScriptWhoseReplyIsLostIsNotRetried(t *testing.T) {
	s := redistest.Mini(t)
	proxy := redistest.NewProxy(t, s.Addr())
	direct := redistest.Client(t, s.Addr())
	in := connect(t, redistest.Client(t, proxy.Addr()), redisio.Config{Timeout: 10 * time.Second})
	in.awaitWrite("shop:warm")

	proxy.Slow(time.Second)
	reply := make(chan error, 1)
	go func() { reply <- in.do(count(key)).Err() }()
	redistest.Eventually(t, "the script runs", func() bool { return direct.Get(t.Context(), key).Val() == "1" })
	proxy.Cut()
	proxy.Mend()
	if err, runs := <-reply, direct.Get(t.Context(), key).Val(); !errors.Is(err, redisio.ErrUnavailable) || runs != "1" {
		t.Errorf("got %v after %s runs, want ErrUnavailable after 1", err, runs)
	}
}

func TestRequestWaitsForOneTimeoutOnly(t *testing.T) {
	s := redistest.Mini(t)
	in := connect(t, redistest.Client(t, s.Addr()), redisio.Config{Timeout: brief})
	request, cancel := context.WithCancel(&redisio.Scope{Context: t.Context()})
	defer cancel()
	s.Freeze()
	in.Do(request, get(key))
	s.Thaw()
	in.awaitWrite(key)
	in.wantUnsent(request, get(key))
}

func TestBudgetIsSharedAndSparesExemptCalls(t *testing.T) {
	t.Parallel()
	client := redistest.Client(t, redistest.Mini(t).Addr())
	cfg := redisio.Config{MaxRate: 200}
	in := connect(t, client, cfg)
	connect(t, client, cfg)
	in.awaitFleet(2)

	const ownRate, ownBurst = 100, 10
	sent, began := 0.0, time.Now()
	throughout(t, time.Second, "calls are sent or over budget", func() bool {
		for _, reply := range in.DoAll(t.Context(), slices.Repeat([]redisio.Command{get(key)}, 20)...) {
			if errors.Is(reply.Err(), redis.Nil) {
				sent++
			} else if !errors.Is(reply.Err(), redisio.ErrOverBudget) || !errors.Is(reply.Err(), redisio.ErrUnavailable) {
				return false
			}
		}
		exempt := get(key)
		exempt.Exempt = true
		return errors.Is(in.do(exempt).Err(), redis.Nil) && in.Status().Healthy
	})
	if most := ownRate*time.Since(began).Seconds() + ownBurst; sent > most || sent < ownRate/2 {
		t.Errorf("%v calls were sent, want a little under %.0f", sent, most)
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	client := redistest.Client(t, redistest.FreeAddr(t))
	for field, cfg := range map[string]redisio.Config{
		"Prefix": {Prefix: "{shop}"}, "Timeout": {Timeout: -1}, "Instances": {Instances: -1}, "MaxRate": {MaxRate: math.NaN()},
	} {
		if _, err := redisio.New(client, cfg); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("New(%+v) = %v, want an error that names %s", cfg, err, field)
		}
	}
	for _, client := range []redis.UniversalClient{nil, (*redis.Client)(nil), (*redis.ClusterClient)(nil), new(redis.Ring)} {
		if _, err := redisio.New(client, redisio.Config{}); err == nil {
			t.Errorf("New accepted a %T", client)
		}
	}
}

func BenchmarkConcurrentScripts(b *testing.B) {
	client := redistest.Client(b, redistest.Real(b).Addr())
	in := connect(b, client, redisio.Config{})
	command := count(key)
	must(b, in.do(command).Err())
	for name, call := range map[string]func() *redis.Cmd{
		"link":   func() *redis.Cmd { return in.do(command) },
		"client": func() *redis.Cmd { return client.Do(context.Background(), command.Args...) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetParallelism(16)
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					if err := call().Err(); err != nil {
						b.Error(err)
					}
				}
			})
		})
	}
}
