package idempotency

import (
	"hash/maphash"
	"time"
)

const (
	maxMemory = 64 << 20
	groups    = 256
)

var seed = maphash.MakeSeed()

func groupOf(caller string) uint64 { return maphash.String(seed, caller) % groups }

// memory holds this instance's answers. Callers are hashed into groups, and
// when it is full the largest group loses its oldest. An LRU cache would let
// one caller push out everybody else's.
type memory struct {
	limit, bytes int
	records      map[string]*remembered
	groups       [groups]group
}

type group struct {
	bytes int
	order []*remembered
}

type remembered struct {
	id, record string
	until      time.Time
}

func (r *remembered) size() int { return len(r.record) + recordOverhead }

func (m *memory) get(id string) (record string, left time.Duration) {
	if r := m.records[id]; r != nil && time.Now().Before(r.until) {
		return r.record, time.Until(r.until)
	}
	return "", 0
}

func (m *memory) put(id, record, caller string, ttl time.Duration) {
	if m.records == nil {
		m.records = map[string]*remembered{}
	}
	r, own := &remembered{id, record, time.Now().Add(ttl)}, &m.groups[groupOf(caller)]
	for len(own.order) > 0 && time.Now().After(own.order[0].until) {
		m.dropOldest(own)
	}
	m.records[id], own.order = r, append(own.order, r)
	m.bytes, own.bytes = m.bytes+r.size(), own.bytes+r.size()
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
	r := g.order[0]
	g.order[0], g.order = nil, g.order[1:]
	m.bytes, g.bytes = m.bytes-r.size(), g.bytes-r.size()
	if m.records[r.id] == r {
		delete(m.records, r.id)
	}
}
