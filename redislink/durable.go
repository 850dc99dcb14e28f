package redislink

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// AwaitDurable returns nil once all that key's server has done so far has
// reached so many replicas and, with onDisk, the append-only file of the server
// and of those replicas (Redis 7.2 and later). It writes to key, which expires.
//
// It takes a connection for as long as it waits, so callers should share one
// call. A failure is not held against the server.
func (l *Link) AwaitDurable(key string, replicas int, onDisk bool, timeout time.Duration) error {
	s := l.serverFor(Command{Key: key}, nil)
	if s == nil {
		return ErrUnavailable
	}
	pipe := newPipe(s.client, timeout+l.patience())
	ctx, cancel := context.WithTimeout(l.life, pipe.patience)
	defer cancel()
	ms := max(timeout.Milliseconds(), 1)
	wait := redis.NewCmd(ctx, "wait", replicas, ms)
	if onDisk {
		wait = redis.NewCmd(ctx, "waitaof", 1, replicas, ms)
	}
	// Redis waits only for the writes of the same connection, and for those before them.
	write := redis.NewCmd(ctx, "set", key, "", "px", memberFor.Milliseconds())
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
