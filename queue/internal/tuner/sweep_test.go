package tuner

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"testing"
)

// To change a constant, tune on seeds below 5000, judge on the others, and compare the worst runs too:
//
//	SNOWSHED_LONG=1 go test -v ./queue/internal/tuner -first-seed 0 -seeds 20
//
// With -trace 25 and -seeds 1, a run prints its tuners four times a second.
var (
	seeds     = flag.Int("seeds", 20, "with SNOWSHED_LONG=1, how often each scenario runs")
	firstSeed = flag.Uint64("first-seed", 5000, "the first seed; tune on those below 3000, and judge on the others")
	traceStep = flag.Int("trace", 0, "print the tuners' states at every so many hundredths of a second")
)

func TestHealthy(t *testing.T)       { sweep(t, healthyScenarios) }
func TestPlainOverload(t *testing.T) { sweep(t, plainScenarios) }
func TestMixedOverload(t *testing.T) { sweep(t, mixedScenarios) }
func TestHard(t *testing.T)          { sweep(t, hardScenarios) }

// sweep checks each scenario's bounds. Without SNOWSHED_LONG=1 it runs the short
// scenarios once, and so can check only the bounds on the worst run.
func sweep(t *testing.T, scenarios []scenario) {
	long, runs := os.Getenv("SNOWSHED_LONG") == "1", 1
	if long {
		runs = *seeds
	}
	for _, s := range scenarios {
		if end := s.spans[len(s.spans)-1].to; !long && end*s.rate(end) > 50_000 {
			continue
		}
		t.Run(s.name, func(t *testing.T) {
			got := make([][]figures, len(s.spans))
			for i := range runs {
				m := newModel(s, *firstSeed+uint64(i))
				if *traceStep > 0 {
					m.trace = trace
				}
				for j, f := range m.run() {
					got[j] = append(got[j], f)
				}
			}
			for j, sp := range s.spans {
				mean, worst, worstRun := summarize(got[j], sp.mean.refused > 0)
				line := fmt.Sprintf("goodput %.3f (%.2f), slowdown %.1f (%.1f), poorest %.2f (%.2f)",
					mean.goodput, worst.goodput, mean.slowdown, worst.slowdown, mean.poorest, worst.poorest)
				if sp.mean.refused > 0 {
					line = fmt.Sprintf("refused %.2f%% (%.2f%%)", mean.refused, worst.refused)
				}
				t.Logf("%v to %v s: %s, worst seed %d", sp.from, sp.to, line, *firstSeed+uint64(worstRun))
				if long && !mean.meets(sp.mean) || !worst.meets(sp.worst) {
					t.Errorf("want a mean of %+v, and at worst %+v", sp.mean, sp.worst)
				}
			}
		})
	}
}

func (f figures) meets(bound figures) bool {
	return f.goodput >= bound.goodput && f.poorest >= bound.poorest &&
		f.refused <= cmp.Or(bound.refused, 100) && f.slowdown <= cmp.Or(bound.slowdown, f.slowdown)
}

func summarize(runs []figures, byRefusals bool) (mean, worst figures, worstRun int) {
	worst, n := runs[0], float64(len(runs))
	for i, f := range runs {
		if byRefusals && f.refused > worst.refused || !byRefusals && f.goodput < worst.goodput {
			worstRun = i
		}
		mean = figures{mean.refused + f.refused/n, mean.goodput + f.goodput/n, mean.slowdown + f.slowdown/n, mean.poorest + f.poorest/n}
		worst = figures{max(worst.refused, f.refused), min(worst.goodput, f.goodput), max(worst.slowdown, f.slowdown), min(worst.poorest, f.poorest)}
	}
	return mean, worst, worstRun
}

// trace prints, for the first few instances, the state, the calls running, the
// limit in force, the level, the baseline and the length of a dip.
func trace(m *model) {
	if int(m.now/recheckEvery+0.5)%*traceStep != 0 {
		return
	}
	fmt.Printf("%6.2f db %4d", m.now, len(m.queries)+len(m.pooled))
	for _, in := range m.fleet[:min(len(m.fleet), 4)] {
		t, c := in.tuner, &in.tuner.control
		fmt.Printf(" | %c %3d %4.1f %5.2f %5.2f %.1f", "SOTL"[t.state], t.slots.running, t.dipped(), c.level, c.baseline.value, c.dip.length)
	}
	fmt.Println()
}
