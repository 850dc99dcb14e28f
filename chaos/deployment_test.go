package chaos

import (
	"context"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redistest"
)

// deployment is a Redis of some shape. Every client has default options.
type deployment struct {
	connect func() redis.UniversalClient
	admin   redis.UniversalClient

	redistest.Server // the only one, or Sentinel's first master
	sentinel         *redistest.SentinelGroup
	cluster          *redistest.ClusterGroup
	ways             []*redistest.Proxy // one for each instance
}

func single(t *testing.T, s redistest.Server) *deployment {
	connect := func() redis.UniversalClient { return redistest.Client(t, s.Addr()) }
	return &deployment{Server: s, connect: connect, admin: connect()}
}

func miniredis(t *testing.T) *deployment { return single(t, redistest.Mini(t)) }

func redisServer(t *testing.T) *deployment { return single(t, redistest.Real(t)) }

// secured has the ACL rules that docs/redis.md gives, and KEYS for the rig.
func secured(t *testing.T) *deployment {
	s := redistest.Secure(t, "~shop:* resetchannels &shop:* +@all -@dangerous +info +keys")
	return &deployment{Server: s, connect: func() redis.UniversalClient { return s.Client() }, admin: s.Client()}
}

func killed(deploy func(*testing.T) *deployment) func(*testing.T) *deployment {
	return func(t *testing.T) *deployment {
		d := deploy(t)
		d.Kill()
		return d
	}
}

// proxied gives each instance a way of its own to Redis.
func proxied(deploy func(*testing.T) *deployment) func(*testing.T) *deployment {
	return func(t *testing.T) *deployment {
		d := deploy(t)
		d.connect = func() redis.UniversalClient {
			way := redistest.NewProxy(t, d.Addr())
			d.ways = append(d.ways, way)
			return redistest.Client(t, way.Addr())
		}
		return d
	}
}

func sentinel(t *testing.T) *deployment {
	g := redistest.Sentinel(t)
	return &deployment{Server: g.Master, sentinel: g, connect: func() redis.UniversalClient { return g.Client() }, admin: g.Client()}
}

func cluster(t *testing.T) *deployment {
	g := redistest.Cluster(t)
	return &deployment{cluster: g, connect: func() redis.UniversalClient { return g.Client() }, admin: g.Client()}
}

func (r *rig) command(args ...any) {
	r.t.Helper()
	r.must(r.redis.admin.Do(context.Background(), args...).Err())
}
