package limiter

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/redislink"
)

const (
	upkeepEvery = 100 * time.Millisecond
	// upkeepCalls bounds the calls of one round, to spare a Redis that is only just back.
	upkeepCalls = 200

	noticeTopic = "controls"
	// A notice is one of these, and then a client's suffix.
	resetNotice = keyspace + "reset:"
	planNotice  = keyspace + "plan:"

	maxResets = 10_000
)

// resets collects the keys that some instance has reset.
type resets struct {
	// heard is part of the epoch, so that a key that is being refused asks Redis again.
	heard atomic.Uint64

	mu       sync.Mutex
	suffixes map[string]bool
}

func (l *Limiter) hear(notice string) {
	if suffix, ok := strings.CutPrefix(notice, resetNotice); ok {
		l.resets.add(suffix)
	} else if suffix, ok := strings.CutPrefix(notice, planNotice); ok {
		l.planChangesOf(suffix).Add(1)
	}
}

func (r *resets) add(suffix string) {
	r.heard.Add(1)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.suffixes == nil {
		r.suffixes = map[string]bool{}
	}
	if len(r.suffixes) < maxResets {
		r.suffixes[suffix] = true
	}
}

func (r *resets) take() (suffixes map[string]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	suffixes, r.suffixes = r.suffixes, nil
	return suffixes
}

// announce needs no answer: an instance that misses a broadcast has a new epoch.
func (l *Limiter) announce(ctx context.Context, notice string) {
	channel := l.link.Channel(noticeTopic)
	l.link.Do(ctx, redislink.Command{Key: channel, Args: []any{"publish", channel, notice}, Exempt: true})
}

// keepRedisCurrent does what cannot wait for a key's next request, which may go
// to another instance: it reports what was spent in an outage, writes quotas back
// to a Redis that may have lost them, and forgets what has been reset.
func (l *Limiter) keepRedisCurrent() {
	tick := time.NewTicker(upkeepEvery)
	defer tick.Stop()
	var due []func() bool
	for epoch, wasAway := l.link.Epoch(), false; ; {
		select {
		case <-l.closed:
			return
		case <-tick.C:
		}
		l.reviewRoom()
		status := l.link.Status()
		if !status.Healthy {
			wasAway = true
			continue
		}
		if status.Hearing {
			l.noteRedisReached()
		}
		// Without broadcasts the epoch changes all the time, and says nothing of the data.
		all := wasAway || status.Hearing && epoch != l.link.Epoch()
		if reset := l.resets.take(); all || reset != nil || len(due) == 0 && l.behind.Swap(false) {
			if all {
				epoch, wasAway, due = l.link.Epoch(), false, nil
			}
			due = append(l.dueCalls(all, reset), due...)
		}
		for calls := 0; calls < upkeepCalls && len(due) > 0 && !l.isClosed() && int64(l.now()) >= l.rationedUntil.Load(); calls++ {
			done := due[0]()
			due = due[1:]
			if !done {
				l.behind.Store(true)
				break
			}
		}
	}
}

// dueCalls returns a call for each entry that needs one, the urgent ones first.
// With all, that is every quota in use.
func (l *Limiter) dueCalls(all bool, reset map[string]bool) []func() bool {
	var urgent, later []func() bool
	visitBucket := func(b *bucket) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if !b.calls.keyless && (b.account.unsent() || all && b.debt() > 0 || reset[suffixOf(b.redisKey)]) {
			urgent = append(urgent, b.catchUp)
		}
	}
	l.keyed.each(visitBucket)
	l.global.each(visitBucket)
	l.counters.each(func(c *counter) {
		c.mu.Lock()
		defer c.mu.Unlock()
		switch {
		case time.Now().UnixNano() >= c.ends:
		case c.unsent() || reset[c.suffix]:
			urgent = append(urgent, c.catchUp)
		case all && c.taken > 0:
			later = append(later, c.catchUp)
		}
	})
	return append(urgent, later...)
}

func (b *bucket) catchUp() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance(b.rule.limiter.now())
	return b.calls.free() && b.refresh(context.Background())
}

func (c *counter) catchUp() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.calls.free() && c.exchange(context.Background(), 0, 0, 0)
}
