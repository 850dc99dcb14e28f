package tuner

import (
	"math"
	"math/rand/v2"
)

type (
	// curve is a value that changes with time.
	curve func(now float64) float64
	// workload draws the work of a request.
	workload func(now float64, r *rand.Rand) work
)

type scenario struct {
	name      string
	instances int
	rate      curve // requests a second, over all instances
	cores     curve
	work      workload
	spans     []span

	timeout float64
	skew    float64 // the instances' clocks differ by up to this
	ceiling int
	up      curve // instances that get requests; nil is all
	others  curve // queries that other users keep running
	jitter  curve // the mean delay before an instance sees an answer
	noQueue bool
	pool    bool // queries wait for a core in order, and do not share them
	locks   bool // a fifth of each query holds one of cores/5 locks, and the rest has no limit
}

// span is a part of a scenario, with bounds on the mean of its runs and on the
// worst run. A bound of 0 is not checked.
type span struct {
	from, to    float64
	cores       float64 // that goodput is measured against, if not all
	mean, worst figures
}

// steps takes a first value, and then pairs of a time and a value.
func steps(v ...float64) curve {
	return func(now float64) float64 {
		i := 0
		for i+2 < len(v) && now >= v[i+1] {
			i += 2
		}
		return v[i]
	}
}

// ramp goes from a to b between 10 and 20 seconds.
func ramp(a, b float64) curve {
	return func(now float64) float64 { return a + (b-a)*min(max(now/10-1, 0), 1) }
}

// swings changes between a and b at the given interval.
func swings(a, b, every float64) curve {
	return func(now float64) float64 { return [2]float64{a, b}[int(now/every)%2] }
}

func bursts(now float64) float64 {
	if now >= 10 && math.Mod(now, 10) < 1 {
		return 300
	}
	return 4
}

// waits is work with unlimited room, within a quarter of the given time.
func waits(seconds curve) workload {
	return func(now float64, r *rand.Rand) work { return work{away: seconds(now) * (0.75 + r.Float64()/2)} }
}

// queries is work for the database, within a half of the given time.
func queries(seconds curve) workload {
	return func(now float64, r *rand.Rand) work { return work{db: seconds(now) * (0.5 + r.Float64())} }
}

func sleep(v ...float64) workload { return waits(steps(v...)) }
func query(v ...float64) workload { return queries(steps(v...)) }

func logNormal(sigma float64, median ...float64) workload {
	base := sleep(1)
	return func(now float64, r *rand.Rand) work {
		return work{away: base(now, r).away * min(steps(median...)(now)*math.Exp(sigma*r.NormFloat64()), 5)}
	}
}

// mix gives a share of the requests to b, on route 0 like a's or on route 1.
func mix(a workload, share curve, route int, b workload) workload {
	return func(now float64, r *rand.Rand) work {
		if r.Float64() >= share(now) {
			return a(now, r)
		}
		w := b(now, r)
		w.route = route
		return w
	}
}

func oneRoute(a workload, share float64, b workload) workload  { return mix(a, steps(share), 0, b) }
func twoRoutes(a workload, share float64, b workload) workload { return mix(a, steps(share), 1, b) }

func failsAtOnce(float64, *rand.Rand) work    { return work{fails: true} }
func randomPoll(_ float64, r *rand.Rand) work { return work{away: min(3*r.ExpFloat64(), 9)} }

// heavyTail has a mean of 40 ms, and one query in 100 costs 16 times the median.
func heavyTail(_ float64, r *rand.Rand) work {
	return work{db: 0.04 * math.Exp(1.2*r.NormFloat64()-0.72)}
}

func manyRoutes(_ float64, r *rand.Rand) work {
	route := r.IntN(60)
	return work{route: route, db: 0.003 * float64(route+1) * (0.5 + r.Float64())}
}

func healthy(name string, rate curve, w workload, spans ...span) scenario {
	return scenario{name: name, instances: 2, rate: rate, work: w, spans: spans, timeout: 10, skew: 0.1}
}

func database(name string, instances int, rate, cores curve, w workload, spans ...span) scenario {
	return scenario{name: name, instances: instances, rate: rate, cores: cores, work: w, spans: spans, timeout: 2, skew: 0.1}
}

func (s scenario) with(edit func(*scenario)) scenario {
	edit(&s)
	return s
}

