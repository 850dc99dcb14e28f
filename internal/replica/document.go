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

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redislua"
)

const documentLife = 30 * 24 * time.Hour

// swapScript stores a ledger, if one is offered and Redis still has the version that it was
// made from. It returns the time, the version, and the ledger if that is not the one the caller has.
var swapScript = redisio.NewScript(redislua.Clock + `
local known, offered, ledger, life, channel = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local version = redis.call('HGET', KEYS[1], 'version') or ''
if ledger ~= '' and version == known then
  redis.call('HSET', KEYS[1], 'version', offered, 'ledger', ledger)
  redis.pcall('PUBLISH', channel, offered)
  version = offered
end
redis.call('PEXPIRE', KEYS[1], life)
return {whole(micros()), version, version ~= known and redis.call('HGET', KEYS[1], 'ledger') or ''}`)

// Document is the Format of a short set. Redis holds it as one JSON text, the ledger. An instance
// replaces that whole, unless another has done so since it read it. It then reads, and tries again.
type Document struct {
	// Key is its Redis key, after the link's prefix.
	Key string
	// Log hears of a text that cannot be read.
	Log *slog.Logger

	// These are what Redis last held, and its clock in microseconds at readAt.
	version string
	stored  ledger
	now     int64
	readAt  time.Time
	// merged is all the ledgers that were read. It differs from stored once Redis has lost something.
	merged ledger
}

// A ledger has room for only so many removals, so the oldest are pruned. An instance that missed
// one must not bring the decision back. So the ledger keeps the newest stamp that it has pruned,
// its floor. With a floor of 100, a shared decision of stamp 40 that the ledger lacks has ended.
type ledger struct {
	Records map[string]entry `json:"records"`
	Floor   int64            `json:"floor,omitempty"`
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
	var text []byte
	if next := d.with(offer); !next.equal(d.stored) {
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
	if reply[1] == d.version {
		return news{now: d.now}, nil
	}
	d.version, d.stored = reply[1], ledger{}
	if err := json.Unmarshal([]byte(cmp.Or(reply[2], "{}")), &d.stored); err != nil {
		d.Log.Warn("the "+d.Key+" in Redis cannot be read; keeping this instance's own", "error", err)
		d.stored = ledger{}
	}
	records := d.mergeStored()
	return news{records: records, fromStart: true, more: !d.merged.equal(d.stored), now: d.now}, nil
}

// with returns the ledger that Redis should hold.
func (d *Document) with(offer map[string]Record) ledger {
	next := ledger{Records: map[string]entry{}, Floor: d.merged.Floor}
	maps.Copy(next.Records, d.merged.Records)
	for key, r := range offer {
		if next.hasPruned(key, r.version) {
			if r.removed {
				continue
			}
			// mergeStored has ended all that was pruned, so this one was decided here and never shared.
			r.version = next.Floor + 1
		}
		if r.version > next.Records[key].Stamp {
			next.Records[key] = d.entryOf(r)
		}
	}
	return next
}

// mergeStored takes in the ledger that was just read. It returns all records, and a removal for each that was pruned.
func (d *Document) mergeStored() map[string]Record {
	next, records := ledger{Records: map[string]entry{}, Floor: max(d.merged.Floor, d.stored.Floor)}, map[string]Record{}
	for key, e := range d.merged.Records {
		if d.stored.hasPruned(key, e.Stamp) {
			records[key] = Record{version: e.Stamp, removed: true}
		} else {
			next.Records[key] = e
		}
	}
	for key, e := range d.stored.Records {
		if !d.merged.hasPruned(key, e.Stamp) && e.Stamp >= next.Records[key].Stamp {
			next.Records[key] = e
		}
	}
	for key, e := range next.Records {
		records[key] = d.recordOf(e)
	}
	d.merged = next
	return records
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

func (l *ledger) equal(other ledger) bool {
	return l.Floor == other.Floor && maps.Equal(l.Records, other.Records)
}

func (l *ledger) hasPruned(key string, stamp int64) bool {
	_, has := l.Records[key]
	return !has && stamp <= l.Floor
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
