package main

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/snowshed/snowshed/examples/shop/internal/crowd"
)

// figures describe one shop in one phase.
type figures struct {
	pages, pagesServed, pagesStale int
	writes, writesServed           int
	reviews, deferred              int
	accepted                       []string        // the texts of the reviews
	changed, unserved              []string        // the paths of changes of price, and of the pages not served
	took                           []time.Duration // of every request, served or not
	queries                        int64
	elapsed                        time.Duration
}

type tally struct {
	mu    sync.Mutex
	sofar figures
}

func (t *tally) add(visit crowd.Visit, result crowd.Result) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f, served := &t.sofar, result.Status == http.StatusOK
	f.took = append(f.took, result.Took)
	if visit.Review != "" {
		deferred := result.Status == http.StatusAccepted
		f.reviews++
		if served || deferred {
			f.accepted = append(f.accepted, visit.Review)
		}
		if deferred {
			f.deferred++
		}
		return
	}
	if visit.Method == http.MethodPut {
		f.changed = append(f.changed, visit.Path)
	}
	if visit.Method != http.MethodGet {
		f.writes++
		if served {
			f.writesServed++
		}
		return
	}
	f.pages++
	if served {
		f.pagesServed++
		if result.Degraded {
			f.pagesStale++
		}
	} else {
		f.unserved = append(f.unserved, visit.Path)
	}
}

func (t *tally) setLoad(queries int64, elapsed time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sofar.queries, t.sofar.elapsed = queries, elapsed
}

func (t *tally) figures() figures {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.sofar
	f.took = slices.Sorted(slices.Values(f.took))
	return f
}

func (f figures) latency(percentile int) time.Duration {
	if len(f.took) == 0 {
		return 0
	}
	return f.took[len(f.took)*percentile/100]
}

func millis(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }

func (f figures) load() string {
	return fmt.Sprintf("%.0f/s", float64(f.queries)/f.elapsed.Seconds())
}

// share rounds down, so that 100.0% means all.
func share(part, whole int) string {
	if whole == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1f%%", math.Floor(1000*float64(part)/float64(whole))/10)
}

func printProgress(out io.Writer, contenders []*contender, phase int) {
	for _, c := range contenders {
		f := c.tallies[phase].figures()
		fmt.Fprintf(out, "     %s: %6s served, p99 %9s, db %5s", c.name, share(f.pagesServed, f.pages), millis(f.latency(99)), f.load())
	}
	fmt.Fprintln(out)
}

func printTable(out io.Writer, contenders []*contender) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nPhase\tShop\tPages served\tStale\tWrites\tReviews\tp50\tp99\tDatabase load")
	for i, phase := range phases {
		for _, c := range contenders {
			f := c.tallies[i].figures()
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", phase.name, c.name,
				share(f.pagesServed, f.pages), share(f.pagesStale, f.pages), share(f.writesServed, f.writes), share(len(f.accepted), f.reviews),
				millis(f.latency(50)), millis(f.latency(99)), f.load())
		}
	}
	_ = table.Flush()
	fmt.Fprintln(table, "\nShop\tReviews sent\tAccepted\tOf those, deferred\tMissing from the database\tStored twice")
	for _, c := range contenders {
		a := c.audit
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\n", c.name, a.sent, a.accepted, a.deferred, a.missing, a.doubled)
	}
	_ = table.Flush()
	fmt.Fprintf(out, "\nServed is a 200 within %v, stale copies included; a review is also accepted with a 202.\n"+
		"Writes are checkouts and changes of price, which cannot wait. Latency covers all requests, failed ones too.\n"+
		"Database load is the queries asked of it, answered or not. The scraper's requests count only there.\n", crowd.Patience)
}
