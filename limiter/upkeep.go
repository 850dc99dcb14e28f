package limiter

import (
	"context"
	"hash/maphash"
	"strings"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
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

// announce needs no answer: an instance that misses a broadcast has a new epoch.
func (l *Limiter) announce(ctx context.Context, notice string) {
	channel := l.link.Channel(noticeTopic)
	l.link.Do(ctx, redisio.Command{Key: channel, Args: []any{"publish", channel, notice}, Exempt: true})
}

// hear changes a client's epoch, so that its next request asks Redis again.
func (l *Limiter) hear(notice string) {
	if !strings.HasPrefix(notice, planNotice) && !strings.HasPrefix(notice, resetNotice) {
		return
	}
	l.notices[l.noticesOf(suffixOf(notice))].Add(1)
	if suffix, ok := strings.CutPrefix(notice, resetNotice); ok {
		select {
		case l.resets <- suffix:
		default:
		}
	}
}

func (l *Limiter) noticesOf(suffix string) uint16 {
	return uint16(maphash.String(l.keySeed, suffix) % uint64(len(l.notices))) //nolint:gosec // it is small
}

// keepRedisCurrent does what cannot wait for a key's next request, which may go
// to another instance: it reports what was spent in an outage, writes quotas and
// debts back to a Redis that may have lost them, and forgets what has been reset.
func (l *Limiter) keepRedisCurrent() {
	tick := time.NewTicker(upkeepEvery)
	defer tick.Stop()
	var due []*entry
	for epoch, wasAway := l.link.Epoch(), false; ; {
		select {
		case <-l.closed:
			return
		case <-tick.C:
		}
		l.reviewSpace()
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
		if all {
			epoch, wasAway, due = l.link.Epoch(), false, nil
		}
		if all || len(l.resets) > 0 || len(due) == 0 && l.behind.Swap(false) {
			due = append(l.dueEntries(all), due...)
		}
		for calls, ok := 0, true; ok && calls < upkeepCalls && len(due) > 0 && !l.isClosed() && int64(l.now()) >= l.rationedUntil.Load(); calls++ {
			due[0].mu.Lock()
			if ok = due[0].catchUp(context.Background()); !ok {
				l.behind.Store(true)
			}
			due[0].mu.Unlock()
			due = due[1:]
		}
	}
}

// dueEntries returns those that need a call, the urgent ones first. With all, that is every debt and every quota in use.
func (l *Limiter) dueEntries(all bool) []*entry {
	reset := map[string]bool{}
	for range len(l.resets) {
		reset[<-l.resets] = true
	}
	var urgent, later []*entry
	l.eachEntry(func(e *entry) {
		e.mu.Lock()
		defer e.mu.Unlock()
		b, _ := e.kind.(*bucket)
		c, _ := e.kind.(*counter)
		switch {
		case e.kind.unsent() || reset[suffixOf(e.redisKey)] || all && b != nil && b.debt() > 0 && !b.keyless:
			urgent = append(urgent, e)
		case all && c != nil && c.history != "":
			later = append(later, e)
		}
	})
	return append(urgent, later...)
}
