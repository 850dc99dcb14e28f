package room

import (
	"cmp"
	"context"
	"hash/maphash"
	"time"
)

// maxObserved is how many visitors Observe remembers at least. Twice as many is the most.
const maxObserved = 100_000

// shadow is a line in which nobody really waits. Its visitors hold no tokens, so it remembers them itself.
type shadow struct {
	*line
	newer, older map[uint64]observed // guarded by the line's lock
}

type observed struct {
	place    float64
	lastSeen time.Time
}

// Observe reports whether a visitor would be in by now, and changes nothing for those of Admit.
// It is for trying a rate before anybody has to wait. visitor is whatever tells one from
// another without a token. One who reaches several instances counts on each.
func (r *Room) Observe(ctx context.Context, visitor string) (admitted bool) {
	s := r.openShadow()
	key := maphash.String(s.seed, visitor)
	s.lock()
	defer s.mu.Unlock()
	v := cmp.Or(s.newer[key], s.older[key])
	if s.at.Sub(v.lastSeen) > r.settings.Load().Session {
		v.place = s.takeTurn(ctx, "").place
	}
	if s.newer == nil || len(s.newer) >= maxObserved {
		s.older, s.newer = s.newer, map[uint64]observed{}
	}
	s.newer[key] = observed{place: v.place, lastSeen: s.at}
	return s.ahead(v.place) == 0
}

func (r *Room) openShadow() *shadow {
	if r.shadow.Load() == nil {
		l := newLine(r.line.name+":shadow", r.store, r.terms)
		l.imagined = true
		r.shadow.CompareAndSwap(nil, &shadow{line: l})
	}
	return r.shadow.Load()
}
