package queue

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"slices"
	"testing"
)

var seeds = flag.Int("seeds", 0, "run each scenario of the tuner this many times, and the long ones too")

// span is a part of a scenario, and bounds on the mean of its runs. A bound of 0 is not checked.
type span struct {
	from, to, cores float64
	want            figures
}

func overloaded(from, to, cores float64) span {
	return span{from, to, cores, figures{goodput: 0.88, slowdown: 2.5}}
}

// within sets other bounds, for a case in which the tuner is known to do less well.
func (s span) within(goodput, slowdown float64) span {
	s.want = figures{goodput: goodput, slowdown: slowdown}
	return s
}

func served(from, to, part float64) span { return span{from, to, 0, figures{served: part}} }

// during returns a script that sets *field(w) to value between two times, and otherwise to usual.
func during(from, to float64, field func(*world) *float64, value, usual float64) func(*world) {
	return func(w *world) {
		if *field(w) = usual; w.now >= from && w.now < to {
			*field(w) = value
		}
	}
}

func cores(w *world) *float64  { return &w.cores }
func slower(w *world) *float64 { return &w.slower }
func rate(w *world) *float64   { return &w.rate }

// changingMix has a quick route and a slow one, whose part swings every 4 seconds.
func changingMix(quick, slow float64) func(*world) (int, float64) {
	return func(w *world) (int, float64) {
		if w.Float64() < []float64{0.02, 0.25}[int(w.now/4)%2] {
			return 1, slow * (0.5 + w.Float64())
		}
		return 0, quick * (0.5 + w.Float64())
	}
}

// heavyTail is log-normal: one call in 100 costs 16 times the median.
func heavyTail(mean float64) func(*world) (int, float64) {
	return func(w *world) (int, float64) { return 0, mean * math.Exp(1.2*w.NormFloat64()-0.72) }
}

func manyRoutes(w *world) (int, float64) {
	route := w.IntN(60)
	return route, 0.003 * float64(route+1) * (0.5 + w.Float64())
}

func startAt(at float64, before, after int) func(*world) {
	return func(w *world) {
		if w.up = before; w.now >= at {
			w.up = after
		}
	}
}

func othersFrom(at float64, queries int) func(*world) {
	return func(w *world) {
		if w.now >= at {
			w.others = queries
		}
	}
}

// noisyScheduler changes the delays three times a second.
func noisyScheduler(most float64) func(*world) {
	return func(w *world) { w.jitter = most * []float64{0.1, 1}[int(w.now*3)%2] }
}

var (
	shrinks     = during(14, 28, cores, 6, 24)
	eachPhase   = []span{overloaded(5, 13, 24), overloaded(19, 27, 6), overloaded(33, 41, 24)}
	mixed, tail = changingMix(0.005, 0.5), heavyTail(0.04)
)

type trial struct {
	name string
	scenario
	spans []span
}

// None of these has Redis: instances know of each other only through the database.
var trials = []trial{
	{"1 instance", scenario{instances: 1, cores: 24, rate: 450, cost: around(0.08), script: shrinks}, eachPhase},
	{"3 instances", scenario{instances: 3, cores: 24, rate: 600, cost: around(0.08), script: shrinks}, eachPhase},
	{"10 instances", scenario{instances: 10, cores: 24, rate: 600, cost: around(0.08)}, []span{overloaded(5, 20, 24)}},
	{"30 instances", scenario{instances: 30, cores: 72, rate: 900, cost: around(0.12)}, []span{overloaded(10, 20, 72)}},
	{"30 instances on 8 cores", scenario{instances: 30, cores: 8, cost: around(0.08), script: during(20, 999, rate, 300, 40)},
		[]span{overloaded(45, 90, 8).within(0.85, 2.5)}},
	{"a changing mix", scenario{instances: 3, cores: 16, rate: 1500, cost: mixed}, []span{overloaded(8, 16, 16)}},
	{"a heavy tail", scenario{instances: 3, cores: 16, rate: 700, cost: tail}, []span{overloaded(10, 30, 16)}},
	{"a few a second", scenario{instances: 1, cores: 2, rate: 8, cost: around(0.4)}, []span{overloaded(30, 330, 2)}},
	{"slower queries", scenario{instances: 3, cores: 24, rate: 500, cost: around(0.06), script: during(10, 99, slower, 3, 1)}, []span{overloaded(20, 35, 24)}},
	{"latecomers", scenario{instances: 4, cores: 24, rate: 800, cost: around(0.08), script: startAt(10, 2, 4)},
		[]span{overloaded(10, 20, 24), {20, 40, 24, figures{goodput: 0.88, slowdown: 2.5, least: 0.25}}}},
	{"other users", scenario{instances: 3, cores: 24, rate: 450, cost: around(0.08), script: othersFrom(10, 14)}, []span{overloaded(15, 30, 10)}},
	{"a start in an overload", scenario{instances: 3, cores: 4, rate: 300, cost: around(0.08)}, []span{overloaded(5, 15, 4).within(0.8, 4.5), overloaded(15, 30, 4)}},
	{"a stall", scenario{instances: 3, cores: 24, rate: 450, cost: around(0.08), script: during(6, 11, cores, 0.01, 24)}, []span{overloaded(14, 24, 24)}},
	{"30 minutes", scenario{instances: 3, cores: 6, rate: 45, cost: around(0.2)}, []span{overloaded(60, 240, 6), overloaded(1620, 1800, 6)}},

	{"room, a changing mix", scenario{instances: 3, cores: 128, rate: 400, cost: mixed}, []span{served(0, 16, 0.999)}},
	{"room, no queue", scenario{instances: 3, cores: 64, rate: 300, cost: changingMix(0.03, 0.3), noQueue: true}, []span{served(0, 16, 0.999)}},
	{"room, a few a second", scenario{instances: 3, cores: 16, rate: 6, cost: tail, noQueue: true}, []span{served(0, 600, 0.999)}},
	{"room, under 1 ms with noise", scenario{instances: 1, cores: 16, rate: 3000, cost: around(0.0003), noQueue: true, script: noisyScheduler(0.001)}, []span{served(0, 4, 0.999)}},
	{"room, after a stall", scenario{instances: 1, cores: 16, rate: 200, cost: around(0.04), script: during(2, 7, cores, 1, 16)}, []span{served(10, 20, 0.99)}},
}

