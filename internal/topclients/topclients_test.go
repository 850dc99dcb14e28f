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
