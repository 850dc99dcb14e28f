package redisio_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

// subscriptions watches a client's connections for SUBSCRIBE.
type subscriptions struct {
	count  atomic.Int32
	repeat atomic.Pointer[func()] // sends the latest one again
}

func (w *subscriptions) client(t *testing.T, addr string) *redis.Client {
	return clientWith(t, redis.Options{Addr: addr, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return watchedConn{conn, w}, nil
	}})
}

type watchedConn struct {
	net.Conn
	*subscriptions
}

func (c watchedConn) Write(p []byte) (int, error) {
	if command := bytes.Clone(p); bytes.Contains(p, []byte("\r\nsubscribe\r\n")) {
		c.count.Add(1)
		c.repeat.Store(new(func() { _, _ = c.Conn.Write(command) }))
	}
	return c.Conn.Write(p)
}

// After a MOVING push go-redis subscribes anew, and Redis's confirmation is all that we see of it.
func TestRepeatedSubscriptionIsAGap(t *testing.T) {
	t.Parallel()
	var watched subscriptions
	in := connect(t, watched.client(t, redistest.Real(t).Addr()), redisio.Config{})
	time.Sleep(250 * ms) // the heartbeat that overlapped the start may still move the epoch
	epoch := in.Epoch()
	(*watched.repeat.Load())()
	redistest.Eventually(t, "the epoch changes", func() bool { return in.Epoch() != epoch })
	in.awaitUp()
}

func TestRefusedSubscriptionIsTriedLessAndLess(t *testing.T) {
	t.Parallel()
	s := redistest.Real(t)
	admin := redistest.Client(t, s.Addr())
	must(t, admin.Do(t.Context(), "acl", "setuser", "default", "-subscribe").Err())
	var watched subscriptions
	in := start(t, watched.client(t, s.Addr()), redisio.Config{})
	time.Sleep(time.Second) // New has waited for another
	if tries, status := watched.count.Load(), in.Status(); tries > 5 || !status.Healthy || !strings.Contains(status.Refusal, "NOPERM") {
		t.Errorf("%d tries in 2s, and %+v", tries, status)
	}
	must(t, admin.Do(t.Context(), "acl", "setuser", "default", "+subscribe").Err())
	in.awaitUp()
	if refusal := in.Status().Refusal; refusal != "" {
		t.Errorf("the refusal stays: %s", refusal)
	}
}

func TestClusterBroadcastsArriveOnceEvenIfItsBusLosesThem(t *testing.T) {
	t.Parallel()
	redistest.NeedVersion(t, 7)
	group := redistest.Cluster(t, "--enable-debug-command", "yes")
	in := connect(t, group.Client(), redisio.Config{})
	var masters []*redis.Client
	for _, master := range group.Masters {
		masters = append(masters, redistest.Client(t, master.Addr()))
	}
	publishOnEach := func(text string) {
		for i, master := range masters {
			payload := fmt.Sprint(text, i)
			for range 2 {
				must(t, master.Publish(t.Context(), in.Channel("tags"), payload).Err())
			}
			redistest.Eventually(t, payload+" is heard", func() bool { return in.heard.count(payload) >= 2 })
		}
		throughout(t, 100*ms, "no copy is delivered", func() bool { return in.heard.count(text) == 2*len(masters) })
	}
	publishOnEach("passed on")

	published := func() (n int) {
		for _, master := range masters {
			_, sent, _ := strings.Cut(master.ClusterInfo(t.Context()).Val(), "cluster_stats_messages_publish_sent:")
			var one int
			_, _ = fmt.Sscan(sent, &one)
			n += one
		}
		return n
	}
	began, before := time.Now(), published()
	time.Sleep(time.Second)
	if sent, echoes := published()-before, int(time.Since(began).Seconds())+1; sent > echoes*(len(masters)-1) {
		t.Errorf("heartbeats put %d messages on the Cluster's bus in %v", sent, time.Since(began))
	}

	const publishPacket = 4
	for _, master := range masters {
		must(t, master.Do(t.Context(), "debug", "drop-cluster-packet-filter", publishPacket).Err())
	}
	publishOnEach("lost")

	epoch := in.Epoch()
	must(t, masters[2].ClientKillByFilter(t.Context(), "type", "pubsub").Err())
	redistest.Eventually(t, "a gap at one master changes the epoch", func() bool { return in.Epoch() != epoch })
	in.awaitUp()

	for _, master := range masters {
		must(t, master.Do(t.Context(), "acl", "setuser", "default", "-publish").Err())
	}
	redistest.Eventually(t, "a forbidden PUBLISH shows", func() bool { return !in.Status().Hearing && in.Status().Refusal != "" })
}

func BenchmarkEpoch(b *testing.B) {
	in := connect(b, redistest.Client(b, redistest.Mini(b).Addr()), redisio.Config{})
	b.Run("Epoch", func(b *testing.B) {
		for b.Loop() {
			in.Epoch()
		}
	})
	b.Run("EpochAt", func(b *testing.B) {
		for now := time.Now(); b.Loop(); {
			in.EpochAt(now)
		}
	})
}
