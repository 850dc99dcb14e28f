package bloom

import (
	"context"
	"sync"
	"time"
)

// memoryStore serves an instance that has no fleet.
type memoryStore struct {
	mu            sync.RWMutex
	current, next *bitmap
	abort         context.CancelCauseFunc // of the build of next
	count         int64
	builtAt       time.Time
}

func (m *memoryStore) absent(_ context.Context, d digest) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.current != nil && m.current.lacks(d)
}

func (m *memoryStore) add(_ context.Context, digests []digest) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, generation := range []*bitmap{m.current, m.next} {
		if generation == nil {
			continue
		}
		for _, d := range digests {
			generation.add(d)
		}
	}
}

func (m *memoryStore) distrust(context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.next != nil {
		m.abort(errOvertaken)
	}
	m.current, m.next = nil, nil
}

func (m *memoryStore) status() Status {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.current == nil {
		return Status{Building: m.next != nil}
	}
	return Status{Complete: true, Building: m.next != nil, IDs: m.count, Bytes: m.current.bytes(), BuiltAt: m.builtAt}
}

func (m *memoryStore) begin(_ context.Context, b *build) error {
	next := newBitmap(b.layout)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.next, m.abort = next, b.abort
	return nil
}

func (m *memoryStore) finish(_ context.Context, listed *bitmap, count int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.next == nil {
		return errOvertaken
	}
	for i, added := range m.next.data {
		listed.data[i] |= added
	}
	m.current, m.next, m.count, m.builtAt = listed, nil, count, time.Now()
	return nil
}

func (m *memoryStore) end(context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.next = nil
}

func (m *memoryStore) close() {}
