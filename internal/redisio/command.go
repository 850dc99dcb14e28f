package redisio

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
	// Bulk marks a command whose reply may be larger than 32 KiB. One whose
	// arguments are that large needs no mark. Bulk travels apart from other
	// commands, may take 500ms longer than the timeout while the server answers
	// those, and never makes it count as down.
	Bulk bool

	script  *Script
	purpose purpose
	part    bool // see Script.Part
}

// Exempted returns c with Exempt set.
func (c Command) Exempted() Command {
	c.Exempt = true
	return c
}

// purpose tells the link's own commands, which are sent even to a server that is down.
type purpose uint8

const (
	work       purpose = iota
	heartbeat          // it writes, and can bring a server back
	inspection         // it says nothing of the server's health
)

// bytes estimates the size of the command and its reply.
func (c Command) bytes() (n int) {
	for _, arg := range c.Args {
		switch arg := arg.(type) {
		case string:
			n += len(arg)
		case []byte:
			n += len(arg)
		}
	}
	if c.Bulk {
		n += 2 * bulkBytes
	}
	return n
}

// name is the same for all uses of one command or script.
func (c Command) name() (name string) {
	if c.script != nil {
		return c.script.digest
	}
	if len(c.Args) > 0 {
		name, _ = c.Args[0].(string)
	}
	return name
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

// Do sends c and waits for its reply, for the link's timeout at most (but see Bulk).
// Cancelling ctx does not end the wait: a command once sent takes effect anyway.
func (l *Link) Do(ctx context.Context, c Command) *redis.Cmd {
	return l.DoAll(ctx, c)[0]
}

// DoAll is Do for several commands under one timeout. They may run in any
// order, and each succeeds or fails alone.
func (l *Link) DoAll(ctx context.Context, commands ...Command) []*redis.Cmd {
	scope, _ := ctx.Value(scopeKey{}).(*Scope)
	replies := make([]*redis.Cmd, len(commands))
	trip, affordable := newTrip(l, len(commands)), l.afford(commands, scope)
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

	scope.waited(trip, trip.wait())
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
	if server == nil || server.down.Load() && c.purpose == work || !scope.allows(c) {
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
	server, v := c.lane.server, classify(err, c.command.script)
	switch {
	case c.command.purpose == inspection:
		return failed(err)
	case c.command.purpose == heartbeat && err == nil:
		server.heartbeatSucceeded(c.ended - c.trip.began)
		return c.cmd
	case c.command.purpose == heartbeat || v == outage: // a heartbeat has written nothing, whatever its error
		c.blame(err)
	default:
		began, ended := l.refusals.note(c, err, v)
		if began != "" {
			l.log.Warn("redis refuses a command; carrying on without it", "server", server.addr(), "cause", began)
		} else if ended != "" {
			l.log.Info("redis accepts a command again", "server", server.addr(), "was", ended)
		}
		if v == answer {
			server.succeeded()
			return c.cmd
		}
	}
	l.failures.Add(1)
	if v == scriptError && c.command.purpose == work {
		return c.cmd
	}
	return failed(fmt.Errorf("%w: %w", ErrUnavailable, err))
}

// blame holds a failure against the call's server, unless it was only late, and
// that is explained: it is bulk, or the server went on answering others in time.
func (c *call) blame(err error) {
	t, server := c.trip, c.lane.server
	othersAnswered := server.repliedInTime.Load() > int64(t.began+t.link.timeout/4)
	if !isReply(err) && c.lane == &server.bulk || errors.Is(err, errTimeout) && othersAnswered || slices.Contains(t.blamed, server) {
		return
	}
	t.blamed = append(t.blamed, server)
	server.failed(c.command.purpose == heartbeat, err)
}

func failed(err error) *redis.Cmd {
	cmd := redis.NewCmd(context.Background())
	cmd.SetErr(err)
	return cmd
}
