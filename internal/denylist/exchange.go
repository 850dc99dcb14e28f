package denylist

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/snowshed/snowshed/internal/redislua"
	"github.com/snowshed/snowshed/redislink"
)

const (
	topic = "controls"
	// page bounds the records that one call carries each way, and so its time in Redis.
	page = 128
	// maxPages bounds an exchange that a caller waits for. The rest follows in the background.
	maxPages = 16
	// gather is the pause between exchanges, in which a flood's entries make up a batch.
	gather     = 20 * time.Millisecond
	checkEvery = 700 * time.Millisecond
	// An instance with an empty list that hears broadcasts makes one check in idleChecks.
	idleChecks = 10

	removedText = "-"
	labelPrefix = "+"
)

var (
	//go:embed exchange.lua
	exchangeSource string
	exchangeScript = redislink.NewScript(redislua.Clock + exchangeSource)
)

// position is how far this instance has read Redis's log.
type position struct {
	generation string // changes when Redis loses the list
	cursor     string
}

// Follow reads the fleet's list, if Redis is healthy, and keeps up with it until Close.
func (l *List) Follow() {
	if l.cfg.Link == nil {
		return
	}
	l.follow.Do(func() {
		ctx, cancel := context.WithCancel(context.Background())
		unsubscribe := l.cfg.Link.Subscribe(topic, func(notice string) {
			if notice == l.cfg.Key {
				l.exchangeSoon()
			}
		})
		current := l.exchange(ctx)
		var running sync.WaitGroup
		running.Go(func() { l.keepUp(ctx, current) })
		l.stop = sync.OnceFunc(func() {
			unsubscribe()
			cancel()
			running.Wait()
			if l.hasUnshared() {
				l.exchange(context.Background())
			}
		})
	})
}

// Close stops following, and tries once more to share what is unshared.
func (l *List) Close() {
	l.follow.Do(func() {})
	l.stop()
}

func (l *List) exchangeSoon() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *List) keepUp(ctx context.Context, current bool) {
	tick := time.NewTicker(checkEvery)
	defer tick.Stop()
	var epoch uint64
	for skipped := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-l.wake:
		case <-tick.C:
			if skipped++; current && skipped < idleChecks && l.Empty() && epoch == l.cfg.Link.Epoch() {
				continue
			}
		}
		skipped, epoch = 0, l.cfg.Link.Epoch()
		current = l.exchange(ctx)
		select {
		case <-ctx.Done():
		case <-time.After(gather):
		}
	}
}

// exchange merges with Redis in both directions, and reports whether both now hold the same.
func (l *List) exchange(ctx context.Context) bool {
	if l.cfg.Link == nil {
		return false
	}
	l.exchanging.Lock()
	defer l.exchanging.Unlock()
	for range maxPages {
		more, ok := l.exchangePage(ctx)
		if !more || !ok {
			return ok
		}
	}
	l.exchangeSoon()
	return false
}

func (l *List) exchangePage(ctx context.Context) (more, ok bool) {
	link, stem := l.cfg.Link, l.cfg.Link.Key(l.cfg.Key)
	cursor := l.position.cursor
	if cursor == "" {
		cursor = "0"
	}
	args := []any{l.position.generation, cursor, rand.Text(), l.cfg.Size, page, link.Channel(topic), l.cfg.Key}
	sent, fields := l.nextUnshared()
	call := exchangeScript.Command([]string{stem + ":records", stem + ":log", stem + ":ends"}, append(args, fields...)...)
	call.Exempt = true
	reply, err := link.Do(ctx, call).StringSlice()
	if err != nil || len(reply) == 0 || len(reply)%4 != 0 {
		return false, false
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if lost := reply[1] != ""; lost {
		for id := range l.records.All() {
			l.unshared[id] = struct{}{}
		}
	}
	for id, version := range sent {
		if r, _ := l.records.Load(id); r.version == version {
			delete(l.unshared, id)
		}
	}
	for fields := range slices.Chunk(reply[4:], 4) {
		l.absorb(fields)
	}
	l.position = position{generation: reply[0], cursor: reply[2]}
	return reply[2] != reply[3] || len(l.unshared) > 0, true
}

func (l *List) hasUnshared() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.unshared) > 0
}

// nextUnshared returns the versions of a page of records, and the records as the script takes them.
func (l *List) nextUnshared() (versions map[ID]int64, fields []any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	versions = map[ID]int64{}
	for id := range l.unshared {
		r, _ := l.records.Load(id)
		left := (r.until - l.now()).Milliseconds()
		if left <= 0 {
			delete(l.unshared, id)
			continue
		}
		text := labelPrefix + r.label
		if r.removed {
			text = removedText
		}
		versions[id], fields = r.version, append(fields, hex.EncodeToString(id[:]), r.version, left, text)
		if len(versions) == page {
			break
		}
	}
	return versions, fields
}

// absorb takes in one record from Redis, unless it cannot be read. It expects mu to be held.
func (l *List) absorb(fields []string) {
	raw, errID := hex.DecodeString(fields[0])
	version, errVersion := strconv.ParseInt(fields[1], 10, 64)
	left, errLeft := strconv.ParseInt(fields[2], 10, 64)
	if errID != nil || errVersion != nil || errLeft != nil || len(raw) != len(ID{}) {
		return
	}
	id := ID(raw)
	mine, known := l.records.Load(id)
	if known && mine.version > version {
		l.unshared[id] = struct{}{}
		if mine.until <= l.now() { // it has ended, and so must the older one
			l.store(id, record{version: mine.version, until: l.now() + time.Duration(left)*time.Millisecond, removed: true})
		}
		return
	}
	if known && mine.version == version || !known && (left <= 0 || !l.makeRoom()) {
		return
	}
	delete(l.unshared, id)
	l.store(id, record{
		version: version,
		until:   l.now() + time.Duration(left)*time.Millisecond,
		label:   strings.Clone(strings.TrimPrefix(fields[3], labelPrefix)),
		removed: fields[3] == removedText,
	})
}
