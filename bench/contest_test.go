package bench

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"
)

var (
	rounds = flag.Int("rounds", 15, "how often each contender is measured")
	window = flag.Duration("window", 2*time.Second, "how long one measurement takes, in whole seconds")
	beside = flag.String("beside", "", "the absolute path of another checkout, such as the last release, to measure in the same run")
	only   = flag.String("only", "", "measure only the contenders that match this expression, as for a profile")
)

const unknown = -1

// sample is one measurement.
type sample struct {
	perSecond float64
	p99       time.Duration
	allocs    float64 // for each operation, or unknown
	redis     float64 // seconds of Redis's CPU for each operation, or 0
}

type contender struct {
	name    string
	measure func() sample
}

// results holds each contender's samples, by round.
type results map[string][]sample

// contest measures the contenders in turns, shuffled, so that the machine's moods fall on all alike.
func contest(contenders []contender) results {
	wanted := regexp.MustCompile(*only)
	contenders = slices.DeleteFunc(contenders, func(c contender) bool { return !wanted.MatchString(c.name) })
	all := results{}
	for range *rounds {
		for _, i := range rand.Perm(len(contenders)) {
			c := contenders[i]
			runtime.GC()
			all[c.name] = append(all[c.name], c.measure())
		}
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "\n\ta second\teach\tp99\tallocations\tRedis's CPU")
	for _, c := range contenders {
		rate := all.median(c.name, func(s sample) float64 { return s.perSecond })
		p99 := all.median(c.name, func(s sample) float64 { return float64(s.p99) })
		allocs := "-"
		if n := all.median(c.name, func(s sample) float64 { return s.allocs }); n != unknown {
			allocs = fmt.Sprintf("%.1f", n)
		}
		redis := "-"
		if seconds := all.median(c.name, func(s sample) float64 { return s.redis }); seconds > 0 {
			redis = fmt.Sprintf("%.2f µs", 1e6*seconds)
		}
		_, _ = fmt.Fprintf(table, "%s\t%.0f\t%.2f µs\t%v\t%s\t%s\n", c.name, rate, 1e6/rate, time.Duration(p99), allocs, redis)
	}
	_ = table.Flush()
	fmt.Println()
	return all
}

func (r results) median(name string, of func(sample) float64) float64 {
	var values []float64
	for _, s := range r[name] {
		values = append(values, of(s))
	}
	slices.Sort(values)
	return values[len(values)/2]
}

// compare prints the median and the range of the rounds' ratios.
func (r results) compare(ours, peer string) {
	if r[ours] == nil || r[peer] == nil {
		return
	}
	var ratios []float64
	for round, s := range r[ours] {
		ratios = append(ratios, s.perSecond/r[peer][round].perSecond)
	}
	slices.Sort(ratios)
	fmt.Printf("%s / %s: %.2f× (%.2f to %.2f)\n", ours, peer, ratios[len(ratios)/2], ratios[0], ratios[len(ratios)-1])
}

func mallocs() float64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.Mallocs)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
