package limiter

import (
	"cmp"
	"sync"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
)

const (
	// evictionSample is how many entries a full table compares to find one to drop.
	evictionSample = 8
	// One entry in newcomerPart is a newcomer, in a full table.
	newcomerPart = 8
)

// table holds a bounded number of entries. Once it is full, a new entry spends
// a while among the newcomers, and then stays only if it is worth more than a
// resident. So a flood of keys that are seen once displaces nothing that matters.
type table struct {
	index *xsync.Map[uint64, *entry]

	mu                   sync.Mutex // guards the rings and every change to index
	residents, newcomers ring
}

// ring is a list of at most size ids, visited in turn.
type ring struct {
	ids  []uint64
	size int
	hand int
}

func (r *ring) full() bool { return len(r.ids) == r.size }

func (r *ring) next() *uint64 {
	r.hand = (r.hand + 1) % len(r.ids)
	return &r.ids[r.hand]
}

func newTable(size int) *table {
	newcomers := max(1, size/newcomerPart)
	return &table{
		index:     xsync.NewMap[uint64, *entry](),
		residents: ring{size: size - newcomers},
		newcomers: ring{size: newcomers, hand: -1},
	}
}

func (t *table) find(id uint64) (*entry, bool) { return t.index.Load(id) }

// add stores e and returns it, unless another caller stored its id first.
func (t *table) add(id uint64, e *entry, now time.Duration) *entry {
	if first, found := t.find(id); found {
		return first
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if first, found := t.index.LoadOrStore(id, e); found {
		return first
	}
	if dropped, ok := t.place(id, now); ok {
		t.index.Delete(dropped)
	}
	return e
}

// replace puts next in the place of old, unless another caller has replaced or dropped old. It returns the entry to use.
func (t *table) replace(id uint64, old, next *entry) *entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	if current, _ := t.find(id); current != old {
		return cmp.Or(current, next)
	}
	t.index.Store(id, next)
	return next
}

// place finds id a slot, and returns the id that lost its own, if any.
func (t *table) place(id uint64, now time.Duration) (dropped uint64, ok bool) {
	weakest, least := t.weakest(now)
	switch {
	case weakest != nil && least == 0:
		dropped, *weakest = *weakest, id
	case !t.residents.full():
		t.residents.ids = append(t.residents.ids, id)
		return 0, false
	case !t.newcomers.full():
		t.newcomers.ids = append(t.newcomers.ids, id)
		return 0, false
	default:
		oldest := t.newcomers.next()
		dropped, *oldest = *oldest, id
		if weakest != nil && t.worth(dropped, now) > least {
			dropped, *weakest = *weakest, dropped
		}
	}
	return dropped, true
}

// weakest returns the slot of the next few residents that is worth least.
func (t *table) weakest(now time.Duration) (slot *uint64, least float64) {
	sample := evictionSample
	if !t.residents.full() {
		sample = 2 // only to reuse the slots of idle entries
	}
	for range min(sample, len(t.residents.ids)) {
		next := t.residents.next()
		if worth := t.worth(*next, now); slot == nil || worth < least {
			slot, least = next, worth
		}
		if least == 0 {
			break
		}
	}
	return slot, least
}

func (t *table) worth(id uint64, now time.Duration) float64 {
	e, _ := t.find(id)
	return e.rank(now)
}