// These run only with -seeds.
var longTrials = []trial{
	{"3 instances, no queue", scenario{instances: 3, cores: 24, rate: 600, cost: around(0.08), script: shrinks, noQueue: true},
		[]span{overloaded(5, 13, 24), overloaded(19, 27, 6), overloaded(33, 41, 24)}},
	{"10 instances lose cores", scenario{instances: 10, cores: 24, rate: 600, cost: around(0.08), script: shrinks},
		[]span{overloaded(19, 27, 6), overloaded(33, 41, 24)}},
	{"30 instances start on 8 cores", scenario{instances: 30, cores: 8, rate: 300, cost: around(0.08)},
		[]span{overloaded(30, 90, 8).within(0.65, 8), overloaded(180, 240, 8).within(0.85, 2.5)}},
	{"a changing mix on 8 cores", scenario{instances: 3, cores: 8, rate: 750, cost: mixed}, []span{overloaded(8, 24, 8)}},
	{"200 cores", scenario{instances: 2, cores: 200, rate: 4000, cost: around(0.1)}, []span{overloaded(3, 13, 200)}},
	{"a slight overload", scenario{instances: 3, cores: 24, rate: 330, cost: around(0.08)}, []span{overloaded(5, 45, 24)}},
	{"a sudden overload", scenario{instances: 3, cores: 24, cost: around(0.08), script: during(20, 99, rate, 1500, 150)}, []span{overloaded(22, 32, 24)}},
	{"under 1 ms with noise", scenario{instances: 1, cores: 4, rate: 16000, cost: around(0.0004), script: noisyScheduler(0.0006)}, []span{overloaded(1, 6, 4).within(0.8, 0)}},
	{"5 ms", scenario{instances: 3, cores: 8, rate: 3000, cost: around(0.005)}, []span{overloaded(2, 12, 8)}},
	{"200 ms", scenario{instances: 4, cores: 24, rate: 250, cost: around(0.2)}, []span{overloaded(10, 110, 24)}},
	{"500 ms", scenario{instances: 3, cores: 24, rate: 100, cost: around(0.5)}, []span{overloaded(10, 130, 24)}},
	{"60 routes", scenario{instances: 3, cores: 24, rate: 600, cost: manyRoutes}, []span{overloaded(15, 45, 24)}},
	{"a pool", scenario{instances: 3, cores: 16, rate: 600, cost: around(0.05), pool: true}, []span{overloaded(5, 35, 16)}},
	{"a pool and a mix", scenario{instances: 3, cores: 16, rate: 1500, cost: mixed, pool: true}, []span{overloaded(8, 40, 16)}},
	{"locks", scenario{instances: 3, cores: 20, rate: 500, cost: around(0.075), locks: true}, []span{overloaded(5, 60, 20).within(0.82, 2.5)}},
	{"a little slower queries", scenario{instances: 3, cores: 24, rate: 1200, cost: around(0.04), script: during(15, 99, slower, 1.5, 1)},
		[]span{overloaded(15, 25, 24).within(0.75, 2.5), overloaded(25, 45, 24)}},
	{"slower queries, 10 instances", scenario{instances: 10, cores: 12, rate: 600, cost: around(0.04), script: during(15, 99, slower, 3, 1)}, []span{overloaded(40, 70, 12)}},
	{"queries slow down slowly", scenario{instances: 3, cores: 24, rate: 1200, cost: around(0.04), script: func(w *world) { w.slower = 1 + w.now/40 }}, []span{overloaded(10, 80, 24)}},
	{"queries get quicker", scenario{instances: 3, cores: 24, rate: 1200, cost: around(0.04), script: during(0, 20, slower, 3, 1)}, []span{overloaded(25, 45, 24)}},
	{"other users fill it", scenario{instances: 3, cores: 24, rate: 600, cost: around(0.08), script: othersFrom(10, 30)}, []span{overloaded(20, 120, 24).within(0.2, 3.5)}},
	{"clocks 100 ms apart", scenario{instances: 5, cores: 24, rate: 600, cost: around(0.08), skew: 0.1}, []span{overloaded(60, 120, 24)}},
	{"clocks that are not set", scenario{instances: 5, cores: 24, rate: 600, cost: around(0.08), skew: 100}, []span{overloaded(240, 300, 24).within(0.75, 5)}},
	{"a ceiling below the capacity", scenario{instances: 2, cores: 24, rate: 600, cost: around(0.08), ceiling: 6}, []span{overloaded(15, 45, 12).within(0.97, 1.01)}},

	{"room, 64 calls at once", scenario{instances: 1, cores: 128, rate: 800, cost: around(0.08)}, []span{served(0, 2, 0.85), served(2, 20, 0.999)}},
	{"room, a heavy tail", scenario{instances: 3, cores: 64, rate: 600, cost: tail}, []span{served(0, 40, 0.99)}},
	{"room, much slower queries soon after the start", scenario{instances: 3, cores: 128, rate: 150, cost: around(0.04), script: during(3, 99, slower, 10, 1)}, []span{served(3, 13, 0.4), served(13, 23, 0.85), served(23, 40, 0.93)}},
	{"room, much slower queries", scenario{instances: 3, cores: 128, rate: 150, cost: around(0.04), script: during(10, 99, slower, 10, 1)}, []span{served(10, 20, 0.4), served(20, 30, 0.85), served(30, 40, 0.93)}},
	{"room, slower queries", scenario{instances: 3, cores: 128, rate: 300, cost: around(0.04), script: during(10, 99, slower, 4, 1)}, []span{served(10, 15, 0.7), served(15, 40, 0.99)}},
}

