package redisio_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redistest"
)

func TestFleetSizeFollowsItsMembers(t *testing.T) {
	t.Parallel()
	type fleet struct {
		server      redistest.Server
		lastsWay    *redistest.Proxy
		first, last *instance
	}
	for name, test := range map[string]func(*testing.T, fleet){
		"leaving": func(t *testing.T, f fleet) {
			f.last.Close()
			within(t, 4*time.Second, "noticing", func() { f.first.awaitFleet(2) })
		},
		"cut off": func(t *testing.T, f fleet) {
			f.lastsWay.Cut()
			f.first.awaitFleet(2)
			if size := f.last.FleetSize(); size != 3 {
				t.Errorf("the instance that is cut off counts %d, want 3 still", size)
			}
		},
		"empty restart": func(t *testing.T, f fleet) {
			f.server.Restart()
			throughout(t, 3*time.Second, "the fleet is 3", func() bool { return f.first.FleetSize() == 3 && f.last.FleetSize() == 3 })
		},
	} {
		inParallel(t, name, func(t *testing.T) {
			eachServer(t, func(t *testing.T, s redistest.Server) {
				f := fleet{server: s, lastsWay: redistest.NewProxy(t, s.Addr())}
				client := redistest.Client(t, s.Addr())
				f.first = connect(t, client, redisio.Config{})
				connect(t, client, redisio.Config{})
				connect(t, client, redisio.Config{Prefix: "other"})
				f.last = connect(t, redistest.Client(t, f.lastsWay.Addr()), redisio.Config{Instances: 10})
				within(t, 1500*ms, "learning the size", func() {
					f.first.awaitFleet(3)
					f.last.awaitFleet(3)
				})
				test(t, f)
			})
		})
	}
}

func TestProcessCountsOnceBesideAGateway(t *testing.T) {
	t.Parallel()
	eachServer(t, func(t *testing.T, s redistest.Server) {
		client := redistest.Client(t, s.Addr())
		// This is how instances of every version count.
		members := func() int64 { return client.ZCard(t.Context(), "shop:{fleet}").Val() }
		awaitMembers := func(want int64) {
			t.Helper()
			redistest.Eventually(t, "the fleet has its members", func() bool { return members() == want })
		}
		early := connect(t, client, redisio.Config{})
		gateway := connect(t, client, redisio.Config{Gateway: true})
		late := connect(t, redistest.Client(t, s.Addr()), redisio.Config{})
		throughout(t, 500*ms, "the process counts once", func() bool {
			return members() == 1 && early.FleetSize() == 1 && gateway.FleetSize() == 1 && late.FleetSize() == 1
		})
		early.awaitBroadcast(key, "still apart", late)

		second := connect(t, client, redisio.Config{Gateway: true})
		early.awaitFleet(2)
		second.Close()
		awaitMembers(1)
		gateway.Close()
		awaitMembers(2)
		redistest.CheckKeys(t, client, "shop:")
	})
}

func TestGatewayInAnotherProcessDoesNotStandForALink(t *testing.T) {
	t.Parallel()
	s := redistest.Mini(t)
	startChild(t, s.Addr())
	connect(t, redistest.Client(t, s.Addr()), redisio.Config{}).awaitFleet(2)
}

func TestBroadcastsReachTheirTopicInTheirFleet(t *testing.T) {
	t.Parallel()
	eachServer(t, func(t *testing.T, s redistest.Server) {
		client := redistest.Client(t, s.Addr())
		sender, peer := connect(t, client, redisio.Config{}), connect(t, client, redisio.Config{})
		stranger := connect(t, client, redisio.Config{Prefix: "other"})
		var strays atomic.Int32
		peer.Subscribe("controls", func(string) { strays.Add(1) })
		cancel := peer.Subscribe("tags", func(string) { strays.Add(1) })
		cancel()

		sender.awaitBroadcast(key, "product:42", peer)
		sender.awaitBroadcast(key, "product:42", sender)
		time.Sleep(250 * ms) // the heartbeat that overlapped the start may still move the epoch
		epoch := peer.Epoch()
		throughout(t, time.Second, "the epoch stands", func() bool { return peer.Epoch() == epoch })
		if strays.Load() > 0 || stranger.heard.String() != "" {
			t.Error("a broadcast reached another topic, another fleet or a cancelled subscriber")
		}
	})
}

func TestEpochChangesWhenBroadcastsMayBeMissed(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*redistest.Proxy){
		"hung":               (*redistest.Proxy).Hang,
		"cut":                (*redistest.Proxy).Cut,
		"cut between writes": func(p *redistest.Proxy) { p.Cut(); p.Mend() },
	} {
		inParallel(t, name, func(t *testing.T) {
			proxy := redistest.NewProxy(t, redistest.Mini(t).Addr())
			in := connect(t, redistest.Client(t, proxy.Addr()), redisio.Config{Timeout: brief})
			epoch := in.Epoch()
			fault(proxy)
			redistest.Eventually(t, "the epoch changes", func() bool { return in.Epoch() != epoch })
			proxy.Mend()
			in.awaitBroadcast(key, "mended", in)
		})
	}
}