func noQueue(s *scenario)     { s.noQueue = true }
func pool(s *scenario)        { s.pool = true }
func longTimeout(s *scenario) { s.timeout = 10 }
func sameClocks(s *scenario)  { s.skew = 0 }

// refuses bounds the percentage that is refused.
func refuses(from, to, mean, worst float64) span {
	return span{from: from, to: to, mean: figures{refused: mean}, worst: figures{refused: worst}}
}

func harmless(from, to float64) span { return refuses(from, to, 1, 3) }

// holds bounds the mean goodput, and lets no run fall below a half.
func holds(from, to, goodput float64) span {
	return span{from: from, to: to, mean: figures{goodput: goodput, slowdown: 2.5}, worst: figures{goodput: 0.5}}
}

func (s span) slowdown(most float64) span {
	s.mean.slowdown = most
	return s
}

func (s span) poorest(least float64) span {
	s.mean.poorest = least
	return s
}

func (s span) of(cores float64) span {
	s.cores = cores
	return s
}

var (
	q80         = query(0.08)
	shrinks     = steps(24, 14, 6, 28, 24)
	slowShare   = swings(0.02, 0.25, 4)
	changingMix = mix(query(0.005), slowShare, 1, query(0.5))
	cached      = oneRoute(sleep(0.005), 0.2, q80)
	polled      = oneRoute(q80, 0.15, sleep(7))
)

// Backends that have room for every request.
var healthyScenarios = []scenario{
	healthy("steady", steps(100), sleep(0.05), harmless(0, 60)),
	healthy("cold start, 300 ms", steps(150), sleep(0.3), harmless(0, 10)),
	healthy("cold start, 2 s", steps(40), sleep(2), harmless(0, 10)),
	healthy("bursts", bursts, sleep(0.2), harmless(10, 60)),
	healthy("5 ms, and 20% 1 s", steps(100), oneRoute(sleep(0.005), 0.2, sleep(1)), harmless(0, 60)),
	healthy("5 ms, and 20% 200 ms", steps(100), oneRoute(sleep(0.005), 0.2, sleep(0.2)), harmless(0, 60)),
	healthy("20 ms, and 5% 1 s", steps(100), oneRoute(sleep(0.02), 0.05, sleep(1)), harmless(0, 60)),
	healthy("5 ms, and 10% 500 ms", steps(100), oneRoute(sleep(0.005), 0.1, sleep(0.5)), harmless(0, 60)),
	healthy("2 ms, and 30% 300 ms", steps(100), oneRoute(sleep(0.002), 0.3, sleep(0.3)), harmless(0, 60)),
	healthy("5 ms, and 20% 1 s, busy", steps(400), oneRoute(sleep(0.005), 0.2, sleep(1)), harmless(0, 60)),
	healthy("a guarded third party", steps(100), twoRoutes(sleep(0.02), 0.2, sleep(0.01)), harmless(10, 60)),
	healthy("log-normal", steps(100), logNormal(1.2, 0.05), harmless(0, 60)),
	healthy("the slow share rises", steps(100), mix(sleep(0.01), steps(0.1, 10, 0.6), 0, sleep(0.4)), harmless(10, 60)),
	healthy("a third party slows", steps(100), twoRoutes(sleep(0.02), 0.2, sleep(0.1, 10, 2)), harmless(10, 60)),
	healthy("a third party slows, one route", steps(100), oneRoute(sleep(0.02), 0.2, sleep(0.1, 10, 2)), harmless(10, 60)),
	healthy("long polls", steps(100), twoRoutes(sleep(0.02), 0.15, sleep(7)), harmless(0, 60)),
	healthy("long polls, one route", steps(100), oneRoute(sleep(0.02), 0.15, sleep(7)), harmless(0, 60)),
	healthy("polls go quiet", steps(100), twoRoutes(sleep(0.02), 0.2, sleep(0.2, 10, 7)), harmless(10, 60)),
	healthy("10 times the traffic", steps(25, 10, 250), sleep(0.2), harmless(10, 20)),
	healthy("100 ms", steps(150), sleep(0.1), harmless(0, 60)),
	healthy("errors for 1 s", steps(100), mix(sleep(0.1), steps(0, 10, 1, 11, 0), 0, failsAtOnce), harmless(11, 21)),
	healthy("errors for 2 s", steps(100), mix(sleep(0.1), steps(0, 10, 1, 12, 0), 0, failsAtOnce), harmless(12, 22)),
	healthy("3 times slower", steps(100), sleep(0.1, 10, 0.3), harmless(10, 40)),
	healthy("10 times slower", steps(100), sleep(0.05, 10, 0.5), refuses(10, 40, 5, 5)),
}

