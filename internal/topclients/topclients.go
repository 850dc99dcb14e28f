// Package topclients finds the heaviest of any number of clients in a fixed
// amount of memory, without allocating.
//
// Clients are hashed to small groups, and each group runs the Space-Saving
// algorithm: a newcomer takes the place of the lightest and inherits its weight
// as doubt. A client that has more than an eighth of its group's weight is always
// kept. Reported weights leave the doubt out, so they are never too high.
package topclients

import (
	"cmp"
	"hash/maphash"
	"slices"
	"sync"
	"time"
)

const (
	// MaxName is the longest name that is kept whole.
	MaxName = 64
	// window is how long weights are summed for. The last full one is reported with the current one.
	window = 30 * time.Second

	groups    = 64
	groupSize = 8
)

var seed = maphash.MakeSeed()

// Table counts weight by client. The zero value is empty, and it is safe for
// concurrent use. Its callers give the time, on a clock that never goes back.
type Table struct{ groups [groups]group }

type group struct {
	mu     sync.Mutex
	window int64
	hashes [groupSize]uint64
	ranks  [groupSize]int64 // weight and doubt together
	places [groupSize]place
}

type place struct {
	current, previous int64
	scope             string
	size              uint8
	name              [MaxName]byte
}

// Client is one client's weight in the last 30 to 60 seconds.
type Client struct {
	Scope, Name string
	Weight      int64
}

// Add gives weight to a client. One name is counted apart in each scope.
func (t *Table) Add(now time.Duration, scope string, name []byte, weight int64) {
	hash := maphash.Bytes(seed, name)
	if scope != "" {
		hash += maphash.String(seed, scope)
	}
	g := &t.groups[hash%groups]
	g.mu.Lock()
	g.roll(now)
	i := slices.Index(g.hashes[:], hash)
	if i < 0 {
		i = slices.Index(g.ranks[:], slices.Min(g.ranks[:]))
		p := &g.places[i]
		g.hashes[i], p.current, p.previous, p.scope = hash, 0, 0, scope
		p.size = uint8(copy(p.name[:], name)) //nolint:gosec // at most MaxName
	}
	g.ranks[i] += weight
	g.places[i].current += weight
	g.mu.Unlock()
}

func (g *group) roll(now time.Duration) {
	current := int64(now / window)
	if current <= g.window {
		return
	}
	for i := range g.places {
		p := &g.places[i]
		if p.previous, p.current = p.current, 0; current > g.window+1 {
			p.previous = 0
		}
		g.ranks[i] = p.previous
	}
	g.window = current
}

// Top returns the n heaviest clients, heaviest first.
func (t *Table) Top(now time.Duration, n int) []Client {
	top := make([]Client, 0, n+1)
	for i := range t.groups {
		g := &t.groups[i]
		g.mu.Lock()
		g.roll(now)
		for j := range g.places {
			p := &g.places[j]
			weight := p.current + p.previous
			at, _ := slices.BinarySearchFunc(top, weight, func(c Client, weight int64) int { return cmp.Compare(weight, c.Weight) })
			if weight > 0 && at < n {
				top = slices.Insert(top, at, Client{p.scope, string(p.name[:p.size]), weight})
				top = top[:min(n, len(top))]
			}
		}
		g.mu.Unlock()
	}
	return top
}
