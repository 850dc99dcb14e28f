package queue

import (
	"cmp"
	"container/heap"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// A discrete-event model of instances that share a database. It drives tuners
// directly, which is far cheaper than goroutines. Times are in seconds.

// world is what a scenario may change as it runs.
type world struct {
	*rand.Rand
	now    float64
	cores  float64
	rate   float64 // requests a second, over all instances
	up     int     // instances that get requests
	slower float64 // multiplies every cost
	others int     // queries that other users keep running
	jitter float64 // the mean delay before an instance sees an answer
}

type scenario struct {
	instances   int
	cores, rate float64
	cost        func(*world) (route int, seconds float64)
	script      func(*world) // runs before each arrival
	noQueue     bool
	pool        bool    // queries wait for a core in order, and do not share them
	locks       bool    // a fifth of each query holds one of cores/5 locks, and the rest has no limit
	skew        float64 // the instances' clocks differ by up to this
	ceiling     int
}

// around spreads costs evenly from half of mean to one and a half times it.
func around(mean float64) func(*world) (int, float64) {
	return func(w *world) (int, float64) { return 0, mean * (0.5 + w.Float64()) }
}

type request struct {
	at                  *instance // nil for another user's query
	route               int
	arrived, began, end float64 // end is the key of the heap that it is in
	cost                float64
	ticket              ticket
	answered            float64 // 0: refused or timed out
	over                bool
}

type byEnd []*request

func (h byEnd) Len() int           { return len(h) }
func (h byEnd) Less(i, j int) bool { return h[i].end < h[j].end }
func (h byEnd) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *byEnd) Push(r any)        { *h = append(*h, r.(*request)) }
func (h *byEnd) Pop() any {
	r := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return r
}

type instance struct {
	index  int
	tuner  *tuner
	epoch  time.Time
	routes [64]route
	active int
	line   []*request
}

const modelTimeout, modelWait = 2.0, 0.5

type model struct {
	scenario
	world
	arrival, recheck float64 // when the next is
	fleet            []*instance
	progress         float64 // the work that each running query has had
	queries          byEnd
	lockFree         [16]float64 // when each lock is
	pooled           []*request
	answers          byEnd // on their way back
	running          []*request
	othersActive     int
	requests         []*request
}

func newModel(s scenario, seed uint64) *model {
	m := &model{scenario: s, world: world{Rand: rand.New(rand.NewPCG(seed, 1)), cores: s.cores, rate: s.rate, up: s.instances, slower: 1}}
	epoch := time.Unix(1_800_000_000, 0).Add(duration(m.Float64() * 80))
	for i := range s.instances {
		m.fleet = append(m.fleet, &instance{index: i, epoch: epoch.Add(duration(m.Float64() * s.skew))})
	}
	return m
}

// speed falls past the cores: the database does 91% of its best at twice as many queries.
func (m *model) speed() float64 {
	load := max(float64(len(m.queries))/m.world.cores, 1)
	return 1 / load / (1 + 0.1*(load-1))
}

func (m *model) runUntil(end float64) *model {
	for m.now < end {
		queryEnds, answer, timeout := math.Inf(1), math.Inf(1), math.Inf(1)
		if len(m.queries) > 0 {
			queryEnds = m.now + max(m.queries[0].end-m.progress, 0)/m.speed()
		}
		if len(m.answers) > 0 {
			answer = m.answers[0].end
		}
		for len(m.running) > 0 && m.running[0].over {
			m.running = m.running[1:]
		}
		if len(m.running) > 0 {
			timeout = m.running[0].began + modelTimeout
		}
		next := min(m.arrival, m.recheck, queryEnds, answer, timeout)
		m.progress += (next - m.now) * m.speed()
		m.now = next

		switch next {
		case queryEnds:
			m.endQuery()
		case answer:
			m.finish(heap.Pop(&m.answers).(*request), Completed)
		case timeout:
			m.finish(m.running[0], TimedOut)
		case m.arrival:
			m.arrive()
			m.arrival += m.ExpFloat64() / m.world.rate
		default:
			for _, in := range m.fleet {
				if len(in.line) > 0 {
					m.serve(in)
				}
			}
			m.recheck += recheckEvery.Seconds()
		}
	}
	return m
}

