package idempotency

import (
	"hash/maphash"
	"time"
)

const (
	maxMemory = 64 << 20
	groups    = 256
	// endingOverhead is about what an ending costs besides its records.
	endingOverhead = 800
)

var seed = maphash.MakeSeed()

func groupOf(source string) uint64 { return maphash.String(seed, source) % groups }

// memory holds this instance's answers. Their sources are hashed into groups, and
// when it is full the largest group loses its oldest. An LRU cache would let
// one client push out everybody else's.
type memory struct {
	limit, bytes int
	// byName has each ending under the names of its records.
	byName map[string]*ending
	groups [groups]group
}

type group struct {
	bytes int
	order []*ending
}

func (e *ending) size() int {
	size := len(e.whole) + len(e.v1) + endingOverhead
	if len(e.shared) != len(e.whole) {
		size += len(e.shared)
	}
	return size
}

func (m *memory) get(name string) *ending {
	if e := m.byName[name]; e != nil && time.Now().Before(e.until) {
		return e
	}
	return nil
}

func (m *memory) put(e *ending) {
	if m.byName == nil {
		m.byName = map[string]*ending{}
	}
	w := &e.claim.write
	own := &m.groups[groupOf(w.source)]
	for len(own.order) > 0 && time.Now().After(own.order[0].until) {
		m.dropOldest(own)
	}
	m.byName[w.answer.name], own.order = e, append(own.order, e)
	if e.ran != "" {
		m.byName[w.ran] = e
	}
	m.bytes, own.bytes = m.bytes+e.size(), own.bytes+e.size()
	for m.bytes > m.limit {
		largest := own
		for i := range m.groups {
			if m.groups[i].bytes > largest.bytes {
				largest = &m.groups[i]
			}
		}
		m.dropOldest(largest)
	}
}

func (m *memory) dropOldest(g *group) {
	e := g.order[0]
	g.order[0], g.order = nil, g.order[1:]
	m.bytes, g.bytes = m.bytes-e.size(), g.bytes-e.size()
	for _, name := range []string{e.claim.write.answer.name, e.claim.write.ran} {
		if m.byName[name] == e {
			delete(m.byName, name)
		}
	}
}

func (m *memory) all() (endings []*ending) {
	for i := range m.groups {
		endings = append(endings, m.groups[i].order...)
	}
	return endings
}

// sample returns one of the endings by chance, or nil.
func (m *memory) sample() *ending {
	for name := range m.byName {
		return m.get(name)
	}
	return nil
}