// The overloads that the manual gives figures for.
var plainScenarios = []scenario{
	database("1 instance", 1, steps(450), shrinks, q80, holds(5, 13, 0.95)).with(sameClocks),
	database("3 instances", 3, steps(600), shrinks, q80, holds(5, 13, 0.94), holds(19, 27, 0.92), holds(33, 41, 0.94)).with(sameClocks),
	database("10 instances", 10, steps(600), steps(24), q80, holds(5, 20, 0.92)).with(sameClocks),
	database("30 instances", 30, steps(900), steps(72), query(0.12), holds(10, 20, 0.92)).with(sameClocks),
	database("30 instances on 8 cores", 30, steps(40, 20, 300), steps(8), q80, holds(45, 90, 0.86)).with(sameClocks),
	database("a changing mix on 8 cores", 3, steps(750), steps(8), changingMix, holds(8, 24, 0.90)).with(sameClocks),
	database("a heavy tail", 3, steps(700), steps(16), heavyTail, holds(10, 30, 0.90)).with(sameClocks),
	database("8 a second", 1, steps(8), steps(2), query(0.4), holds(30, 330, 0.89)),
	database("queries 3 times slower", 3, steps(500), steps(24), query(0.06, 10, 0.18), holds(20, 35, 0.94)).with(sameClocks),
	database("two join two", 4, steps(800), steps(24), q80, holds(20, 40, 0.93)).with(func(s *scenario) { s.up, s.skew = steps(2, 10, 4), 0 }),
	database("a stall", 3, steps(450), steps(24, 6, 0.01, 11, 24), q80, holds(14, 24, 0.92)).with(sameClocks),
	database("30 minutes", 3, steps(45), steps(6), query(0.2), holds(60, 240, 0.90), holds(1620, 1800, 0.91)).with(sameClocks),
	database("clocks that are not set", 5, steps(600), steps(24), q80, holds(240, 300, 0.85).slowdown(3.3)).with(func(s *scenario) { s.skew = 100 }),
}

// Overloads with mixed work, changes on the way, and clocks 100 ms apart.
var mixedScenarios = []scenario{
	database("cores come and go", 3, steps(600), shrinks, q80, holds(5, 13, 0.88), holds(19, 27, 0.88), holds(33, 41, 0.88)),
	database("cores come and go, 1 instance", 1, steps(600), steps(24, 30, 6, 60, 24), q80, holds(10, 30, 0.88), holds(40, 60, 0.88), holds(70, 90, 0.88)),
	database("cores come and go, 10 instances", 10, steps(600), steps(24, 30, 6, 60, 24), q80, holds(10, 30, 0.88), holds(40, 60, 0.85), holds(70, 90, 0.88)),
	database("30 instances on 24 cores", 30, steps(600), steps(24), q80, holds(10, 60, 0.85)),
	database("30 instances, later", 30, steps(200, 20, 600), steps(24), q80, holds(30, 80, 0.85)),
	database("30 instances on 72 cores", 30, steps(900), steps(72), query(0.12), holds(10, 60, 0.88)),
	database("routes of 5 and 500 ms", 3, steps(600), steps(16), twoRoutes(query(0.005), 0.1, query(0.5)), holds(10, 60, 0.85)),
	database("a changing mix", 3, steps(1500), steps(16), changingMix, holds(10, 58, 0.85)),
	database("queries of 80, then 240 ms", 3, steps(600), steps(24), query(0.08, 20, 0.24), holds(30, 60, 0.88)),
	database("four join two", 6, steps(800), steps(24), q80, holds(30, 60, 0.88).poorest(0.5)).with(func(s *scenario) { s.up = steps(2, 20, 6) }),
	database("half an hour", 3, steps(150), steps(6), q80, holds(10, 130, 0.88), holds(1680, 1800, 0.88)),
	database("80% cached", 3, steps(3000), steps(24), cached, holds(10, 60, 0.85)),
	database("80% cached, later", 3, steps(750, 10, 3000), steps(24, 40, 6), cached, holds(20, 40, 0.85), holds(50, 70, 0.85)),
	database("long polls", 3, steps(700), steps(24), polled, holds(10, 60, 0.85)).with(longTimeout),
	database("long polls, later", 3, steps(200, 20, 700), steps(24), polled, holds(30, 60, 0.85)).with(longTimeout),
	database("the traffic ends", 3, steps(600, 20, 200), steps(24), q80, refuses(25, 60, 0.01, 0.1)),
	database("the cores return", 3, steps(200), steps(6, 20, 24), q80, refuses(25, 60, 0.01, 0.1)),
}

