package tuner

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// A discrete-event model of instances that share a backend. It drives the real
// tuners, behind a simple stand-in for the queue. Times are in seconds.

const (
	queueSize, queueWait = 256, 0.5
	startWait            = 0.4  // while the tuner starts, a call runs after this whatever it allows
	standingAfter        = 0.1  // a line serves the newest first after this
	recheckEvery         = 0.01 // a line is looked at so often
	collapsedAt          = 5000 // queries in the database, from which it never recovers
)

// work is what a request needs: time on the database's cores, or time elsewhere.
type work struct {
	route    int
	db, away float64
	fails    bool
}

type request struct {
	work
	at             *instance // nil for another user's query
	arrived, began float64
	ticket         Ticket
	over           bool
}

// events is a heap of requests, by when they end.
type events []event

type event struct {
	key float64
	*request
}

func (h events) next() float64 {
	if len(h) == 0 {
		return math.Inf(1)
	}
	return h[0].key
}

func (h *events) push(key float64, r *request) {
	s := append(*h, event{key, r})
	for i := len(s) - 1; i > 0 && s[i].key < s[(i-1)/2].key; i = (i - 1) / 2 {
		s[i], s[(i-1)/2] = s[(i-1)/2], s[i]
	}
	*h = s
}

func (h *events) pop() *request {
	s, first := *h, (*h)[0].request
	s[0], s = s[len(s)-1], s[:len(s)-1]
	for i, child := 0, 1; child < len(s); i, child = child, 2*child+1 {
		if child+1 < len(s) && s[child+1].key < s[child].key {
			child++
		}
		if s[i].key <= s[child].key {
			break
		}
		s[i], s[child] = s[child], s[i]
	}
	*h = s
	return first
}

type instance struct {
	index  int
	epoch  time.Time
	tuner  *Tuner
	routes [64]Route
	line   []*request
}

// tally counts the requests that arrived in a span.
type tally struct {
	arrived, begun float64
	work           []float64 // answered, by instance
	slowdowns      []float64
}

type model struct {
	scenario
	random        *rand.Rand
	now, progress float64 // progress is the work that each running query has had
	fleet         []*instance
	queries       events // by progress
	answers       events // by time
	pooled        []*request
	running       []*request // by their starts
	lockFree      [16]float64
	otherQueries  int
	tallies       []tally
	trace         func(*model)
}

func newModel(s scenario, seed uint64) *model {
	m := &model{scenario: s, random: rand.New(rand.NewPCG(seed, 1))}
	epoch := time.Unix(1_800_000_000, 0).Add(duration(160 * m.random.Float64()))
	for i := range s.instances {
		in := &instance{index: i, epoch: epoch.Add(duration(s.skew * m.random.Float64()))}
		in.tuner = New(in.epoch)
		m.fleet = append(m.fleet, in)
	}
	for range s.spans {
		m.tallies = append(m.tallies, tally{work: make([]float64, s.instances)})
	}
	return m
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * 1e9) }

// speed falls past the cores: the database does 91% of its best at twice as many queries.
func (m *model) speed() float64 {
	if len(m.queries) == 0 {
		return 1
	}
	load := max(float64(len(m.queries))/m.cores(m.now), 1)
	return 1 / load / (1 + 0.1*(load-1))
}

func (m *model) run() []figures {
	end := 0.0
	for _, s := range m.spans {
		end = max(end, s.to+queueWait+2)
	}
	for arrival, recheck := 0.0, 0.0; m.now < end && len(m.queries) < collapsedAt; {
		for len(m.running) > 0 && m.running[0].over {
			m.running = m.running[1:]
		}
		speed, timeout := m.speed(), math.Inf(1)
		if len(m.running) > 0 {
			timeout = m.running[0].began + m.timeout
		}
		query, answer := m.now+max(m.queries.next()-m.progress, 0)/speed, m.answers.next()
		next := min(arrival, recheck, query, answer, timeout)
		m.progress += (next - m.now) * speed
		m.now = next

		switch next {
		case query:
			m.endQuery()
		case answer:
			m.finish(m.answers.pop(), false)
		case timeout:
			m.finish(m.running[0], true)
		case arrival:
			m.arrive()
			arrival += m.random.ExpFloat64() / m.rate(m.now)
		default:
			m.recheck()
			recheck += recheckEvery
		}
	}
	return m.figures()
}

func (m *model) recheck() {
	for _, in := range m.fleet {
		if len(in.line) > 0 {
			m.serve(in)
		}
	}
	if m.trace != nil {
		m.trace(m)
	}
}

func (m *model) arrive() {
	m.runOthers()
	up := m.instances
	if m.up != nil {
		up = int(m.up(m.now))
	}
	in := m.fleet[m.random.IntN(up)]
	r := &request{work: m.work(m.now, m.random), at: in, arrived: m.now}
	m.count(r, func(t *tally) { t.arrived++ })
	m.serve(in)
	if m.allows(in, m.noQueue || len(in.line) == queueSize) {
		m.begin(r)
		return
	}
	in.tuner.NoteFull()
	if !m.noQueue && len(in.line) < queueSize {
		in.line = append(in.line, r)
	}
}