func (m *model) query(r *request) {
	if m.locks {
		free := &m.lockFree[m.IntN(int(m.world.cores/5))]
		*free = max(*free, m.now) + r.cost/5
		r.end = *free + r.cost*4/5
		heap.Push(&m.answers, r)
		return
	}
	if m.pool && float64(len(m.queries)) >= m.world.cores {
		m.pooled = append(m.pooled, r)
		return
	}
	r.end = m.progress + r.cost
	heap.Push(&m.queries, r)
}

func (m *model) endQuery() {
	r := heap.Pop(&m.queries).(*request)
	if len(m.pooled) > 0 && float64(len(m.queries)) < m.world.cores {
		m.query(m.pooled[0])
		m.pooled = m.pooled[1:]
	}
	if r.at == nil {
		m.othersActive--
		m.runOthers()
		return
	}
	r.end = m.now + m.jitter*m.ExpFloat64()*m.ExpFloat64()
	heap.Push(&m.answers, r)
}

func (m *model) runOthers() {
	for ; m.othersActive < m.others; m.othersActive++ {
		m.query(&request{cost: 0.05 + 0.1*m.Float64()})
	}
}

func (m *model) clock(in *instance) time.Time { return in.epoch.Add(duration(m.now)) }

func (m *model) arrive() {
	if m.script != nil {
		m.script(&m.world)
	}
	m.runOthers()
	in := m.fleet[m.IntN(m.up)]
	if in.tuner == nil {
		cfg := Config{Slots: m.ceiling, Size: 256}
		if m.noQueue {
			cfg.Size = 0
		}
		in.tuner = newTuner(m.clock(in), 0, cfg)
	}
	r := &request{at: in, arrived: m.now}
	r.route, r.cost = m.cost(&m.world)
	r.cost *= m.slower
	m.requests = append(m.requests, r)

	m.serve(in)
	fits := in.tuner.allows(in.active)
	in.tuner.noteArrival(!fits)
	switch {
	case fits:
		m.begin(r)
	case !m.noQueue:
		in.line = append(in.line, r)
	}
}

// serve takes the oldest first, or the newest once the line stands.
func (m *model) serve(in *instance) {
	in.tuner.advance(m.clock(in), in.active)
	for len(in.line) > 0 && m.now-in.line[0].arrived > modelWait {
		in.line = in.line[1:]
	}
	for len(in.line) > 0 && in.tuner.allows(in.active) {
		if last := len(in.line) - 1; m.now-in.line[0].arrived > standingAfter.Seconds() {
			m.begin(in.line[last])
			in.line = in.line[:last]
		} else {
			m.begin(in.line[0])
			in.line = in.line[1:]
		}
	}
}

func (m *model) begin(r *request) {
	in := r.at
	in.active++
	r.began = m.now
	r.ticket = in.tuner.begin(&in.routes[r.route], in.active)
	m.running = append(m.running, r)
	m.query(r)
}

// finish frees r's slot. A query that timed out goes on in the database.
func (m *model) finish(r *request, outcome Outcome) {
	if r.over {
		return
	}
	r.over = true
	if outcome == Completed {
		r.answered = m.now
	}
	in := r.at
	in.tuner.advance(m.clock(in), in.active)
	in.active--
	in.tuner.leave(&r.ticket, in.epoch.Add(duration(r.began)))
	in.tuner.end(r.ticket, &in.routes[r.route], duration(m.now-r.began), outcome)
	m.serve(in)
}

// figures describe the requests that arrived in a span of time.
type figures struct {
	goodput  float64 // work answered, over what the cores could do
	slowdown float64 // the median of time in the database over cost
	served   float64 // the part of the requests
	least    float64 // the work of the instance that did least, over the mean
}

func (m *model) between(from, to, cores float64) (f figures) {
	first, _ := slices.BinarySearchFunc(m.requests, from, func(r *request, t float64) int { return cmp.Compare(r.arrived, t) })
	var slowdowns []float64
	work, all, total := make([]float64, m.instances), 0.0, 0.0
	for _, r := range m.requests[first:] {
		if r.arrived >= to {
			break
		}
		all++
		if r.answered > 0 {
			slowdowns = append(slowdowns, (r.answered-r.began)/r.cost)
			work[r.at.index] += r.cost
			total += r.cost
		}
	}
	if len(slowdowns) == 0 {
		return f
	}
	slices.Sort(slowdowns)
	return figures{
		goodput:  total / (to - from) / cores,
		slowdown: slowdowns[len(slowdowns)/2],
		served:   float64(len(slowdowns)) / all,
		least:    slices.Min(work) * float64(m.instances) / total,
	}
}
