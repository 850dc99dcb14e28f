package room

import (
	"context"
	"hash/maphash"
	"time"

	"github.com/maypok86/otter/v2"
)

// maxObserved bounds the visitors that Observe remembers.
const maxObserved = 100_000

// shadow is a line in which nobody really waits. Its visitors hold no tokens, so it remembers them itself.
type shadow struct {
	line     *line
	visitors *otter.Cache[uint64, observed]
}

type observed struct {
	place    float64
	lastSeen time.Time
}

// Observe reports whether a visitor would be in by now, and changes nothing for those of Admit.
// It is for trying a rate before anybody has to wait. visitor is whatever tells one from
// another without a token. One who reaches several instances counts on each.
func (r *Room) Observe(ctx context.Context, visitor string) (admitted bool) {
	s, now := r.openShadow(), time.Now()
	key := maphash.String(s.line.seed, visitor)
	v, known := s.visitors.GetIfPresent(key)
	if !known || now.Sub(v.lastSeen) > r.settings.Load().Session {
		v.place = s.line.join(ctx, "").place
	}
	s.visitors.Set(key, observed{place: v.place, lastSeen: now})
	s.line.lock()
	defer s.line.mu.Unlock()
	return s.line.ahead(v.place) == 0
}

func (r *Room) openShadow() *shadow {
	if r.shadow.Load() == nil {
		l := newLine(r.line.name+":shadow", r.store, r.terms)
		l.imagined = true
		visitors := otter.Must(&otter.Options[uint64, observed]{MaximumSize: maxObserved, Executor: func(work func()) { work() }})
		r.shadow.CompareAndSwap(nil, &shadow{line: l, visitors: visitors})
	}
	return r.shadow.Load()
}
