package store

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/wait"
)

const (
	tagsPerGeneration = 16_384
	// Past this many, the older generation goes whether or not it has been
	// applied, and the entries that it might have hit count as invalid.
	maxTagsPerGeneration = 4 * tagsPerGeneration
)

// effect is what an invalidation does to a copy.
type effect uint8

const (
	hard   effect = iota // it is never served again
	soft                 // it is stale
	failed               // it is stale, and only stands in for a load that fails
	effects
)

// change is one invalidation of one tag.
type change struct {
	tag    Tag
	effect effect
	// ago is the age of the write behind a hard one, if that has had to wait for Redis.
	ago time.Duration
}

// invalidatedAt is when a tag was last invalidated.
type invalidatedAt struct {
	hard, soft, failed moment // soft is never before failed
	// written is when the write behind hard was, which is earlier if it had to wait for Redis.
	written moment
	// version is the last hard invalidation's stamp in Redis. It exposes an
	// entry that looks valid in Redis only because it lost that invalidation.
	version stamp
}

// localInvalidations remembers the recent invalidations in two generations.
type localInvalidations struct {
	clock *clock
	last  atomic.Int64
	full  chan struct{}

	mu           sync.RWMutex
	young, old   map[Tag]invalidatedAt
	oldUntil     moment // nothing in old is later
	forgotten    moment // invalidations up to here are gone
	generationNo int
	// These three are last, oldUntil and forgotten for hard invalidations alone.
	lastHard, oldHardUntil, forgottenHard moment
}

func newLocalInvalidations(c *clock) *localInvalidations {
	return &localInvalidations{clock: c, young: map[Tag]invalidatedAt{}, full: make(chan struct{}, 1)}
}

// lastAt is the time of the latest invalidation.
func (m *localInvalidations) lastAt() moment { return moment(m.last.Load()) }

func (m *localInvalidations) get(t Tag) invalidatedAt {
	if found, ok := m.young[t]; ok {
		return found
	}
	return m.old[t]
}

// add records changes, with their stamp in Redis if it is known. It returns
// their time, and the latest earlier time at which one of the tags changed.
func (m *localInvalidations) add(changes []change, version stamp) (at, previous moment) {
	m.mu.Lock()
	defer m.mu.Unlock()
	at, previous = m.clock.tick(), m.forgotten
	m.last.Store(int64(at))
	for _, c := range changes {
		found := m.get(c.tag)
		previous = max(previous, found.hard, found.soft)
		switch c.effect {
		case hard:
			found.hard, m.lastHard = at, at
			found.written, found.version = max(found.written, at.add(-c.ago)), max(found.version, version)
		case failed:
			found.soft, found.failed = at, at
		default:
			found.soft = at
		}
		m.put(c.tag, found)
	}
	return at, previous
}

// confirm notes the stamp that Redis gave to this process's own invalidation.
func (m *localInvalidations) confirm(changes []change, version stamp) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range changes {
		found := m.get(c.tag)
		found.version = max(found.version, version)
		m.put(c.tag, found)
	}
}

func (m *localInvalidations) put(t Tag, found invalidatedAt) {
	m.young[t] = found
	switch {
	case len(m.young) >= maxTagsPerGeneration:
		m.rotate()
	case len(m.young) == tagsPerGeneration:
		wait.Wake(m.full)
	}
}

func (m *localInvalidations) rotate() {
	m.forgotten, m.oldUntil = m.oldUntil, m.lastAt()
	m.forgottenHard, m.oldHardUntil = m.oldHardUntil, m.lastHard
	m.old, m.young = m.young, map[Tag]invalidatedAt{}
	m.generationNo++
}

// rotateAfter drops the old generation once applyToAll has shown it to every entry.
func (m *localInvalidations) rotateAfter(applyToAll func()) {
	m.mu.RLock()
	generationNo := m.generationNo
	m.mu.RUnlock()
	applyToAll()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.generationNo == generationNo && len(m.young) >= tagsPerGeneration {
		m.rotate()
	}
}

// apply applies to e the invalidations that it has not seen, and reports
// whether it is still valid. While nothing is being invalidated it takes no lock.
func (m *localInvalidations) apply(e *Entry) bool {
	seen := moment(e.appliedUntil.Load())
	if m.lastAt() <= seen {
		return true
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	if seen < m.forgottenHard {
		return false
	}
	if seen < m.forgotten {
		e.demote(m.clock.now())
	}
	for _, t := range e.tags {
		found := m.get(t)
		// Only for an entry filled without Redis is it known when its source was read.
		if found.hard > seen && found.hard != e.own && (e.asOf != nil || found.written >= e.since) {
			return false
		}
		if found.soft > seen {
			now := m.clock.now()
			e.weaken(t, min(found.failed, now), min(found.soft, now), found.failed > seen, true)
		}
	}
	e.appliedUntil.CompareAndSwap(int64(seen), m.last.Load())
	return true
}

// invalidatedSince reports whether one of tags may have had more than a soft invalidation.
func (m *localInvalidations) invalidatedSince(tags []Tag, since moment) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, t := range tags {
		if found := m.get(t); max(found.hard, found.failed) > since {
			return true
		}
	}
	return since < m.forgotten
}

// missed reports whether one of tags that e lacks has had a hard invalidation since e was filled.
func (m *localInvalidations) missed(e *Entry, tags []Tag) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.ContainsFunc(tags, func(t Tag) bool {
		return m.get(t).hard > max(e.filled, 0) && !slices.Contains(e.tags, t)
	})
}

// predates reports whether e was filled before an invalidation that we know of.
func (m *localInvalidations) predates(e *Entry) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for i, t := range e.tags {
		if m.get(t).version > e.asOf[i] {
			return true
		}
	}
	return false
}
