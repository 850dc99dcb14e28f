package denylist

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/internal/redislua"
	"github.com/snowshed/snowshed/internal/replica"
	"github.com/snowshed/snowshed/redislink"
)

const (
	// page bounds the records that one call carries each way, and so its time in Redis.
	page = 128
	// Clients can fill a list that evicts, so it gets one part in memoryPart of Redis's
	// maxmemory, at about recordBytes for each. Further entries stay on their instance.
	memoryPart, recordBytes = 8, 400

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

// round sends a page of this instance's changes, and takes in a page of the fleet's.
func (l *List) round(ctx context.Context) (more bool, err error) {
	link, stem := l.cfg.Link, l.cfg.Link.Key(l.cfg.Key)
	cursor := l.position.cursor
	if cursor == "" {
		cursor = "0"
	}
	sent, fields := l.nextUnshared()
	room := int64(math.MaxInt32)
	if l.cfg.Evict && len(sent) > 0 {
		if most := link.ServerInfo(stem).MaxMemory; most > 0 {
			room = most / memoryPart / recordBytes
		}
	}
	args := []any{l.position.generation, cursor, rand.Text(), l.cfg.Size, page, link.Channel(replica.Topic), l.cfg.Key, room}
	call := exchangeScript.Command([]string{stem + ":records", stem + ":log", stem + ":ends"}, append(args, fields...)...)
	call.Exempt = true
	reply, err := link.Do(ctx, call).StringSlice()
	if err != nil {
		return false, err
	}
	if len(reply) == 0 || len(reply)%4 != 0 {
		return false, fmt.Errorf("denylist: Redis answered with %d values", len(reply))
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
	return reply[2] != reply[3] || len(l.unshared) > 0, nil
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
