// Package redisio is the link to Redis as the stages use it, with scripts, broadcasts and
// what Redis says of itself. Package redislink is its public face, and explains its rules.
package redisio

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/defaults"
)

var (
	// ErrUnavailable means that Redis gave no usable answer: it is down, slow,
	// read-only or full, or forbids the command. After a timeout the command may still have run.
	ErrUnavailable = errors.New("redis is unavailable")
	// ErrOverBudget means that a command was not sent, because of
	// Config.MaxRate. It matches ErrUnavailable too.
	ErrOverBudget = fmt.Errorf("%w: the budget of calls is spent", ErrUnavailable)
)

// Config is redislink.Config, with one more field.
type Config struct {
	Prefix    string
	Timeout   time.Duration
	Instances int
	MaxRate   float64
	Logger    *slog.Logger
	// Gateway marks a gateway's own link. The other links of its process and prefix then do not add to the fleet's size.
	Gateway bool
}

// A Link sends commands to one Redis, Sentinel group or Cluster. Concurrent
// commands travel together, none is ever retried, and while a server is down
// its commands fail at once. A heartbeat finds out when it is back.
//
// A Link is safe for concurrent use.
type Link struct {
	prefix  string
	id      string
	kind    string // g for a gateway's link, and l for any other
	started time.Time
	timeout time.Duration
	log     *slog.Logger

	servers  *topology
	fleet    *fleet
	bus      *bus
	budget   *budget
	refusals refusals
	beatSoon chan struct{}

	calls, failures atomic.Uint64

	life      context.Context
	stop      context.CancelFunc
	beating   sync.WaitGroup
	feeds     sync.WaitGroup
	closeOnce sync.Once
}

// New is redislink.New.
func New(client redis.UniversalClient, cfg Config) (*Link, error) {
	switch {
	case strings.ContainsAny(cfg.Prefix, "{}"):
		return nil, errors.New("redislink: Prefix cannot hold braces, which Redis Cluster reads as a hash tag")
	case cfg.Timeout < 0:
		return nil, errors.New("redislink: Timeout is negative")
	case cfg.Instances < 0:
		return nil, errors.New("redislink: Instances is negative")
	case !(cfg.MaxRate >= 0):
		return nil, errors.New("redislink: MaxRate is negative")
	}
	l := &Link{
		prefix:   cmp.Or(cfg.Prefix, defaults.RedisPrefix),
		id:       rand.Text()[:16],
		kind:     "l",
		started:  time.Now(),
		timeout:  cmp.Or(cfg.Timeout, defaults.RedisTimeout),
		log:      cmp.Or(cfg.Logger, slog.Default()),
		fleet:    newFleet(max(cfg.Instances, 1)),
		beatSoon: make(chan struct{}, 1),
	}
	if cfg.Gateway {
		l.kind = "g"
	}
	l.log = l.log.With("instance", l.id)
	l.refusals.all = map[refused]*refusal{}
	var err error
	l.servers, err = newTopology(l, client)
	if err != nil {
		return nil, err
	}
	l.budget = newBudget(cfg.MaxRate, l.FleetSize())
	l.bus = newBus(l)
	l.life, l.stop = context.WithCancel(context.Background())
	l.beating.Go((&heart{Link: l}).run)

	select {
	case <-l.bus.firstHeard:
	case <-time.After(min(4*l.timeout, time.Second)):
	}
	return l, nil
}

// Close leaves the fleet and stops the link's goroutines.
func (l *Link) Close() {
	l.closeOnce.Do(func() {
		l.stop()
		l.beating.Wait()
		l.leaveFleet()
		l.servers.close()
		l.feeds.Wait()
	})
}

// Key returns name under the link's prefix.
func (l *Link) Key(name string) string { return l.prefix + ":" + name }

// ID tells this instance from the others of its fleet.
func (l *Link) ID() string { return l.id }

// FleetSize is the number of instances that share the prefix, as last known.
func (l *Link) FleetSize() int { return int(l.fleet.size.Load()) }

// Healthy reports whether the server that holds key is being called.
func (l *Link) Healthy(key string) bool {
	s := l.servers.forKey(key)
	return s != nil && !s.down.Load()
}

// Status has the fields of redislink.Status.
type Status struct {
	Healthy, Hearing bool
	FleetSize        int
	Calls, Failures  uint64
	Refusal          string
}

// Status reports on Redis without calling it.
func (l *Link) Status() Status {
	known := l.servers.all()
	refusal := l.refusals.lasting()
	healthy := len(known) > 0 && refusal == ""
	for _, s := range known {
		healthy, refusal = healthy && !s.down.Load(), cmp.Or(s.whyDown(), refusal)
	}
	return Status{
		Healthy:   healthy,
		Hearing:   l.bus.hearing(),
		FleetSize: l.FleetSize(),
		Calls:     l.calls.Load(),
		Failures:  l.failures.Load(),
		Refusal:   cmp.Or(refusal, l.bus.refusal()),
	}
}

// patience bounds the work on a socket that a caller has given up on. It is
// longer than the timeout so that a slow handshake can still yield a connection.
func (l *Link) patience() time.Duration { return max(l.timeout, 500*time.Millisecond) }

// now is the time since the link started, by the monotonic clock.
func (l *Link) now() time.Duration { return time.Since(l.started) }
