package room

import (
	"cmp"
	"container/heap"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

const sec = time.Second

var secrets = []string{"a secret for tests, and long enough for a room"}

// fakeStore does what the script does, in simulated time. TestScriptAgreesWithTheFake compares the two.
type fakeStore struct {
	mu    sync.Mutex
	size  int
	lines map[string]marks
	down  bool
	calls int
	// lateEvery, if set, makes every so many calls fail after they have taken effect.
	lateEvery int
}

func (s *fakeStore) fleetSize() int { return s.size }

func (s *fakeStore) exchange(_ context.Context, line string, own marks, places, claims float64) (marks, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls++
	if s.down {
		return marks{}, errors.New("down")
	}
	if stored, ok := s.lines[line]; ok {
		own.merge(stored)
	}
	own.tail, own.entered = own.tail+places, own.entered+claims
	s.lines[line] = own
	if s.lateEvery > 0 && s.calls%s.lateEvery == 0 {
		return marks{}, context.DeadlineExceeded
	}
	return own, nil
}

// set takes the store down or brings it back, empty.
func (s *fakeStore) set(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down, s.lines = down, map[string]marks{}
}

// A person comes once, and then asks again whenever they were told to.
type person struct {
	address       string
	token         token
	leaves        bool
	came, entered time.Duration // entered is 0 until they are in
	promises      []promise
}

type promise struct{ at, wait time.Duration }

type event struct {
	at time.Duration
	do func()
}

type agenda []event

func (a agenda) Len() int           { return len(a) }
func (a agenda) Less(i, j int) bool { return a[i].at < a[j].at }
func (a agenda) Swap(i, j int)      { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(e any)        { *a = append(*a, e.(event)) }
func (a *agenda) Pop() (e any)      { e, *a = (*a)[len(*a)-1], (*a)[:len(*a)-1]; return e }

// sale is a fleet and its visitors. Make it inside a synctest bubble.
type sale struct {
	*testing.T
	cfg    Config
	store  *fakeStore
	rooms  []*Room
	dice   *rand.Rand
	start  time.Time
	agenda agenda
	people []*person
	// busy is how many of the instances get requests.
	busy int

	mu      sync.Mutex
	control Control
}

func newSale(t *testing.T, instances int, cfg Config) *sale {
	s := &sale{T: t, store: &fakeStore{size: instances}, dice: rand.New(rand.NewPCG(1, 2)), start: time.Now(), busy: instances}
	s.store.set(false)
	cfg.Secrets = secrets
	if cfg.Control == nil {
		cfg.Control = func() Control {
			s.mu.Lock()
			defer s.mu.Unlock()
			return s.control
		}
	}
	s.cfg, s.rooms = cfg, make([]*Room, instances)
	for i := range s.rooms {
		s.restart(i)
	}
	return s
}

func (s *sale) steer(c Control) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.control = c
}

func (s *sale) restart(i int) {
	if s.rooms[i] != nil {
		s.rooms[i].Close()
	}
	r, err := open(s.cfg, s.store)
	if err != nil {
		s.Fatal(err)
	}
	s.rooms[i] = r
	s.Cleanup(r.Close)
}

func (s *sale) now() time.Duration { return time.Since(s.start) }

func (s *sale) at(when time.Duration, do func()) { heap.Push(&s.agenda, event{when, do}) }

// arrive has people come at random times between from and to. A share of them leaves on seeing a line.
func (s *sale) arrive(n int, from, to time.Duration, leaving float64) {
	for range n {
		p := &person{address: strconv.Itoa(len(s.people)), leaves: s.dice.Float64() < leaving, came: from + 1 + time.Duration(s.dice.Int64N(int64(to-from)))}
		s.people = append(s.people, p)
		s.at(p.came, func() { s.ask(p) })
	}
}

// show is Admit without the signatures, which would take most of a simulation's time.
func (s *sale) show(instance int, shown token, address string) (Decision, token) {
	return s.rooms[instance].decide(context.Background(), shown, address, time.Now())
}

func (s *sale) ask(p *person) {
	var d Decision
	d, p.token = s.show(s.dice.IntN(s.busy), p.token, p.address)
	if d.Admitted {
		p.entered = s.now()
	} else if !p.leaves {
		p.promises = append(p.promises, promise{s.now(), d.Wait})
		s.at(s.now()+d.RetryAfter+time.Duration(s.dice.Int64N(int64(sec/10))), func() { s.ask(p) })
	}
}

func (s *sale) runUntil(end time.Duration) {
	for len(s.agenda) > 0 && s.agenda[0].at < end {
		e := heap.Pop(&s.agenda).(event)
		time.Sleep(e.at - s.now())
		e.do()
	}
	time.Sleep(end - s.now())
}

func (s *sale) entries(from, to time.Duration) (n int) {
	for _, p := range s.people {
		if p.entered > from && p.entered <= to {
			n++
		}
	}
	return n
}

// wantInflow checks each window between from and to.
func (s *sale) wantInflow(rate float64, from, to, window time.Duration) {
	s.Helper()
	least, most := 100.0, 0.0
	for ; from+window <= to; from += window {
		got := float64(s.entries(from, from+window)) / window.Seconds() / rate
		least, most = min(least, got), max(most, got)
	}
	s.Logf("the inflow was %.2f to %.2f of the rate", least, most)
	if least < 0.9 || most > 1.1 {
		s.Error("want it within 10%")
	}
}

// wantOrder checks that nobody was still waiting slack after someone who came later had entered.
func (s *sale) wantOrder(slack time.Duration) {
	s.Helper()
	people := slices.SortedFunc(slices.Values(s.people), func(a, b *person) int { return cmp.Compare(b.came, a.came) })
	firstLater, worst := s.now(), time.Duration(0)
	for _, p := range people {
		if !p.leaves {
			entered := cmp.Or(p.entered, s.now())
			worst, firstLater = max(worst, entered-firstLater), min(firstLater, entered)
		}
	}
	s.Logf("somebody was overtaken by %v", worst.Round(sec/10))
	if worst > slack {
		s.Errorf("want %v at most", slack)
	}
}
