package replica

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redislua"
)

const (
	// Clients can fill a set that evicts, so it gets one part in memoryPart of Redis's
	// maxmemory, at about recordBytes for each. Further records stay on their instance.
	memoryPart, recordBytes = 8, 400

	removedText, textPrefix = "-", "+"
)

var (
	//go:embed log.lua
	logSource string
	logScript = redisio.NewScript(redislua.Clock + logSource)
)

// IDOf stands for a client's key within a scope, and does not reveal it.
func IDOf(scope, key string) string {
	var room [256]byte
	sum := sha256.Sum256(append(append(append(room[:0], scope...), 0), key...))
	return string(sum[:16])
}

// Log is the Format of a set that can be long. Redis keeps its records in the
// order of their changes, and an instance reads on from where it stopped, a page at a time.
type Log struct {
	// Key starts its Redis keys, after the link's prefix. It must hold a hash tag.
	Key string

	generation string // changes when Redis loses the log
	cursor     int64
}

func (l *Log) concerns(notice string) bool { return notice == l.Key }

func (l *Log) exchange(ctx context.Context, cfg *Config, offer map[string]Record) (got news, err error) {
	stem, room := cfg.Link.Key(l.Key), int64(math.MaxInt32)
	if cfg.Evict && len(offer) > 0 {
		if most := cfg.Link.ServerInfo(stem).MaxMemory; most > 0 {
			room = most / memoryPart / recordBytes
		}
	}
	args := []any{l.generation, l.cursor, rand.Text(), cfg.Size, page, cfg.Link.Channel(topic), l.Key, room}
	for id, r := range offer {
		text := textPrefix + r.Text
		if r.removed {
			text = removedText
		}
		args = append(args, hex.EncodeToString([]byte(id)), r.version, max(1, time.Until(r.Until).Milliseconds()), text)
	}
	call := logScript.Command([]string{stem + ":records", stem + ":log", stem + ":ends"}, args...)
	reply, err := cfg.Link.Do(ctx, call.Exempted()).StringSlice()
	if err != nil {
		return got, err
	}
	if len(reply)%4 != 1 || len(reply) < 5 {
		return got, fmt.Errorf("replica: Redis answered with %d values", len(reply))
	}

	got = news{records: map[string]Record{}, fromStart: reply[1] != "", more: reply[2] != reply[3], now: number(reply[4])}
	l.generation, l.cursor = reply[0], number(reply[2])
	for fields := range slices.Chunk(reply[5:], 4) {
		if id, err := hex.DecodeString(fields[0]); err == nil {
			got.records[string(id)] = Record{
				version: number(fields[1]), Until: time.Now().Add(time.Duration(number(fields[2])) * time.Millisecond),
				Text: strings.Clone(strings.TrimPrefix(fields[3], textPrefix)), removed: fields[3] == removedText,
			}
		}
	}
	return got, nil
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
