package controls

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// maxRecords bounds decisions in force and remembered deletions together.
const maxRecords = 4 * maxEntries

// record is the latest decision about one key. Its times are microseconds on the fleet's clock.
type record struct {
	Stamp   int64  `json:"stamp"`
	Value   string `json:"value,omitempty"`
	Until   int64  `json:"until,omitempty"`
	Deleted bool   `json:"deleted,omitempty"`

	deadline time.Time // Until, on this machine's clock
	unshared bool      // made here, and not yet seen in Redis
}

// compare is a total order, so that every instance picks the same winner.
func (r record) compare(other record) int {
	return cmp.Or(
		cmp.Compare(r.Stamp, other.Stamp),
		falseFirst(r.Deleted, other.Deleted),
		cmp.Compare(r.Value, other.Value),
		cmp.Compare(r.Until, other.Until),
	)
}

func (r record) inForce(now time.Time) bool {
	return !r.Deleted && (r.Until == 0 || now.Before(r.deadline))
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// ledger is one copy of the decisions.
type ledger struct {
	Records map[string]record `json:"records"`
	// Floor is the newest stamp that was pruned. An older record that this
	// ledger lacks was ended, so a long-absent instance cannot bring it back.
	Floor int64 `json:"floor,omitempty"`
}

func newLedger() ledger { return ledger{Records: map[string]record{}} }

func (l *ledger) write(key string, r record) {
	r.Stamp = max(r.Stamp, l.Records[key].Stamp+1, l.Floor+1)
	r.unshared = true
	l.Records[key] = r
	l.prune()
}

func (l *ledger) merge(other ledger, clock fleetClock) {
	for key, mine := range l.Records {
		if _, known := other.Records[key]; known || mine.Stamp > other.Floor {
			continue
		}
		if mine.unshared {
			mine.Stamp = other.Floor + 1
			l.Records[key] = mine
		} else {
			delete(l.Records, key)
		}
	}
	for key, theirs := range other.Records {
		mine, known := l.Records[key]
		switch order := theirs.compare(mine); {
		case !known && theirs.Stamp <= l.Floor:
		case order > 0:
			if theirs.Until != 0 {
				theirs.deadline = clock.local(theirs.Until)
			}
			l.Records[key] = theirs
		case known && order == 0:
			mine.unshared = false
			l.Records[key] = mine
		}
	}
	l.Floor = max(l.Floor, other.Floor)
	l.prune()
}

// prune drops the oldest records that no longer apply.
func (l *ledger) prune() {
	excess := len(l.Records) - maxRecords
	if excess <= 0 {
		return
	}
	now := time.Now()
	keys := slices.SortedFunc(maps.Keys(l.Records), func(a, b string) int {
		ra, rb := l.Records[a], l.Records[b]
		return cmp.Or(falseFirst(ra.inForce(now), rb.inForce(now)), ra.compare(rb), cmp.Compare(a, b))
	})
	for _, key := range keys[:excess] {
		// A record that never left this instance says nothing of what the fleet has ended.
		if r := l.Records[key]; !r.unshared {
			l.Floor = max(l.Floor, r.Stamp)
		}
		delete(l.Records, key)
	}
}

// shift moves every record to a clock that is ahead by the given microseconds.
func (l *ledger) shift(by int64) {
	for key, r := range l.Records {
		r.Stamp += by
		if r.Until != 0 {
			r.Until += by
		}
		l.Records[key] = r
	}
}

func (l *ledger) equal(other ledger) bool {
	return l.Floor == other.Floor &&
		maps.EqualFunc(l.Records, other.Records, func(a, b record) bool { return a.compare(b) == 0 })
}

func (l *ledger) entries() []Entry {
	var live []Entry
	now := time.Now()
	for key, r := range l.Records {
		if r.inForce(now) {
			live = append(live, Entry{Key: key, Value: r.Value, Until: r.deadline})
		}
	}
	slices.SortFunc(live, func(a, b Entry) int { return cmp.Compare(a.Key, b.Key) })
	return live
}

// fleetClock carries Redis's time forward on the monotonic clock, so that
// instances agree on order and expiry however their own clocks are set.
type fleetClock struct {
	micros    int64
	readAt    time.Time
	fromRedis bool
}

func localClock() fleetClock {
	now := time.Now()
	return fleetClock{micros: now.UnixMicro(), readAt: now}
}

func (c fleetClock) now() int64 { return c.micros + time.Since(c.readAt).Microseconds() }

func (c fleetClock) local(micros int64) time.Time {
	return c.readAt.Add(time.Duration(micros-c.micros) * time.Microsecond)
}
