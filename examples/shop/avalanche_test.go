package main

import (
	"slices"
	"testing"
	"time"
)

func TestAvalanche(t *testing.T) {
	// A low rate, so that a busy machine under the race detector still keeps up.
	short := avalanche{perSecond: 20, scrapes: 45, reviews: 5, phaseLength: 1600 * time.Millisecond}
	contenders, err := short.play(t.Context(), options{products: testProducts}, t.Output())
	if err != nil {
		t.Fatal(err)
	}
	printTable(t.Output(), contenders)
	protected, plain := contenders[0], contenders[1]

	var changed []string
	for i, phase := range phases {
		// An old price is never served. Of other pages, only a copy that was being replaced when a fault came may be missing.
		f := protected.tallies[i].figures()
		changed = append(changed, f.changed...)
		missing := slices.DeleteFunc(f.unserved, func(path string) bool { return slices.Contains(changed, path) })
		if f.pages == 0 || f.pages-len(missing) < f.pages*95/100 {
			t.Errorf("%s: of %d pages, the gateway did not serve %s", phase.name, f.pages, missing)
		}
	}
	if f := plain.tallies[0].figures(); f.pagesServed < f.pages*95/100 || f.queries > int64(f.pages/2) {
		t.Errorf("the comparison is unfair: with all well, %d of %d pages were served by hand, with %d queries", f.pagesServed, f.pages, f.queries)
	}
	const scraping, databaseOutage, outage = 1, 3, 5
	if f := plain.tallies[scraping].figures(); f.queries <= int64(f.pages/2) {
		t.Errorf("the scraper did not load the database: %d queries by hand", f.queries)
	}
	if f := protected.tallies[databaseOutage].figures(); f.deferred == 0 || len(f.accepted) < f.reviews*3/4 {
		t.Errorf("without a database, the gateway accepted %d of %d reviews, and deferred %d", len(f.accepted), f.reviews, f.deferred)
	}
	if a := protected.audit; a.deferred == 0 || a.missing+a.doubled > 0 {
		t.Errorf("the gateway's reviews: %+v", a)
	}
	with, without := protected.tallies[outage].figures(), plain.tallies[outage].figures()
	if without.pagesServed > without.pages/2 {
		t.Errorf("the faults did not bite: %d of %d pages were served by hand", without.pagesServed, without.pages)
	}
	if with.queries >= without.queries {
		t.Errorf("the dead database got %d queries through the gateway and %d by hand", with.queries, without.queries)
	}
}
