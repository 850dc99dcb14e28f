package redisio

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// DoEvenIfFull is Do for a command that reads, or that makes room. It is sent
// to a server that counts as down for lack of memory, and outside the budget.
//
// A Cluster's TRYAGAIN is not held against the server: only c's slot is moving.
func (l *Link) DoEvenIfFull(c Command) *redis.Cmd {
	s := l.servers.forKey(c.Key)
	if s == nil || !s.answers() {
		return failed(ErrUnavailable)
	}
	sent := s.call(c)
	if sent.answered.Load() && (redis.HasErrorPrefix(sent.cmd.Err(), "TRYAGAIN") || sent.wasMoved()) {
		l.calls.Add(1)
		l.failures.Add(1)
		return failed(fmt.Errorf("%w: %w", ErrUnavailable, sent.cmd.Err()))
	}
	return l.settle(sent)
}

// answers reports whether the server is up, or only full.
func (s *server) answers() bool { return !s.down.Load() || strings.Contains(s.whyDown(), "OOM ") }

// call sends c whatever the server's health, and waits for it.
func (s *server) call(c Command) *call {
	t := newTrip(s.link, 1)
	t.calls[0].prepare(t, s, c)
	t.start()
	t.wait()
	return &t.calls[0]
}

// writeEvenIfFull relies on this rule: Redis lets a script finish once it has begun to write, and DEL is always allowed.
const writeEvenIfFull = `
redis.call('DEL', KEYS[1])
return redis.call('SET', KEYS[1], '', 'PX', ARGV[1])`

// AwaitDurable returns nil once all that key's server has done so far has
// reached so many replicas and, with onDisk, the append-only file of the server
// and of those replicas (Redis 7.2 and later). It writes to key, which expires.
//
// It takes a connection for as long as it waits, so callers should share one
// call. A failure is not held against the server.
func (l *Link) AwaitDurable(key string, replicas int, onDisk bool, timeout time.Duration) error {
	s := l.servers.forKey(key)
	if s == nil || !s.answers() {
		return ErrUnavailable
	}
	pipe := s.node.pipe(timeout + l.patience())
	ctx, cancel := context.WithTimeout(l.life, pipe.patience)
	defer cancel()
	ms := max(timeout.Milliseconds(), 1)
	wait := redis.NewCmd(ctx, "wait", replicas, ms)
	if onDisk {
		wait = redis.NewCmd(ctx, "waitaof", 1, replicas, ms)
	}
	// Redis waits only for the writes of the same connection, and for those before them.
	write := redis.NewCmd(ctx, "eval", writeEvenIfFull, 1, key, memberFor.Milliseconds())
	l.calls.Add(2)
	if err := cmp.Or(pipe.exec(ctx, []redis.Cmder{once{write}, once{wait}}), wait.Err()); err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}

	reached, _ := wait.Int64()
	if counts, _ := wait.Int64Slice(); len(counts) == 2 {
		if reached = counts[1]; counts[0] == 0 {
			return fmt.Errorf("%w: the append-only file was not synced in %v", ErrUnavailable, timeout)
		}
	}
	if reached < int64(replicas) {
		return fmt.Errorf("%w: %d of %d replicas confirmed in %v", ErrUnavailable, reached, replicas, timeout)
	}
	return nil
}
