package redisio

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	maxPending    = 16384
	maxBatch      = 256
	maxBatchBytes = 256 << 10
)

var (
	errTimeout = errors.New("no reply within the timeout")
	errBacklog = errors.New("too many commands are waiting")
)

// lane is a queue of calls to one server. Callers never touch a socket: a few
// sender goroutines do, which is what bounds the wait on a client that ignores
// contexts, and what lets calls share a round trip.
type lane struct {
	server *server
	pipe   pipe
	// eager pipelines are always allowed in flight; more only while those are slow.
	eager, maxSenders int

	mu        sync.Mutex
	pending   []*call
	senders   int
	lastBatch time.Duration
	closed    bool
}

// enqueue takes those of calls that are meant for ln.
func (ln *lane) enqueue(calls []call) {
	link := ln.server.link
	ln.mu.Lock()
	defer ln.mu.Unlock()
	for i := range calls {
		c := &calls[i]
		if c.lane != ln {
			continue
		}
		c.queued = true
		switch {
		case ln.closed:
			c.abandon(redis.ErrClosed)
		case len(ln.pending) >= maxPending:
			c.abandon(errBacklog)
		default:
			ln.pending = append(ln.pending, c)
		}
	}
	now := link.now()
	slow := ln.senders < ln.maxSenders && now-ln.lastBatch > link.timeout/20
	if !ln.closed && (ln.senders < ln.eager || slow) {
		ln.senders++
		ln.lastBatch = now
		link.servers.senders.Go(ln.drain)
	}
}

func (ln *lane) drain() {
	var batch []*call
	for {
		if batch = ln.nextBatch(batch[:0]); len(batch) == 0 {
			return
		}
		ln.send(batch)
	}
}

// nextBatch fills batch with calls that somebody still waits for. If there
// are none, it retires the sender.
func (ln *lane) nextBatch(batch []*call) []*call {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	now, taken, bytes := ln.server.link.now(), 0, 0
	for ; taken < len(ln.pending) && len(batch) < maxBatch && bytes < maxBatchBytes; taken++ {
		if c := ln.pending[taken]; c.trip.over.Load() {
			c.abandon(errTimeout)
		} else {
			batch, bytes = append(batch, c), bytes+c.bytes
		}
	}
	ln.pending = slices.Delete(ln.pending, 0, taken)
	if len(batch) == 0 {
		ln.senders--
	} else {
		ln.lastBatch = now
	}
	return batch
}

// send runs batch. It repeats only commands that Redis says it did not run:
// parts of a merged call, those for a slot that has moved, and scripts that it does not know.
func (ln *lane) send(batch []*call) {
	s := ln.server
	ctx, cancel := context.WithTimeout(s.link.servers.life, ln.pipe.patience)
	defer cancel()

	began, via := s.link.now(), ln.pipe.exec
	calls, merged := ln.merge(batch)
	if run(ctx, via, calls, false) {
		now := s.link.now()
		s.replied.Store(int64(now))
		if now-began <= s.link.timeout {
			s.repliedInTime.Store(int64(now))
		}
	}
	run(ctx, via, ln.split(merged), false)
	if moved := those(batch, (*call).wasMoved); len(moved) > 0 {
		if cluster := s.link.servers.cluster; cluster != nil {
			cluster.reloadSlots(ctx)
			via = cluster.exec
			run(ctx, via, moved, false)
		} else {
			s.provedToBeACluster(moved[0].command.Key, moved[0].cmd.Err())
		}
	}
	run(ctx, via, those(batch, (*call).lacksScript), true)
	for _, c := range batch {
		c.finish()
	}
}

func (ln *lane) close() {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.closed = true
}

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
