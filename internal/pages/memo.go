package pages

import "sync"

// A memo keeps results that are dear to work out. When it is full, it starts again empty.
type memo[K comparable, V any] struct {
	mu     sync.RWMutex
	values map[K]V
	size   int
}

// maxMemoBytes bounds each memo.
const maxMemoBytes = 8 << 20

func (m *memo[K, V]) load(key K) (value V, ok bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	value, ok = m.values[key]
	return value, ok
}

func (m *memo[K, V]) store(key K, value V, bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil || m.size+bytes > maxMemoBytes {
		m.values, m.size = map[K]V{}, 0
	}
	m.values[key] = value
	m.size += bytes
}
