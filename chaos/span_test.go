package chaos

import (
	"slices"
	"time"
)

// How long the load is watched: steady to measure a rate, brief to get going.
const steady, brief = 2 * time.Second, time.Second

// A check judges the visits that began in one span of time.
type check func(visits) error

// span is judged when the load has ended, so that slow answers count too.
type span struct {
	name     string
	from, to time.Time
	checks   []check
}

// during has checks judge the time that act takes.
func (r *rig) during(name string, act func(), checks ...check) span {
	from := time.Now()
	act()
	s := span{name: name, from: from, to: time.Now(), checks: checks}
	r.spans = append(r.spans, s)
	return s
}

func (r *rig) watch(name string, d time.Duration, checks ...check) span {
	return r.during(name, func() { time.Sleep(d) }, checks...)
}

// sustain watches a steady state until one span reaches floor, since a stall
// of the machine loses tokens. checks must hold in every span, stall or not.
func (r *rig) sustain(name string, floor check, checks ...check) {
	const tries = 4
	var err error
	for range tries {
		if err = floor(r.visitsIn(r.watch(name, steady, checks...))); err == nil {
			return
		}
	}
	r.t.Errorf("%s, %d times over: %v", name, tries, err)
}

func (r *rig) record(v visit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.visits = append(r.visits, v)
}

func (r *rig) visitsIn(s span) visits {
	r.mu.Lock()
	defer r.mu.Unlock()
	within := r.visits.where(func(v visit) bool { return !v.began.Before(s.from) && v.began.Before(s.to) })
	slices.SortFunc(within, func(a, b visit) int { return a.began.Compare(b.began) })
	return within
}

func (r *rig) judge() {
	for _, s := range r.spans {
		within := r.visitsIn(s)
		sales, searches, reads := within.to("sale"), within.to("search"), within.to("product")
		r.t.Logf("%s: in %.1fs the limit admitted %d of %d, the backend's rate %d of %d, and %d of %d cached reads reached the database",
			s.name, within.seconds(), len(sales.where(visit.ok)), len(sales), searches.queries(), len(searches), reads.queries(), len(reads))
		for _, check := range s.checks {
			if err := check(within); err != nil {
				r.t.Errorf("%s: %v", s.name, err)
			}
		}
	}
}