func TestTuner(t *testing.T) {
	all := trials
	if *seeds > 0 {
		all = slices.Concat(trials, longTrials)
	}
	for _, trial := range all {
		t.Run(trial.name, func(t *testing.T) {
			t.Parallel()
			got := make([][]figures, len(trial.spans))
			for seed := range uint64(max(*seeds, 1)) {
				m := newModel(trial.scenario, seed).runUntil(trial.spans[len(trial.spans)-1].to + modelTimeout)
				for i, s := range trial.spans {
					got[i] = append(got[i], m.between(s.from, s.to, cmp.Or(s.cores, trial.cores)))
				}
			}
			for i, s := range trial.spans {
				mean, worst := summarize(got[i])
				t.Logf("%v to %v s: mean %v, worst %v", s.from, s.to, mean, worst)
				if mean.goodput < s.want.goodput || mean.served < s.want.served || mean.least < s.want.least ||
					s.want.slowdown > 0 && mean.slowdown > s.want.slowdown {
					t.Errorf("want %v", s.want)
				}
			}
		})
	}
}

func summarize(runs []figures) (mean, worst figures) {
	worst, n := runs[0], float64(len(runs))
	for _, f := range runs {
		mean = figures{mean.goodput + f.goodput/n, mean.slowdown + f.slowdown/n, mean.served + f.served/n, mean.least + f.least/n}
		worst = figures{min(worst.goodput, f.goodput), max(worst.slowdown, f.slowdown), min(worst.served, f.served), min(worst.least, f.least)}
	}
	return mean, worst
}

func (f figures) String() string {
	return fmt.Sprintf("{goodput %.3f, slowdown %.2f, served %.4f, least %.2f}", f.goodput, f.slowdown, f.served, f.least)
}

func TestACallThatOutlastsItsTunerLeavesNoFalseCost(t *testing.T) {
	q, _ := New(Config{Slots: 4, Adaptive: true})
	slot, _ := q.TryEnter(Request{Route: "r"})
	if err := q.Resize(Config{Slots: 4}); err != nil {
		t.Fatal(err)
	}
	slot.Finish(Result{Outcome: Completed})
	if cost := q.routes.find("r").cost.value; cost < 0 {
		t.Errorf("the route costs %g s", cost)
	}
}
