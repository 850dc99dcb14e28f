package limiter

import (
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

// entry is what an instance knows of one key under one limit.
type entry interface {
	comparable
	// worth ranks what forgetting the entry would lose. Zero is nothing.
	worth(now time.Duration) float64
}

// table holds a bounded number of entries. Once it is full, a new entry spends
// a while among the newcomers, and then stays only if it is worth more than a
// resident. So a flood of keys that are seen once displaces nothing that matters.
type table[E entry] struct {
	index *xsync.Map[uint64, E]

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

func newTable[E entry](size int) *table[E] {
	newcomers := max(1, size/newcomerPart)
	return &table[E]{
		index:     xsync.NewMap[uint64, E](),
		residents: ring{size: size - newcomers},
		newcomers: ring{size: newcomers, hand: -1},
	}
}

func (t *table[E]) find(id uint64) (E, bool) { return t.index.Load(id) }

func (t *table[E]) each(visit func(E)) {
	for _, e := range t.index.All() {
		visit(e)
	}
}

// add stores e and returns it, unless another caller stored its id first.
func (t *table[E]) add(id uint64, e E, now time.Duration) E {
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

// replace puts next in the place of old, unless another caller has replaced or dropped old.
func (t *table[E]) replace(id uint64, old, next E) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if current, _ := t.find(id); current != old {
		return false
	}
	t.index.Store(id, next)
	return true
}

// place finds id a slot, and returns the id that lost its own, if any.
func (t *table[E]) place(id uint64, now time.Duration) (dropped uint64, ok bool) {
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
func (t *table[E]) weakest(now time.Duration) (slot *uint64, least float64) {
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

func (t *table[E]) worth(id uint64, now time.Duration) float64 {
	e, _ := t.find(id)
	return e.worth(now)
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
	if b.waiting() > 0 || b.calls.inFlight || b.account.open() {
		worth += 2
	}
	if now-b.at < 2*leaseLife {
		worth = max(worth, epsilon)
		if b.demand.current+b.demand.previous >= steadyRequests {
			worth++
		}
	}
	return max(worth, b.spread.worth())
}
