package replica

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/snowshed/snowshed/internal/redislua"
	"github.com/snowshed/snowshed/redislink"
)

const documentLife = 30 * 24 * time.Hour

// swapScript stores a ledger, if one is offered and Redis still has the version that it was
// made from. It returns the time, the version, and the ledger if that is not the one the caller has.
var swapScript = redislink.NewScript(redislua.Clock + `
local known, offered, ledger, life, channel = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local version = redis.call('HGET', KEYS[1], 'version') or ''
if ledger ~= '' and version == known then
  redis.call('HSET', KEYS[1], 'version', offered, 'ledger', ledger)
  redis.pcall('PUBLISH', channel, offered)
  version = offered
end
redis.call('PEXPIRE', KEYS[1], life)
return {whole(micros()), version, version ~= known and redis.call('HGET', KEYS[1], 'ledger') or ''}`)

// Document is the Format of a short set. Redis holds it as one JSON text, which an instance reads and replaces whole.
type Document struct {
	// Key is its Redis key, after the link's prefix.
	Key string
	// Log hears of a text that cannot be read.
	Log *slog.Logger

	// These are what Redis last held, and its clock in microseconds at readAt.
	version string
	ledger  ledger
	now     int64
	readAt  time.Time
}

type ledger struct {
	Records map[string]entry `json:"records"`
	// Floor is the newest stamp that was pruned. An older record that the ledger
	// lacks has ended, so an instance that was long away cannot bring it back.
	Floor int64 `json:"floor,omitempty"`
}

// entry is a Record as it is stored. Its times are on Redis's clock, and an Until of 0 is Never.
type entry struct {
	Stamp   int64  `json:"stamp"`
	Value   string `json:"value,omitempty"`
	Until   int64  `json:"until,omitempty"`
	Deleted bool   `json:"deleted,omitempty"`
}

// concerns takes a version for a notice. Those of others hold a colon.
func (d *Document) concerns(notice string) bool { return !strings.Contains(notice, ":") }

func (d *Document) exchange(ctx context.Context, cfg *Config, offer map[string]Record) (got news, err error) {
	got.records = map[string]Record{}
	next := ledger{Records: map[string]entry{}, Floor: d.ledger.Floor}
	maps.Copy(next.Records, d.ledger.Records)
	for key, r := range offer {
		switch stored, known := next.Records[key]; {
		case !known && r.version <= next.Floor:
			got.records[key] = Record{version: r.version, Until: r.Until, removed: true}
		case r.version > stored.Stamp:
			next.Records[key] = d.entryOf(r)
		}
	}
	var text []byte
	if !maps.Equal(next.Records, d.ledger.Records) {
		next.prune(cfg.Size, d.now)
		text, _ = json.Marshal(next) // strings and integers always encode
	}
	call := swapScript.Command([]string{cfg.Link.Key(d.Key)}, d.version, rand.Text(), text, documentLife.Milliseconds(), cfg.Link.Channel(topic))
	reply, err := cfg.Link.Do(ctx, call.Exempted()).StringSlice()
	if err != nil {
		return got, err
	}
	if len(reply) != 3 {
		return got, fmt.Errorf("replica: Redis answered with %d values", len(reply))
	}

	d.now, d.readAt = number(reply[0]), time.Now()
	got.now, got.fromStart = d.now, reply[1] != d.version
	if got.fromStart {
		d.version, d.ledger = reply[1], ledger{}
		if err := json.Unmarshal([]byte(cmp.Or(reply[2], "{}")), &d.ledger); err != nil {
			d.Log.Warn("the "+d.Key+" in Redis cannot be read; keeping this instance's own", "error", err)
			d.ledger = ledger{}
		}
		for key, e := range d.ledger.Records {
			got.records[key] = d.recordOf(e)
		}
	}
	return got, nil
}

func (d *Document) entryOf(r Record) entry {
	e := entry{Stamp: r.version, Value: r.Text, Deleted: r.removed}
	if !r.removed && !r.Until.Equal(Never) {
		e.Until = d.now + r.Until.Sub(d.readAt).Microseconds()
	}
	return e
}

func (d *Document) recordOf(e entry) Record {
	r := Record{version: e.Stamp, Text: e.Value, Until: Never, removed: e.Deleted}
	if e.Until != 0 {
		r.Until = d.readAt.Add(time.Duration(e.Until-d.now) * time.Microsecond)
	}
	return r
}

// prune drops the oldest entries that are no longer in force, until at most size are left.
func (l *ledger) prune(size int, now int64) {
	byAge := func(a, b string) int { return cmp.Compare(l.Records[a].Stamp, l.Records[b].Stamp) }
	for _, key := range slices.SortedFunc(maps.Keys(l.Records), byAge) {
		if e := l.Records[key]; len(l.Records) > size && (e.Deleted || e.Until != 0 && e.Until <= now) {
			l.Floor = max(l.Floor, e.Stamp)
			delete(l.Records, key)
		}
	}
}
