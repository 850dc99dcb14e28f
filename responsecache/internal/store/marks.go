package store

import (
	"sync"
	"sync/atomic"
)

const (
	marksPerGeneration = 16_384
	// Past this many, the older generation goes whether or not it has been
	// applied, and the entries that it might have hit count as invalid.
	maxMarksPerGeneration = 4 * marksPerGeneration
)

// change is one invalidation. A soft one leaves copies usable as stale.
type change struct {
	tag  Tag
	soft bool
}

// mark is when a tag was last invalidated.
type mark struct {
	hard, soft moment
	// version is the last hard invalidation's stamp in Redis. It exposes an
	// entry that Redis vouches for only because it lost that invalidation.
	version stamp
}

// marks remembers the recent invalidations in two generations.
type marks struct {
	clock *clock
	last  atomic.Int64
	full  chan struct{}

	mu           sync.RWMutex
	young, old   map[Tag]mark
	oldUntil     moment // no mark in old is later
	forgotten    moment // marks up to here are gone
	generationNo int
}

func newMarks(c *clock) *marks {
	return &marks{clock: c, young: map[Tag]mark{}, full: make(chan struct{}, 1)}
}

func (m *marks) get(t Tag) mark {
	if found, ok := m.young[t]; ok {
		return found
	}
	return m.old[t]
}

// add records changes, with their stamp in Redis if it is known. It returns
// their time, and the latest earlier time at which one of the tags changed.
func (m *marks) add(changes []change, version stamp) (at, previous moment) {
	m.mu.Lock()
	defer m.mu.Unlock()
	at, previous = m.clock.tick(), m.forgotten
	m.last.Store(int64(at))
	for _, c := range changes {
		found := m.get(c.tag)
		previous = max(previous, found.hard, found.soft)
		if c.soft {
			found.soft = at
		} else {
			found.hard, found.version = at, max(found.version, version)
		}
		m.put(c.tag, found)
	}
	return at, previous
}

// confirm notes the stamp that Redis gave to this process's own invalidation.
func (m *marks) confirm(tags []Tag, version stamp) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, t := range tags {
		found := m.get(t)
		found.version = max(found.version, version)
		m.put(t, found)
	}
}

func (m *marks) put(t Tag, found mark) {
	m.young[t] = found
	switch {
	case len(m.young) >= maxMarksPerGeneration:
		m.rotate()
	case len(m.young) == marksPerGeneration:
		select {
		case m.full <- struct{}{}:
		default:
		}
	}
}

func (m *marks) rotate() {
	m.forgotten, m.oldUntil = m.oldUntil, moment(m.last.Load())
	m.old, m.young = m.young, map[Tag]mark{}
	m.generationNo++
}

// rotateAfter drops the old generation once apply has shown it to every entry.
func (m *marks) rotateAfter(apply func()) {
	m.mu.RLock()
	generationNo := m.generationNo
	m.mu.RUnlock()
	apply()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.generationNo == generationNo && len(m.young) >= marksPerGeneration {
		m.rotate()
	}
}

// admit applies to e the marks that it has not seen, and reports whether it
// still stands. While nothing is being invalidated it takes no lock.
func (m *marks) admit(e *Entry) bool {
	seen := moment(e.admitted.Load())
	if moment(m.last.Load()) <= seen {
		return true
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	if seen < m.forgotten {
		return false
	}
	for _, t := range e.tags {
		found := m.get(t)
		if found.hard > seen {
			return false
		}
		if found.soft > seen {
			e.expireAt(min(found.soft, m.clock.now()))
		}
	}
	e.admitted.CompareAndSwap(int64(seen), m.last.Load())
	return true
}

// invalidatedSince reports whether one of tags may have been, for good.
func (m *marks) invalidatedSince(tags []Tag, since moment) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, t := range tags {
		if m.get(t).hard > since {
			return true
		}
	}
	return since < m.forgotten
}

// predates reports whether e was filled before an invalidation that we know of.
func (m *marks) predates(e *Entry) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for i, t := range e.tags {
		if m.get(t).version > e.asOf[i] {
			return true
		}
	}
	return false
}