// Harder cases of both kinds. Some have loose bounds, which say how far the tuner gets.
var hardScenarios = []scenario{
	healthy("room, log-normal, busy", steps(2000), logNormal(1.2, 0.05), harmless(0, 30)),
	healthy("room, log-normal, slow", steps(100), logNormal(0.7, 1), refuses(0, 60, 1, 10)),
	healthy("room, log-normal bursts", bursts, logNormal(1, 0.2), harmless(10, 60)),
	healthy("room, log-normal and polls", steps(200), oneRoute(logNormal(1.2, 0.05), 0.15, sleep(7)), harmless(0, 60)),
	healthy("room, log-normal for 10 minutes", steps(50), logNormal(1.2, 0.2), harmless(0, 600)),
	healthy("room, random polls", steps(200), oneRoute(sleep(0.02), 0.3, randomPoll), harmless(0, 60)),
	healthy("room, polls time out", steps(100), twoRoutes(sleep(0.02), 0.2, sleep(20)), harmless(0, 60)),
	healthy("room, most time out", steps(100), twoRoutes(sleep(0.02), 0.6, sleep(20)), harmless(0, 60)),
	healthy("room, a third party hangs", steps(100), oneRoute(sleep(0.02), 0.2, sleep(0.1, 10, 20)), harmless(10, 130)),
	healthy("room, 30 instances", steps(600), logNormal(1, 0.3), harmless(0, 60)).with(func(s *scenario) { s.instances = 30 }),
	healthy("room, a burst on a slow route", steps(5, 10, 200), mix(sleep(0.002), steps(0, 10, 0.975), 1, sleep(0.3)), harmless(10, 70)),
	healthy("room, a burst of slow calls", steps(5, 10, 200), mix(sleep(0.002), steps(0, 10, 0.975), 0, sleep(0.3)), refuses(10, 70, 3, 6)),
	healthy("room, a cold start at 5,000 a second", steps(5000), sleep(0.3), harmless(0, 5)),
	healthy("room, log-normal, 10 times slower", steps(100), logNormal(0.7, 0.05, 10, 0.5), refuses(10, 40, 6, 8)),
	healthy("room, 10 times slower, no queue", steps(100), sleep(0.05, 10, 0.5), refuses(10, 40, 5, 6)).with(noQueue),
	healthy("room, 40 times slower", steps(100), sleep(0.05, 10, 2), refuses(10, 40, 20, 0)),
	healthy("room, slowly 10 times slower", steps(100), waits(ramp(0.05, 0.5)), refuses(10, 40, 5, 5)),
	healthy("room, a third party slows slowly", steps(100), twoRoutes(sleep(0.02), 0.2, waits(ramp(0.1, 2))), refuses(10, 40, 15, 0)),
	database("room, a changing mix", 3, steps(300), steps(64), mix(query(0.03), slowShare, 1, query(0.3)), refuses(0, 16, 0.1, 0.1)),
	database("room, a changing mix, no queue", 3, steps(300), steps(64), mix(query(0.03), slowShare, 1, query(0.3)), refuses(0, 16, 0.1, 0.1)).with(noQueue),
	database("room, 80% busy", 3, steps(240), steps(24), q80, harmless(0, 60)),
	database("room, under 1 ms with noise", 1, steps(3000), steps(16), query(0.0003), refuses(0, 4, 0.1, 0)).with(func(s *scenario) { s.noQueue, s.jitter = true, swings(0.0001, 0.001, 0.33) }),
	healthy("room, after a long freeze", steps(20), logNormal(1, 0.05, 10, 500, 70, 0.05), refuses(75, 90, 10, 30)).with(func(s *scenario) { s.timeout, s.noQueue = 2, true }),
	database("room, after a stall", 3, steps(200), steps(24, 10, 0.01, 15, 24), q80, harmless(25, 50)),
	database("room, after an overload, with slow calls", 3, steps(600, 20, 200), steps(24), mix(q80, steps(0, 21, 0.3), 0, sleep(1)), refuses(25, 60, 2, 10)),

	database("a sudden overload", 3, steps(150, 10, 1500), steps(24), q80, holds(20, 50, 0.85)),
	database("a slight overload", 3, steps(330), steps(24), q80, holds(10, 60, 0.85)),
	database("a slight overload, 10 instances", 10, steps(330), steps(24), q80, holds(10, 60, 0.85)),
	database("cores are lost while open", 3, steps(200), steps(24, 10, 6), q80, holds(20, 50, 0.85)),
	database("a start on 4 cores", 3, steps(300), steps(4), q80, holds(15, 30, 0.85)),
	database("30 instances start on 8 cores", 30, steps(300), steps(8), q80, holds(30, 90, 0.73).slowdown(8), holds(180, 240, 0.86)),
	database("one route of 5 and 500 ms", 3, steps(600), steps(16), oneRoute(query(0.005), 0.1, query(0.5)), holds(10, 60, 0.85)),
	database("a cached route", 3, steps(3000), steps(24), twoRoutes(sleep(0.005), 0.2, q80), holds(10, 40, 0.85)),
	database("80% cached, 6 cores", 3, steps(750), steps(6), cached, holds(10, 60, 0.85)),
	database("polls of 1.5 s", 3, steps(700), steps(24), oneRoute(q80, 0.15, sleep(1.5)), holds(10, 60, 0.85)),
	database("60 routes", 3, steps(600), steps(24), manyRoutes, holds(10, 60, 0.85)),
	database("200 cores", 2, steps(4000), steps(200), query(0.1), holds(5, 15, 0.85)),
	database("under 1 ms with noise", 1, steps(16000), steps(4), query(0.0004), holds(1, 6, 0.8).slowdown(0)).with(func(s *scenario) { s.jitter = swings(0.00006, 0.0006, 0.33) }),
	database("5 ms", 3, steps(3000), steps(8), query(0.005), holds(5, 15, 0.85)),
	database("500 ms", 3, steps(100), steps(24), query(0.5), holds(10, 130, 0.85)),
	database("a pool", 3, steps(600), steps(16), query(0.05), holds(10, 60, 0.85)).with(pool),
	database("a pool, 80% cached", 3, steps(750, 10, 2000), steps(24), cached, holds(20, 50, 0.85)).with(pool),
	database("locks", 3, steps(500), steps(20), query(0.075), holds(5, 60, 0.82)).with(func(s *scenario) { s.locks = true }),
	database("no queue", 3, steps(600), shrinks, q80, holds(5, 13, 0.85), holds(19, 27, 0.85), holds(33, 41, 0.85)).with(noQueue),
	database("queries a little slower", 3, steps(1200), steps(24), query(0.04, 15, 0.06), holds(15, 25, 0.75), holds(25, 45, 0.85)),
	database("queries slow down slowly", 3, steps(1200), steps(24), queries(func(now float64) float64 { return 0.04 + now/1000 }), holds(10, 80, 0.85)),
	database("queries get quicker", 3, steps(1200), steps(24), query(0.12, 20, 0.04), holds(25, 45, 0.85)),
	database("other users", 3, steps(450), steps(24), q80, holds(15, 30, 0.85).of(10)).with(func(s *scenario) { s.others = steps(0, 10, 14) }),
	database("other users fill it", 3, steps(600), steps(24), q80, span{from: 20, to: 120, mean: figures{goodput: 0.2, slowdown: 3.5}}).with(func(s *scenario) { s.others = steps(0, 10, 30) }),
	database("clocks 1 s apart", 5, steps(600), steps(24), q80, holds(60, 120, 0.85)).with(func(s *scenario) { s.skew = 1 }),
	database("a ceiling below the capacity", 2, steps(600), steps(24), q80, holds(15, 45, 0.97).of(12)).with(func(s *scenario) { s.ceiling = 6 }),
}