func (m *model) allows(in *instance, pressed bool) bool {
	return (in.tuner.Allows() || pressed && in.tuner.State() == Starting) && (m.ceiling == 0 || in.tuner.slots.running < m.ceiling)
}

func (m *model) advance(in *instance) { in.tuner.Advance(in.epoch.Add(duration(m.now))) }

func (m *model) serve(in *instance) {
	for len(in.line) > 0 && m.now-in.line[0].arrived > queueWait {
		in.line = in.line[1:]
	}
	m.advance(in)
	for len(in.line) > 0 && in.tuner.State() == Starting && m.allows(in, true) && m.now-in.line[0].arrived > startWait {
		m.begin(in.line[0])
		in.line = in.line[1:]
	}
	for len(in.line) > 0 && m.allows(in, false) {
		if last := len(in.line) - 1; m.now-in.line[0].arrived > standingAfter {
			m.begin(in.line[last])
			in.line = in.line[:last]
		} else {
			m.begin(in.line[0])
			in.line = in.line[1:]
		}
	}
}

func (m *model) begin(r *request) {
	r.began, r.ticket = m.now, r.at.tuner.Begin(&r.at.routes[r.route], 0)
	m.running = append(m.running, r)
	m.count(r, func(t *tally) { t.begun++ })
	if r.db > 0 {
		m.query(r)
	} else {
		m.answers.push(m.now+r.away, r)
	}
}

func (m *model) query(r *request) {
	switch {
	case m.locks:
		free := &m.lockFree[m.random.IntN(int(m.cores(m.now)/5))]
		*free = max(*free, m.now) + r.db/5
		m.answers.push(*free+r.db*4/5, r)
	case m.pool && float64(len(m.queries)) >= m.cores(m.now):
		m.pooled = append(m.pooled, r)
	default:
		m.queries.push(m.progress+r.db, r)
	}
}

func (m *model) endQuery() {
	r := m.queries.pop()
	for len(m.pooled) > 0 && float64(len(m.queries)) < m.cores(m.now) {
		if next := m.pooled[0]; !next.over { // a call that times out stops waiting for the pool
			m.query(next)
		}
		m.pooled = m.pooled[1:]
	}
	switch {
	case r.at == nil:
		m.otherQueries--
		m.runOthers()
	case m.jitter != nil:
		m.answers.push(m.now+m.jitter(m.now)*m.random.ExpFloat64()*m.random.ExpFloat64(), r)
	default:
		m.finish(r, false)
	}
}

func (m *model) runOthers() {
	for ; m.others != nil && float64(m.otherQueries) < m.others(m.now); m.otherQueries++ {
		m.query(&request{work: work{db: 0.05 + 0.1*m.random.Float64()}})
	}
}

// finish frees r's slot. A query that timed out goes on in the database.
func (m *model) finish(r *request, timedOut bool) {
	if r.over {
		return
	}
	r.over = true
	in, took := r.at, m.now-r.began
	if !timedOut && r.db > 0 {
		m.count(r, func(t *tally) {
			t.work[in.index] += r.db
			t.slowdowns = append(t.slowdowns, took/r.db)
		})
	}
	m.advance(in)
	in.tuner.Leave(r.ticket, &in.routes[r.route])
	if !r.fails {
		in.tuner.End(r.ticket, &in.routes[r.route], duration(took), timedOut)
	}
	if len(in.line) > 0 {
		m.serve(in)
	}
}

func (m *model) count(r *request, add func(*tally)) {
	for i := range m.spans {
		if s := &m.spans[i]; r.arrived >= s.from && r.arrived < s.to {
			add(&m.tallies[i])
		}
	}
}

// figures describe the requests that arrived in a span.
type figures struct {
	refused  float64 // percent
	goodput  float64 // the database's work that was answered in time, over what its cores could do
	slowdown float64 // the median of time in the database over the time when it is idle
	poorest  float64 // the work of the instance that did least, over the mean
}

func (m *model) figures() (all []figures) {
	for i, t := range m.tallies {
		s, f := m.spans[i], figures{refused: 100 * (1 - t.begun/max(t.arrived, 1))}
		if len(t.slowdowns) > 0 {
			total, cores := 0.0, m.cores(s.from)
			for _, w := range t.work {
				total += w
			}
			if s.cores > 0 {
				cores = s.cores
			}
			slices.Sort(t.slowdowns)
			f.goodput, f.slowdown = total/(s.to-s.from)/cores, t.slowdowns[len(t.slowdowns)/2]
			f.poorest = slices.Min(t.work) * float64(m.instances) / total
		}
		all = append(all, f)
	}
	return all
}
