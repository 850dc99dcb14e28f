package redislink

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	maxPending = 16384
	maxBatch   = 256
	// A few pipelines are always allowed in flight; more only while those are slow.
	eagerSenders = 2
	maxSenders   = 8
)

var (
	errTimeout = errors.New("no reply within the timeout")
	errBacklog = errors.New("too many commands are waiting")
)

// server is one Redis master. Callers never touch its sockets: they queue
// calls for a few sender goroutines, which is what bounds their wait on a
// client that ignores contexts, and what lets calls share a round trip.
type server struct {
	link     *Link
	client   *redis.Client
	probeKey string // a key that lies on this server
	health

	mu        sync.Mutex
	pending   []*call
	senders   int
	lastBatch time.Time
	closed    bool
}

// enqueue takes those of calls that are meant for s.
func (s *server) enqueue(calls []call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range calls {
		c := &calls[i]
		if c.server != s {
			continue
		}
		c.queued = true
		switch {
		case s.closed:
			c.abandon(redis.ErrClosed)
		case len(s.pending) >= maxPending:
			c.abandon(errBacklog)
		default:
			s.pending = append(s.pending, c)
		}
	}
	slow := s.senders < maxSenders && time.Since(s.lastBatch) > s.link.timeout/20
	if !s.closed && (s.senders < eagerSenders || slow) {
		s.senders++
		s.lastBatch = time.Now()
		s.link.servers.senders.Go(s.drain)
	}
}

func (s *server) drain() {
	var batch []*call
	for {
		if batch = s.nextBatch(batch[:0]); len(batch) == 0 {
			return
		}
		s.send(batch)
	}
}

// nextBatch fills batch with calls that somebody still waits for. If there
// are none, it retires the sender.
func (s *server) nextBatch(batch []*call) []*call {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, taken := time.Now(), 0
	for ; taken < len(s.pending) && len(batch) < maxBatch; taken++ {
		if c := s.pending[taken]; now.Before(c.trip.deadline.Add(s.link.timeout / 2)) {
			batch = append(batch, c)
		} else {
			c.abandon(errTimeout)
		}
	}
	s.pending = slices.Delete(s.pending, 0, taken)
	if len(batch) == 0 {
		s.senders--
	} else {
		s.lastBatch = now
	}
	return batch
}

// send runs batch. It repeats only commands that Redis says it did not run:
// those for a slot that has moved, and scripts that it does not know.
func (s *server) send(batch []*call) {
	ctx, cancel := context.WithTimeout(s.link.servers.life, s.link.patience())
	defer cancel()

	pipeline(ctx, s.client, batch, false)
	var via redis.Cmdable = s.client
	if cluster := s.link.servers.cluster; cluster != nil {
		if moved := those(batch, (*call).wasMoved); len(moved) > 0 {
			cluster.ReloadState(ctx)
			via = cluster
			pipeline(ctx, via, moved, false)
		}
	}
	pipeline(ctx, via, those(batch, (*call).lacksScript), true)
	for _, c := range batch {
		c.finish()
	}
}

func pipeline(ctx context.Context, client redis.Cmdable, calls []*call, withSource bool) {
	if len(calls) == 0 {
		return
	}
	pipe := client.Pipeline()
	for _, c := range calls {
		args := c.command.Args
		if withSource {
			args = c.command.withSource()
		}
		c.cmd = redis.NewCmd(ctx, args...)
		_ = pipe.Process(ctx, once{c.cmd}) // only queues it
	}
	_, err := pipe.Exec(ctx)
	if !isOutage(err) {
		return
	}
	for _, c := range calls {
		if c.cmd.Err() == nil && c.cmd.Val() == nil { // as when the handshake is refused
			c.cmd.SetErr(err)
		}
	}
}

// once is a command that go-redis does not retry: a script whose reply was
// lost may have run, and would charge twice.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

func those(calls []*call, keep func(*call) bool) (kept []*call) {
	for _, c := range calls {
		if c.cmd.Err() != nil && keep(c) {
			kept = append(kept, c)
		}
	}
	return kept
}

func (c *call) wasMoved() bool {
	return redis.HasErrorPrefix(c.cmd.Err(), "MOVED ") || redis.HasErrorPrefix(c.cmd.Err(), "ASK ")
}

func (c *call) lacksScript() bool {
	return c.command.script != nil && redis.HasErrorPrefix(c.cmd.Err(), "NOSCRIPT")
}

func (s *server) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.down.Store(true)
}
