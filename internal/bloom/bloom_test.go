package bloom

import (
	"context"
	"fmt"
	"iter"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestATooLargeFilterIsRefused(t *testing.T) {
	cfg := newTable(0).config()
	cfg.Capacity = math.MaxInt32
	if _, err := New(cfg); err == nil || !strings.Contains(err.Error(), "limit is 2 GB") {
		t.Error(err)
	}
}

func TestFalsePositivesAreAsConfigured(t *testing.T) {
	for rate, ids := range map[float64]int{0.3: 5000, 0.03: 40_000, 0.01: 100_000} {
		if ids > 50_000 && os.Getenv("SNOWSHED_LONG") != "1" {
			continue
		}
		l, _ := sized(ids, rate)
		b := newBitmap(l)
		for i := range ids {
			b.add(digestOf(strconv.Itoa(i)))
		}
		passed := 0
		for i := range ids {
			if !b.lacks(digestOf(strconv.Itoa(ids + i))) {
				passed++
			}
		}
		if got := float64(passed) / float64(ids); math.Abs(got-rate) > rate/10 {
			t.Errorf("configured %g, measured %g", rate, got)
		}
	}
}

func TestAHundredMillionIDsNeedNoBigKey(t *testing.T) {
	l, err := sized(100_000_000, 0.03)
	if err != nil || l.chunkBytes > 64<<10 || l.bytes() > 92e6 {
		t.Errorf("%+v, %v", l, err)
	}
}

// Instances of different releases share a generation, so its format is fixed.
func TestTheStoredFormat(t *testing.T) {
	l, d := parseLayout("v2-abc-15-60000-5"), digestOf("42")
	if got := fmt.Sprint(l, l.chunkOf(d), slices.Collect(l.bitsOf(d))); got != "v2-abc-15-60000-5 12 [378586 73186 62496 319583 337214]" {
		t.Errorf("got %s", got)
	}
	for _, text := range []string{"", "v1-abc-1-64-5", "v2-abc-0-64-5", "v2-abc-1-64-999", "v2-abc-1--64-5"} {
		if parseLayout(text).exists() {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newTable(100)
		release := db.hold()
		f := open(t, db.config())
		synctest.Wait()
		if refuses(f) || !f.Status().Building {
			t.Fatalf("during the first build: %+v", f.Status())
		}
		create(f, db)
		release()
		synctest.Wait()
		mustPass(t, f, db.rows...)
		if !refuses(f) || f.Status().IDs != 100 {
			t.Fatalf("after the first build: %+v", f.Status())
		}

		db.mu.Lock()
		db.rows = db.rows[1:]
		db.mu.Unlock()
		time.Sleep(time.Hour + time.Second)
		if !f.Absent(t.Context(), "0") || db.listings.Load() != 2 {
			t.Errorf("a deleted id still passes after %d listings", db.listings.Load())
		}

		db.broken.Store(true)
		if err := f.Rebuild(t.Context()); err == nil || !refuses(f) {
			t.Errorf("a failed rebuild returned %v, and left %+v", err, f.Status())
		}
		mustPass(t, f, db.rows...)
	})
}

func TestDistrustOvertakesABuildAndIsRateLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newTable(10)
		release := db.hold()
		f := open(t, db.config())
		synctest.Wait()
		for range 6000 {
			id := db.insert()
			f.Distrust(t.Context())
			if id == "10" {
				release()
			}
			time.Sleep(100 * time.Millisecond)
			mustPass(t, f, id)
		}
		if n := db.listings.Load(); n > 16 {
			t.Errorf("%d listings in ten minutes", n)
		}
		time.Sleep(maxPause + time.Second)
		if !refuses(f) {
			t.Error("it was never rebuilt")
		}
	})
}

func TestAListingThatPanicsOrIsCancelledIsDiscarded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, Config{Name: "n", IDs: func(context.Context) iter.Seq2[string, error] { panic("oops") }})
		if err := f.Rebuild(t.Context()); err == nil || refuses(f) {
			t.Errorf("after a panic: %v, %+v", err, f.Status())
		}

		db := newTable(10)
		f = open(t, db.config())
		synctest.Wait()
		db.hold()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := f.Rebuild(ctx); err == nil {
			t.Error("a cancelled rebuild succeeded")
		}
		mustPass(t, f, db.rows...)
	})
}
