package redislink

import (
	"context"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
)

// ErrUnavailable means that Redis gave no usable answer: it is down, slow,
// read-only or full, or forbids the command. After a timeout the command may still have run.
var ErrUnavailable = redisio.ErrUnavailable

// Config says how to treat Redis.
type Config struct {
	// Prefix starts every key and channel. Default "snowshed".
	Prefix string
	// Timeout bounds each call. Default 50ms.
	Timeout time.Duration
	// Instances is the fleet size to assume until Redis has told the real one. Default 1.
	Instances int
	// MaxRate is the whole fleet's budget of commands a second. Default: unlimited.
	MaxRate float64
	// Logger receives changes of health and fleet size. Default slog.Default().
	Logger *slog.Logger
}

// A Link sends commands to one Redis, Sentinel group or Cluster. Concurrent
// commands travel together, none is ever retried, and while a server is down
// its commands fail at once. A heartbeat finds out when it is back.
//
// A Link is safe for concurrent use.
type Link redisio.Link

// New starts a link over client, which must be a *redis.Client (single or
// Sentinel) or a *redis.ClusterClient, and stays the caller's to close. It
// waits briefly for the first heartbeat, and succeeds even if Redis is down.
//
// The link's commands do not pass through the client's hooks. To a Cluster it
// opens connections of its own, with the client's options.
func New(client redis.UniversalClient, cfg Config) (*Link, error) {
	l, err := redisio.New(client, redisio.Config{Prefix: cfg.Prefix, Timeout: cfg.Timeout, Instances: cfg.Instances, MaxRate: cfg.MaxRate, Logger: cfg.Logger})
	return (*Link)(l), err
}

func (l *Link) inner() *redisio.Link { return (*redisio.Link)(l) }

// Close leaves the fleet and stops the link's goroutines.
func (l *Link) Close() { l.inner().Close() }

// Key returns name under the link's prefix.
func (l *Link) Key(name string) string { return l.inner().Key(name) }

// ID tells this instance from the others of its fleet, as the log does.
func (l *Link) ID() string { return l.inner().ID() }

// Command is one Redis command whose keys all lie in one Cluster slot.
type Command struct {
	// Key picks the server.
	Key string
	// Args is the whole command, such as {"get", key}. It must not change afterwards.
	Args []any
}

// Do sends c and waits for its reply, for the link's timeout at most.
// Cancelling ctx does not end the wait: a command once sent takes effect anyway.
func (l *Link) Do(ctx context.Context, c Command) *redis.Cmd {
	return l.inner().Do(ctx, redisio.Command{Key: c.Key, Args: c.Args})
}

// Status is the link's view of Redis at one moment.
type Status struct {
	// Healthy says that every server in use answers and takes writes, and
	// that no command is being refused.
	Healthy bool `json:"healthy"`
	// Hearing says that the fleet's broadcasts arrive.
	Hearing   bool `json:"hearing"`
	FleetSize int  `json:"fleet_size"`
	// Calls counts the commands sent, and Failures those with no usable answer.
	Calls    uint64 `json:"calls"`
	Failures uint64 `json:"failures"`
	// Refusal is Redis's own words while it keeps refusing some or all of our commands.
	Refusal string `json:"refusal,omitempty"`
}

// Status reports on Redis without calling it.
func (l *Link) Status() Status { return Status(l.inner().Status()) }
