// Package topclients finds the heaviest of any number of clients, or of URLs,
// in a bounded amount of memory.
//
// Names are hashed to 64 groups of 8 places, and each group runs the Space-Saving
// algorithm: a newcomer takes the place with the lowest rank, and its own weight
// is added to that rank. So a name that has more than an eighth of its group's
// weight is always kept. Only a name's own weight is reported, never the rank
// that it inherited.
package topclients

import (
	"cmp"
	"hash/maphash"
	"slices"
	"sync"
	"time"
)

const (
	// maxName is the longest name that is kept whole.
	maxName = 256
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
	*slots // nil until the first name, so that a quiet table stays small
}

type slots struct {
	hashes [groupSize]uint64
	ranks  [groupSize]int64 // own and inherited weight together
	places [groupSize]place
}

type place struct {
	current, previous int64
	scope             string
	name              []byte // reused by the next name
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
	if g.slots == nil {
		g.slots = new(slots)
	}
	g.roll(now)
	i := slices.Index(g.hashes[:], hash)
	if i < 0 {
		i = slices.Index(g.ranks[:], slices.Min(g.ranks[:]))
		p := &g.places[i]
		g.hashes[i], p.current, p.previous, p.scope = hash, 0, 0, scope
		p.name = append(p.name[:0], name[:min(len(name), maxName)]...)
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
		p.previous, p.current = p.current, 0
		if current > g.window+1 {
			p.previous = 0
		}
		g.ranks[i] = p.previous
	}
	g.window = current
}

// Top returns the n heaviest clients, heaviest first.
func (t *Table) Top(now time.Duration, n int) []Client {
	var top []Client
	for i := range t.groups {
		top = t.groups[i].rank(top, now, n)
	}
	return top
}

// rank inserts the group's names into top, which it keeps sorted and no longer than n.
func (g *group) rank(top []Client, now time.Duration, n int) []Client {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.slots == nil {
		return top
	}
	g.roll(now)
	for i := range g.places {
		p := &g.places[i]
		weight := p.current + p.previous
		at, _ := slices.BinarySearchFunc(top, weight, func(c Client, weight int64) int { return cmp.Compare(weight, c.Weight) })
		if weight > 0 && at < n {
			top = slices.Insert(top, at, Client{p.scope, string(p.name), weight})
			top = top[:min(n, len(top))]
		}
	}
	return top
}
