package redisio_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

// A go-redis pool that has been refused often dials only once a second.
const recovery = 2 * time.Second

func TestNobodyWaitsInAnOutageAndRecoveryIsFound(t *testing.T) {
	t.Parallel()
	eachOutage(t, func(t *testing.T, o outage) {
		eachServer(t, func(t *testing.T, s redistest.Server) {
			in := connect(t, redistest.Client(t, s.Addr()), redisio.Config{Timeout: brief})
			o.begin(s)
			for range 3 {
				in.do(get(key))
			}
			if in.Healthy(key) || in.Status().Healthy {
				t.Errorf("after three failures: %+v, want unhealthy", in.Status())
			}
			in.awaitLog("redis is unavailable")
			in.wantUnsent(t.Context(), count(key))
			throughout(t, time.Second, "the link is down", func() bool { return !in.Healthy(key) })

			epoch := in.Epoch()
			o.end(s)
			within(t, recovery, "recovery", in.awaitUp)
			in.awaitWrite(key)
			in.awaitBroadcast(key, "back", in)
			if in.Epoch() == epoch {
				t.Error("the epoch outlasted an outage")
			}
		})
	})
}

func TestStartsWithoutRedis(t *testing.T) {
	t.Parallel()
	eachOutage(t, func(t *testing.T, o outage) {
		eachServer(t, func(t *testing.T, s redistest.Server) {
			o.begin(s)
			var in *instance
			within(t, 2*time.Second, "New", func() {
				in = start(t, redistest.Client(t, s.Addr()), redisio.Config{Timeout: brief, Instances: 5})
			})
			in.awaitDown(key)
			if in.FleetSize() != 5 {
				t.Errorf("FleetSize() = %d, want the configured 5", in.FleetSize())
			}
			o.end(s)
			within(t, recovery, "recovery", in.awaitUp)
			in.awaitFleet(1)
		})
	})
}

func TestRedisThatOnlyReadsDoesNotFlap(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct{ begin, end []any }{
		"full":              {[]any{"config", "set", "maxmemory", 1}, []any{"config", "set", "maxmemory", 0}},
		"short of replicas": {[]any{"config", "set", "min-replicas-to-write", 1}, []any{"config", "set", "min-replicas-to-write", 0}},
		"read-only":         {[]any{"replicaof", "127.0.0.1", portOf(redistest.FreeAddr(t))}, []any{"replicaof", "no", "one"}},
		"without scripts":   {[]any{"acl", "setuser", "default", "-@scripting"}, []any{"acl", "setuser", "default", "+@all"}},
		"fleet key taken":   {[]any{"set", "shop:{fleet}", "text"}, []any{"del", "shop:{fleet}"}},
	} {
		inParallel(t, name, func(t *testing.T) {
			if name == "short of replicas" {
				redistest.NeedVersion(t, 7) // older ones let scripts write all the same
			}
			client := redistest.Client(t, redistest.Real(t).Addr())
			in := connect(t, client, redisio.Config{})
			must(t, client.Do(t.Context(), fault.begin...).Err())
			redistest.Eventually(t, "the link goes down although reads succeed", func() bool {
				return errors.Is(in.do(get(key)).Err(), redisio.ErrUnavailable)
			})
			throughout(t, time.Second, "the link is down", func() bool { return !in.Healthy(key) })
			must(t, client.Do(t.Context(), fault.end...).Err())
			within(t, recovery, "recovery", in.awaitUp)
			in.awaitLog("redis is back")
			if downs, ups := in.log.count("redis is unavailable"), in.log.count("redis is back"); downs != 1 || ups != 1 {
				t.Errorf("went down %d times and up %d, want once each", downs, ups)
			}
		})
	}
}

func TestOneFailedRoundTripIsOneFailure(t *testing.T) {
	client := redistest.Client(t, redistest.Real(t).Addr())
	in := connect(t, client, redisio.Config{})
	must(t, client.Do(t.Context(), "acl", "setuser", "default", "-get").Err())
	replies := in.DoAll(t.Context(), get(key), get(key), get(key), get(key))
	if !errors.Is(replies[3].Err(), redisio.ErrUnavailable) || in.log.count("redis is unavailable") > 0 {
		t.Errorf("got %v, want ErrUnavailable from a link that stays up", replies[3].Err())
	}
}

func TestCloseStopsEverything(t *testing.T) {
	for name, fault := range map[string]func(redistest.Server){
		"healthy": func(redistest.Server) {}, "killed": redistest.Server.Kill, "frozen": redistest.Server.Freeze,
	} {
		t.Run(name, func(t *testing.T) {
			s := redistest.Real(t)
			client := redistest.Client(t, s.Addr())
			before := goleak.IgnoreCurrent()
			in := connect(t, client, redisio.Config{Timeout: brief})
			fault(s)
			var callers sync.WaitGroup
			for range 16 {
				callers.Go(func() {
					for range 20 {
						in.do(count(key))
					}
				})
			}
			within(t, 3*time.Second, "Close", in.Close)
			callers.Wait()
			if in.Healthy(key) || in.Status().Hearing {
				t.Errorf("after Close: %+v", in.Status())
			}
			in.wantUnsent(t.Context(), get(key))
			redistest.Eventually(t, "no goroutine is left", func() bool { return goleak.Find(before) == nil })
			if name == "healthy" {
				must(t, client.Ping(t.Context()).Err())
			}
		})
	}
}
