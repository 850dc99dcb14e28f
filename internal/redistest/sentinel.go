package redistest

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// MasterName is the name under which a SentinelGroup's master is known.
const MasterName = "primary"

// SentinelGroup is a master, its replica and one sentinel, which gives the
// master up after half a second of silence.
type SentinelGroup struct {
	// Master and Replica are named for the roles in which they start.
	Master, Replica, Sentinel *RealServer

	t     testing.TB
	watch *redis.SentinelClient
}

// Sentinel starts a group and returns once it is able to fail over.
func Sentinel(t testing.TB) *SentinelGroup {
	t.Helper()
	g := &SentinelGroup{t: t, Master: Real(t, "--repl-diskless-sync-delay", "0")}
	masterPort := portOf(g.Master.Addr())
	g.Replica = Replica(t, g.Master) // a sentinel looks for replicas when it starts, and then only every 10 seconds

	g.Sentinel = startReal(t, FreeAddr(t), fmt.Sprintf(`
sentinel monitor %[1]s 127.0.0.1 %[2]s 1
sentinel down-after-milliseconds %[1]s 500
sentinel failover-timeout %[1]s 3000
`, MasterName, masterPort), "--sentinel")
	g.watch = closeWith(t, redis.NewSentinelClient(&redis.Options{Addr: g.Sentinel.Addr()}))
	Eventually(t, "the sentinel knows the replica", func() bool {
		replicas := g.watch.Replicas(context.Background(), MasterName).Val()
		return len(replicas) == 1 && replicas[0]["flags"] == "slave" && replicas[0]["master-link-status"] == "ok"
	})
	return g
}

// Addrs lists the sentinels.
func (g *SentinelGroup) Addrs() []string { return []string{g.Sentinel.Addr()} }

// Client returns a failover client with default options, which is closed with the test.
func (g *SentinelGroup) Client() *redis.Client {
	return closeWith(g.t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: MasterName, SentinelAddrs: g.Addrs()}))
}

// Failover promotes Replica as an operator would, while Master goes on running. It returns once that is done.
func (g *SentinelGroup) Failover() {
	g.t.Helper()
	Eventually(g.t, "the sentinel begins a failover", func() bool { return g.watch.Failover(context.Background(), MasterName).Err() == nil })
	g.AwaitPromotion()
}

// AwaitPromotion returns once the sentinel names Replica as the master.
func (g *SentinelGroup) AwaitPromotion() {
	g.t.Helper()
	Eventually(g.t, "the replica is promoted", func() bool {
		master := g.watch.GetMasterAddrByName(context.Background(), MasterName).Val()
		return len(master) == 2 && net.JoinHostPort(master[0], master[1]) == g.Replica.Addr()
	})
}

func awaitReplication(t testing.TB, s *RealServer, line string) {
	t.Helper()
	client := Client(t, s.Addr())
	Eventually(t, s.Addr()+" reports "+line, func() bool {
		return strings.Contains(client.Info(context.Background(), "replication").Val(), line)
	})
}
