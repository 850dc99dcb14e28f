package limiter

import (
	"sync"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
)

const (
	// evictionSample is how many buckets a full table compares to find one to drop.
	evictionSample = 8
	// One bucket in newcomerPart is a newcomer, in a full table.
	newcomerPart = 8
)

// table holds a bounded number of buckets. Once it is full, a new bucket spends
// a while among the newcomers, and then stays only if it is worth more than a
// resident. So a flood of keys that are seen once displaces nothing that matters.
type table struct {
	index *xsync.Map[uint64, *bucket]

	mu                   sync.Mutex // guards the rings and every change to index
	residents, newcomers ring
}

// ring is a list of at most size buckets, visited in turn.
type ring struct {
	buckets []*bucket
	size    int
	hand    int
}

func (r *ring) full() bool { return len(r.buckets) == r.size }

func (r *ring) next() **bucket {
	r.hand = (r.hand + 1) % len(r.buckets)
	return &r.buckets[r.hand]
}

func newTable(size int) *table {
	newcomers := max(1, size/newcomerPart)
	return &table{
		index:     xsync.NewMap[uint64, *bucket](),
		residents: ring{size: size - newcomers},
		newcomers: ring{size: newcomers, hand: -1},
	}
}

func (t *table) find(id uint64) (*bucket, bool) { return t.index.Load(id) }

func (t *table) each(visit func(*bucket)) {
	t.index.Range(func(_ uint64, b *bucket) bool {
		visit(b)
		return true
	})
}

// add stores b and returns it, unless another caller stored its id first.
func (t *table) add(b *bucket, now time.Duration) *bucket {
	t.mu.Lock()
	defer t.mu.Unlock()
	if first, found := t.index.LoadOrStore(b.id, b); found {
		return first
	}
	if dropped := t.place(b, now); dropped != nil {
		t.index.Delete(dropped.id)
	}
	return b
}

// place finds b a slot, and returns the bucket that lost its own, if any.
func (t *table) place(b *bucket, now time.Duration) (dropped *bucket) {
	weakest, least := t.weakest(now)
	switch {
	case weakest != nil && least == 0:
		dropped, *weakest = *weakest, b
	case !t.residents.full():
		t.residents.buckets = append(t.residents.buckets, b)
	case !t.newcomers.full():
		t.newcomers.buckets = append(t.newcomers.buckets, b)
	default:
		oldest := t.newcomers.next()
		dropped, *oldest = *oldest, b
		if weakest != nil && dropped.worth(now) > least {
			dropped, *weakest = *weakest, dropped
		}
	}
	return dropped
}

// weakest returns the slot of the next few residents that is worth least.
func (t *table) weakest(now time.Duration) (slot **bucket, least float64) {
	sample := evictionSample
	if !t.residents.full() {
		sample = 2 // only to reuse the slots of idle buckets
	}
	for range min(sample, len(t.residents.buckets)) {
		next := t.residents.next()
		if worth := (*next).worth(now); slot == nil || worth < least {
			slot, least = next, worth
		}
		if least == 0 {
			break
		}
	}
	return slot, least
}

// worth ranks what forgetting a bucket would lose. Zero is nothing: the bucket
// is idle and full, as a new one would be.
func (b *bucket) worth(now time.Duration) float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := b.rule
	level := min(r.burst, b.level+r.tokensIn(max(0, now-b.at)))
	worth := 1 - level/r.burst
	if level < min(b.cost(), r.burst) {
		worth = 1
	}
	if now < b.demand.contendedUntil {
		worth++
	}
	if b.waiting() > 0 || b.calls.inFlight {
		worth += 2
	}
	if now-b.at < 2*leaseLife {
		worth = max(worth, crumb)
		if b.demand.current+b.demand.previous >= steadyRequests {
			worth++
		}
	}
	return worth
}
