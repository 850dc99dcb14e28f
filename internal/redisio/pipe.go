package redisio

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// signInAllowance is the time that the application's own code gets for a new
// connection, such as to fetch a token from a cloud service.
const signInAllowance = 5 * time.Second

// pipe sends pipelines on a client's pool, past the hooks that the application
// has added. A tracing hook would copy every cached body into a span, and make
// spans of heartbeats that belong to no request.
type pipe struct {
	exec     redis.ProcessPipelineHook
	patience time.Duration // for one batch, with a new connection if it needs one
}

// newPipe bounds each read and write by timeout.
func newPipe(node *redis.Client, timeout time.Duration) pipe {
	var last lastHook
	node.WithTimeout(timeout).AddHook(&last) // on a copy, which shares the node's pool
	p, opt := pipe{exec: last.next, patience: timeout}, node.Options()
	if opt.CredentialsProvider != nil || opt.CredentialsProviderContext != nil || opt.StreamingCredentialsProvider != nil || opt.OnConnect != nil {
		p.patience += signInAllowance
	}
	return p
}

// lastHook is added after all others, so what comes next is go-redis itself.
type lastHook struct {
	next redis.ProcessPipelineHook
	once sync.Once // go-redis asks again for each connection's handshake
}

func (*lastHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*lastHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h *lastHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	h.once.Do(func() { h.next = next })
	return next
}

// run sends calls as one pipeline, and reports whether Redis replied.
func run(ctx context.Context, exec redis.ProcessPipelineHook, calls []*call, withSource bool) (replied bool) {
	if len(calls) == 0 {
		return false
	}
	cmds := make([]redis.Cmder, len(calls))
	for i, c := range calls {
		args := c.command.Args
		if withSource {
			args = c.command.withSource()
		}
		c.cmd = redis.NewCmd(ctx, args...)
		cmds[i] = once{c.cmd}
	}
	err := exec(ctx, cmds)
	if classify(err, nil) == outage {
		for _, c := range calls {
			if c.cmd.Err() == nil && c.cmd.Val() == nil { // as when the handshake is refused
				c.cmd.SetErr(err)
			}
		}
	}
	return err == nil || isReply(err)
}

// once is a command that go-redis does not retry: a script whose reply was
// lost may have run, and would charge twice.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }
