package redislink

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

const (
	failuresToGoDown = 3
	// Heartbeats count apart, or the reads that a read-only Redis still
	// answers would keep it up.
	missedBeatsToGoDown = 2
)

// health is whether a server is called. Any run of failures takes it down,
// and only a heartbeat, which writes, brings it back.
type health struct {
	down        atomic.Bool
	failures    atomic.Int32
	missedBeats atomic.Int32
}

func (s *server) succeeded(heartbeat bool) {
	if s.failures.Load() != 0 {
		s.failures.Store(0)
	}
	if !heartbeat {
		return
	}
	s.missedBeats.Store(0)
	if s.down.CompareAndSwap(true, false) {
		s.link.bus.epoch.Add(1)
		s.link.log.Info("redis is back", "server", s.client.Options().Addr)
	}
}

func (s *server) failed(heartbeat bool, cause error) {
	tooMany := s.failures.Add(1) >= failuresToGoDown
	if heartbeat && s.missedBeats.Add(1) >= missedBeatsToGoDown {
		tooMany = true
	}
	if tooMany {
		s.goDown(cause)
	}
}

func (s *server) goDown(cause error) {
	if s.down.CompareAndSwap(false, true) {
		s.link.log.Warn("redis is unavailable; carrying on without it", "server", s.client.Options().Addr, "cause", cause)
		s.link.beatNow()
	}
}

// outageReplies are the errors by which a Redis that answers says that it cannot work.
var outageReplies = []string{
	"OOM ", "READONLY ", "LOADING ", "MASTERDOWN ", "CLUSTERDOWN ", "TRYAGAIN ", "BUSY ", "MISCONF ",
	"NOREPLICAS ", "NOAUTH ", "WRONGPASS ", "NOPERM ", "MOVED ", "max number of clients",
}

// isOutage tells Redis's trouble from an answer to the command, such as nil or WRONGTYPE.
func isOutage(err error) bool {
	if err == nil || errors.Is(err, redis.Nil) {
		return false
	}
	if _, isReply := errors.AsType[redis.Error](err); !isReply {
		return true
	}
	// Redis 6 wraps the errors of scripts in text of its own.
	return slices.ContainsFunc(outageReplies, func(reply string) bool { return strings.Contains(err.Error(), reply) })
}
