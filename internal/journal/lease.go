package journal

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"time"

	"github.com/snowshed/snowshed/internal/wait"
)

const (
	leaseFor   = 4 * time.Second
	renewEvery = time.Second
	// A lease ends here this long before it does in Redis.
	leaseMargin = 500 * time.Millisecond

	maxJobBytes = 2 << 20
	maxReadPage = 128
	settlePage  = 64
)

// claimed is a run under a lease.
type claimed struct {
	key       string
	run       Run
	positions []string
	// expired counts the entries at its front that have waited too long.
	expired int
	missing bool
	// once says that it cannot be repeated, and marked that somebody has begun to send it.
	once, marked bool
	failures     failures
	ending       *ending
}

// ending is how a lease ends. See lua/settle.lua.
type ending struct {
	verb         string
	length       int
	delay        time.Duration
	note, detail string
	answer       []byte
}

// claim returns nil if nothing is due, or Redis is away.
func (j *Journal) claim(l *lane) *job {
	j.mu.Lock()
	maxKeys, lastSend := j.cfg.Batch, j.witness.lastSend()
	if l.probing {
		maxKeys = 1
	}
	j.mu.Unlock()

	b := &job{Journal: j, lane: l, token: rand.Text(), began: time.Now()}
	r, err := array(j.run(claimScript, l.name, b.token, leaseFor.Milliseconds(), j.cfg.Batch, maxKeys, maxJobBytes,
		lastSend, holdFor.Milliseconds(), sendGrace.Milliseconds()))
	// Redis may have granted a claim whose reply was lost.
	for unavailable(err) && time.Since(b.began) < leaseFor && wait.Sleep(j.stopping, busyPoll/4) {
		err = j.run(abandonScript, l.name, b.token, leaseFor.Milliseconds()).Err()
	}
	b.redisTime, b.keysInLane, b.doubtBefore = time.UnixMilli(r.number(0)), int(r.number(1)), time.UnixMicro(r.number(3))
	for i := range r.array(2) {
		fields := r.array(2).array(i)
		c := &claimed{key: fields.text(0), failures: parseFailures(fields.text(1)), marked: fields.number(3) == 1}
		tried := fields.text(1) != "" || fields.number(2) == 1 // it has failed, or a lease on it has lapsed
		for at := 4; at < len(fields); at += 3 {
			if c.expired == len(c.run) && b.redisTime.Sub(timeOf(fields.text(at))).Milliseconds() > fields.number(at+2) {
				c.expired++
			}
			c.positions, c.run = append(c.positions, fields.text(at)), append(c.run, Stored{ID: fields.text(at + 1), At: timeOf(fields.text(at)), Tried: tried})
		}
		b.runs = append(b.runs, c)
	}
	if len(b.runs) == 0 {
		return nil
	}
	b.renewed.Store(&b.began)
	return b
}

// read fetches the entries' data in pages, so that no call holds Redis up.
func (b *job) read(ctx context.Context) bool {
	type wanted struct {
		*claimed
		index int
	}
	var left []wanted
	for _, c := range b.runs {
		for i := range c.run {
			left = append(left, wanted{c, i})
		}
	}
	for len(left) > 0 {
		b.mu.Lock()
		page := b.lane.readPage
		b.mu.Unlock()
		args := []any{b.lane.name}
		for _, w := range left[:min(page, len(left))] {
			args = append(args, w.positions[w.index], w.run[w.index].ID)
		}
		found, err := array(b.run(readScript, args...))
		b.mu.Lock()
		b.lane.readPage = min(page+1, maxReadPage)
		if err != nil {
			b.lane.readPage = max(page/4, 1)
		}
		b.mu.Unlock()
		if err != nil && (page == 1 || !wait.Sleep(ctx, busyPoll/2)) {
			return false
		}
		for i, item := range found {
			data, ok := item.(string)
			left[i].run[left[i].index].Data, left[i].missing = []byte(data), left[i].missing || !ok
		}
		left = left[len(found):]
	}
	return true
}

// keepLease renews the lease until ctx ends, and calls lost if it cannot.
func (b *job) keepLease(ctx context.Context, lost func()) {
	for pause := renewEvery; wait.Sleep(ctx, pause); {
		sent := time.Now()
		held, err := b.renew()
		switch pause = renewEvery; {
		case held:
			b.renewed.Store(&sent)
		case b.mustFinish.Load():
			pause = busyPoll
		case err == nil || !b.holdsLease():
			lost()
			return
		default:
			pause = busyPoll
		}
	}
}

func (b *job) renew() (held bool, err error) {
	args := []any{b.lane.name, b.token, leaseFor.Milliseconds()}
	for _, c := range b.runs {
		args = append(args, c.key)
	}
	return b.run(renewScript, args...).Bool()
}

// holdsLease is false in a process that was paused for longer than its lease.
func (b *job) holdsLease() bool { return time.Since(*b.renewed.Load()) < leaseFor-leaseMargin }

// settle records the endings. After a send that the replicas confirmed, they
// confirm its result too. If they do not, the master may have changed, and the new one is told.
func (b *job) settle() {
	b.record()
	if d := b.send.durability; d.Replicas > 0 && b.awaitDurable(Durability{Replicas: d.Replicas}) != nil {
		b.record()
	}
}

// record outwaits an outage of Redis, since a result that is not recorded means a second call, or an uncertain one.
func (b *job) record() {
	receipts, answerBytes := b.receiptBounds()
	failed, pause, known := b.nextRisk()
	risks := ""
	if known {
		risks = strconv.Itoa(failed)
	}
	for page := range slices.Chunk(b.runs, settlePage) {
		args := []any{b.lane.name, b.token, b.cfg.Every.Milliseconds(), receipts, answerBytes, b.sentAt(), b.send.onceID, risks, pause.Milliseconds()}
		for _, c := range page {
			e := c.ending
			args = append(args, c.key, e.verb, e.length, e.delay.Milliseconds(), e.note, e.detail, e.answer)
		}
		r, err := array(b.run(settleScript, args...))
		for try := 1; unavailable(err); try++ {
			if !wait.Sleep(b.stopping, busyPoll/4) && try >= 3 {
				return
			}
			r, err = array(b.run(settleScript, args...))
		}
		if err != nil {
			b.logRarely("cannot record a result in the journal", "error", err)
			continue
		}
		b.mu.Lock()
		b.see(b.lane, parseSighting(r))
		b.mu.Unlock()
	}
}
