package room

import (
	"context"
	"hash/maphash"
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	tickEvery = 250 * time.Millisecond
	// quietMergeEvery replaces tickEvery for merging with Redis while there is no line.
	quietMergeEvery = time.Second

	shortestPoll = time.Second
	stoppedPoll  = 5 * time.Second // the shortest while the line stands still
	longestPoll  = time.Minute
)

// line hands out places, and decides whose turn it is. It knows nothing of tokens.
type line struct {
	name     string
	store    store // nil if this instance is alone
	getTerms func() terms
	seed     maphash.Seed
	// imagined says that nobody really waits, so that an unclaimed place means nothing.
	imagined bool

	mu sync.Mutex
	clock
	mergedAt time.Time
	// agreedEntered is marks.entered as of the last answer from Redis.
	agreedEntered float64
	// asking counts the newcomers who are waiting for Redis to give them a place.
	asking    float64
	addresses addresses
	entries   entries

	admitted, queued, crowded uint64
}

func newLine(name string, shared store, getTerms func() terms) *line {
	now := time.Now()
	l := &line{name: name, store: shared, getTerms: getTerms, seed: maphash.MakeSeed()}
	l.clock = clock{marks: marks{tail: -getTerms().burst}, at: now, pacedAt: now, pace: 1}
	return l
}

// lock also brings the clock up to date.
func (l *line) lock() {
	t := l.getTerms()
	l.mu.Lock()
	l.advance(time.Now(), t)
}

// A turn is what the line says to one visitor.
type turn struct {
	Decision
	// place is the visitor's, and head and tail the line's. longestWait is at the plain rate.
	place, head, tail float64
	longestWait       time.Duration
}

// join gives a newcomer the next place, unless their address has too many. An empty address has no bound.
func (l *line) join(ctx context.Context, address string) turn {
	l.lock()
	defer l.mu.Unlock()
	return l.takeTurn(ctx, address)
}

// takeTurn is join for a caller that holds the lock.
func (l *line) takeTurn(ctx context.Context, address string) turn {
	if l.terms.Stopped {
		l.tail = max(l.tail, l.head) // nobody walks in
	}
	likely := l.tail + l.asking + 1
	if address != "" && l.ahead(likely) > 0 {
		share := math.Ceil(l.terms.perAddress / l.terms.fleet)
		if !l.addresses.take(maphash.String(l.seed, address), likely, l.head, share) {
			l.crowded++
			return turn{Decision: Decision{Crowded: true, RetryAfter: max(l.pollAfter(l.ahead(likely)), stoppedPoll)}}
		}
	}

	place := l.takePlace(ctx)
	if l.ahead(place) == 0 {
		l.admitted++
		return turn{Decision: Decision{Admitted: true}, place: place}
	}
	l.queued++
	return l.keepWaiting(place)
}

// takePlace lets go of the lock while it waits for Redis.
func (l *line) takePlace(ctx context.Context) float64 {
	if l.store != nil && !l.cutOff {
		l.asking++
		shared, ok := l.exchange(ctx, 1, 0)
		l.asking--
		if ok {
			return shared.tail
		}
	}
	place := l.tail + 1
	l.tail += l.terms.fleet
	return place
}

// poll answers the holder of a ticket.
func (l *line) poll(ticket token) turn {
	l.lock()
	defer l.mu.Unlock()
	l.head, l.tail = max(l.head, ticket.head), max(l.tail, ticket.tail)
	if l.ahead(ticket.place) > 0 || l.terms.Stopped {
		return l.keepWaiting(ticket.place)
	}
	switch {
	case l.entries.mayHave(ticket):
	case l.standsStill() || l.owed() <= -1:
		return l.keepWaiting(ticket.place)
	default:
		l.entries.add(ticket)
		l.claims++
		l.admitted++
	}
	return turn{Decision: Decision{Admitted: true}}
}

func (l *line) keepWaiting(place float64) turn {
	if !l.imagined {
		l.lastWaiter = l.at
	}
	ahead := l.ahead(place)
	d := Decision{Ahead: max(int(math.Ceil(ahead-rounding))-1, 0), Stopped: l.standsStill(), RetryAfter: l.pollAfter(ahead)}
	if !d.Stopped {
		d.Wait = max(l.wait(ahead), d.RetryAfter)
	}
	return turn{Decision: d, place: place, head: l.head, tail: l.tail, longestWait: toDuration(ahead / l.terms.Rate)}
}

// pollAfter is sooner than the head can come so far. It is partly random, so that a crowd which came together spreads out.
func (l *line) pollAfter(ahead float64) time.Duration {
	least := shortestPoll
	if l.standsStill() {
		least = stoppedPoll
	}
	after := min(toDuration(ahead/(l.terms.Rate*maxSpeedup)), longestPoll)
	return max((after - rand.N(after/4+1)).Truncate(time.Second), least)
}

// tick keeps the clock running while no visitor comes, and merges it with the fleet's.
func (l *line) tick(ctx context.Context) {
	l.lock()
	defer l.mu.Unlock()
	l.measurePace()
	if l.terms.Paused && l.hasLine() {
		l.pauses++
	}
	claims := l.claims
	if claims == 0 && !l.hasLine() && !l.cutOff && l.at.Sub(l.mergedAt) < quietMergeEvery {
		return
	}
	// A single failure is most often a late answer, and the others have then reported their own entries.
	merged, weight := false, l.weight()
	if l.store != nil {
		_, merged = l.exchange(ctx, 0, claims)
		l.cutOff, l.mergedAt = !merged, l.at
	}
	if !merged {
		l.entered += claims * weight
	}
	l.claims -= claims
}

// exchange merges the marks with those in Redis, and adds to them there. It lets go of the lock meanwhile.
func (l *line) exchange(ctx context.Context, places, claims float64) (shared marks, ok bool) {
	own, guessed := l.marks, l.cutOff
	if guessed { // the fleet would take the highest of the guesses, and make up for a surplus that never was
		own.entered = min(own.entered, max(own.due-underWay*l.terms.step(), l.agreedEntered))
	}
	l.mu.Unlock()
	shared, err := l.store.exchange(ctx, l.name, own, places, claims)
	l.lock()
	if err != nil {
		return marks{}, false
	}
	if shared.pauses > l.pauses {
		l.lastPause = l.at
	}
	if guessed {
		l.entered = shared.entered
	}
	l.merge(shared)
	l.agreedEntered = l.entered
	return shared, true
}

func (l *line) status() Status {
	l.lock()
	defer l.mu.Unlock()
	return Status{
		Waiting: int(math.Ceil(l.ahead(l.tail) - rounding)), Wait: l.wait(l.ahead(l.tail + 1)), Rate: l.terms.Rate,
		Stopped: l.terms.Stopped, Paused: l.terms.Paused && l.hasLine(), Estimated: l.cutOff,
		Admitted: l.admitted, Queued: l.queued, Crowded: l.crowded,
	}
}
