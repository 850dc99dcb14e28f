package store

import (
	"hash/maphash"
	"sync/atomic"
	"time"
)

const (
	recentSlots = 4096
	// One read of an entry in this time is enough for memory to know that it is in demand.
	countReadEvery = 20 * time.Millisecond
)

// recentEntries finds an entry that was read a moment ago, without the cost
// of counting the read. It holds only entries that are in memory.
type recentEntries struct {
	seed  maphash.Seed
	slots [recentSlots]atomic.Pointer[Entry]
}

func (r *recentEntries) slot(key string) *atomic.Pointer[Entry] {
	return &r.slots[maphash.String(r.seed, key)%recentSlots]
}

func (r *recentEntries) remove(e *Entry) {
	e.removed.Store(true)
	r.slot(e.key).CompareAndSwap(e, nil)
}

// find returns key's entry in memory, or nil.
func (s *Store) find(key string, now moment) *Entry {
	slot := s.recent.slot(key)
	if e := slot.Load(); e != nil && e.key == key && now.sub(moment(e.readAt.Load())) < countReadEvery && !e.removed.Load() {
		return e
	}
	e, ok := s.memory.GetIfPresent(key)
	if !ok {
		return nil
	}
	e.readAt.Store(int64(now))
	slot.Store(e)
	if e.removed.Load() {
		slot.CompareAndSwap(e, nil)
	}
	return e
}

// Key is string(text), with no allocation if that is the key of an entry read lately.
func (s *Store) Key(text []byte) string {
	if e := s.recent.slots[maphash.Bytes(s.recent.seed, text)%recentSlots].Load(); e != nil && e.key == string(text) {
		return e.key
	}
	return string(text)
}
