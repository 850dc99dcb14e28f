package topclients

import (
	"slices"
	"strconv"
	"testing"
	"time"
)

func TestHeavyClientsStandOutOfAFlood(t *testing.T) {
	var table Table
	for i := range 100_000 {
		table.Add(0, "", []byte(strconv.Itoa(i)), 1)
		if i%100 == 0 {
			table.Add(0, "", []byte("one percent"), 1)
			table.Add(0, "db", []byte("one percent"), 3)
		}
	}
	top := table.Top(0, 3)
	if want := []Client{{"db", "one percent", 3000}, {"", "one percent", 1000}}; !slices.Equal(top[:2], want) || top[2].Weight != 1 {
		t.Errorf("got %v", top)
	}
}

func TestOldWeightIsForgotten(t *testing.T) {
	var table Table
	table.Add(0, "", []byte("old"), 100)
	table.Add(window, "", []byte("new"), 1)
	for _, c := range []struct {
		at   time.Duration
		want int
	}{{window, 2}, {2 * window, 1}, {9 * window, 0}} {
		if top := table.Top(c.at, 5); len(top) != c.want {
			t.Errorf("at %v, got %v", c.at, top)
		}
	}
}

func TestASampleIsExactWhenQuietAndTrueInARush(t *testing.T) {
	var sampler Sampler
	var now time.Duration
	offer := func(events int, gap time.Duration) (kept, total int64) {
		for range events {
			if now += gap; !sampler.Skip() {
				kept, total = kept+1, total+sampler.Weight(now)
			}
		}
		return kept, total
	}
	if kept, total := offer(3900, time.Second/3900); kept != 3900 || total != 3900 {
		t.Errorf("of 3900 events in a second it kept %d, which stand for %d", kept, total)
	}
	// The margin is nine standard deviations.
	if kept, total := offer(1_000_000, 10*time.Microsecond); kept > 60_000 || total < 950_000 || total > 1_050_000 {
		t.Errorf("of a million events in ten seconds it kept %d, which stand for %d", kept, total)
	}
	if kept, total := offer(1000, time.Second); total != kept || kept < 300 {
		t.Errorf("of 1000 events after the rush it kept %d, which stand for %d", kept, total)
	}
}
