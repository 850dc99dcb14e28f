package redislink

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// Command is one Redis command whose keys all lie in one Cluster slot.
type Command struct {
	// Key picks the server.
	Key string
	// Args is the whole command, such as {"get", key}. It must not change afterwards.
	Args []any
	// Exempt sends the command even when the budget is spent.
	Exempt bool

	script *Script
	probe  bool // sent even to a server that is down
}

// Script is a Lua script, sent by its digest and by its source when Redis lacks it.
type Script struct{ source, digest string }

// NewScript prepares source without calling Redis.
func NewScript(source string) *Script {
	return &Script{source: source, digest: redis.NewScript(source).Hash()}
}

// Command runs the script on keys, which share one Cluster slot.
func (s *Script) Command(keys []string, args ...any) Command {
	c := Command{script: s, Args: make([]any, 0, 3+len(keys)+len(args))}
	c.Args = append(c.Args, "evalsha", s.digest, len(keys))
	for _, key := range keys {
		c.Args = append(c.Args, key)
	}
	c.Args = append(c.Args, args...)
	if len(keys) > 0 {
		c.Key = keys[0]
	}
	return c
}

func (c Command) withSource() []any {
	return slices.Concat([]any{"eval", c.script.source}, c.Args[2:])
}

// Scope is the context of one request. After one of its calls has timed out,
// the others fail at once, so that Redis costs a request one timeout at most.
type Scope struct {
	context.Context
	timedOut atomic.Bool
}

type scopeKey struct{}

// Value implements context.Context.
func (s *Scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

// Do sends c and waits for its reply, for the link's timeout at most.
// Cancelling ctx does not end the wait: a command once sent takes effect anyway.
func (l *Link) Do(ctx context.Context, c Command) *redis.Cmd {
	return l.DoAll(ctx, c)[0]
}

// DoAll is Do for several commands under one timeout. They may run in any
// order, and each succeeds or fails alone.
func (l *Link) DoAll(ctx context.Context, commands ...Command) []*redis.Cmd {
	scope, _ := ctx.Value(scopeKey{}).(*Scope)
	replies := make([]*redis.Cmd, len(commands))
	trip, affordable := newTrip(l.timeout, len(commands)), l.afford(commands, scope)
	for i, c := range commands {
		switch server := l.serverFor(c, scope); {
		case server == nil:
			replies[i] = failed(ErrUnavailable)
		case !c.Exempt && affordable == 0:
			replies[i] = failed(ErrOverBudget)
		default:
			trip.calls[i].prepare(trip, server, c)
			if !c.Exempt {
				affordable--
			}
		}
	}
	trip.start()

	if !trip.wait(l.timeout) && scope != nil {
		scope.timedOut.Store(true)
	}
	for i := range trip.calls {
		if replies[i] == nil {
			replies[i] = l.settle(&trip.calls[i])
		}
	}
	return replies
}

// serverFor returns nil if c must not be sent.
func (l *Link) serverFor(c Command, scope *Scope) *server {
	server := l.servers.forKey(c.Key)
	if server == nil || server.down.Load() && !c.probe || scope != nil && scope.timedOut.Load() {
		return nil
	}
	return server
}

// afford returns how many of the commands that are not exempt may be sent.
func (l *Link) afford(commands []Command, scope *Scope) int {
	if l.budget == nil {
		return len(commands)
	}
	charged := 0
	for _, c := range commands {
		if !c.Exempt && l.serverFor(c, scope) != nil {
			charged++
		}
	}
	return l.budget.spend(charged)
}

// settle turns a sent call into its reply, and tells its server how it went.
func (l *Link) settle(c *call) *redis.Cmd {
	l.calls.Add(1)
	err := errTimeout
	if c.answered.Load() {
		err = c.cmd.Err()
	}
	// A heartbeat has written nothing, whatever its error.
	if err == nil || !c.command.probe && !isOutage(err) {
		c.server.succeeded(c.command.probe)
		return c.cmd
	}
	l.failures.Add(1)
	if !slices.Contains(c.trip.blamed, c.server) {
		c.trip.blamed = append(c.trip.blamed, c.server)
		c.server.failed(c.command.probe, err)
	}
	return failed(fmt.Errorf("%w: %w", ErrUnavailable, err))
}

func failed(err error) *redis.Cmd {
	cmd := redis.NewCmd(context.Background())
	cmd.SetErr(err)
	return cmd
}

// trip is the calls that one caller waits for together.
type trip struct {
	calls    []call
	deadline time.Time
	pending  atomic.Int32
	done     chan struct{}
	blamed   []*server // one late round trip is one failure, however many calls it held
}

func newTrip(timeout time.Duration, calls int) *trip {
	return &trip{calls: make([]call, calls), deadline: time.Now().Add(timeout)}
}

// start hands each server all of its calls at once, so that they share a round trip.
func (t *trip) start() {
	if t.pending.Load() == 0 {
		return
	}
	t.done = make(chan struct{})
	for i := range t.calls {
		if c := &t.calls[i]; c.server != nil && !c.queued {
			c.server.enqueue(t.calls[i:])
		}
	}
}

// wait reports whether every call was answered in time.
func (t *trip) wait(timeout time.Duration) bool {
	if t.done == nil {
		return true
	}
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case <-t.done:
		return true
	case <-timer.C:
	}
	// Waking late means that this process was starved, and the reply is
	// probably in the socket already. That is no reason to distrust Redis.
	if time.Since(t.deadline) > timeout/10 {
		timer.Reset(timeout / 2)
		select {
		case <-t.done:
		case <-timer.C:
		}
	}
	return t.pending.Load() == 0
}

// call is one command on its way. Its sender owns cmd until answered is set.
type call struct {
	trip     *trip
	server   *server
	command  Command
	cmd      *redis.Cmd
	queued   bool
	answered atomic.Bool
}

func (c *call) prepare(t *trip, s *server, command Command) {
	c.trip, c.server, c.command = t, s, command
	t.pending.Add(1)
}

func (c *call) finish() {
	c.answered.Store(true)
	if c.trip.pending.Add(-1) == 0 {
		close(c.trip.done)
	}
}

func (c *call) abandon(err error) {
	c.cmd = failed(err)
	c.finish()
}
