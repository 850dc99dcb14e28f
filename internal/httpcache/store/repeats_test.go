package store

import (
	"strconv"
	"testing"
	"time"
)

func TestAFloodOfRepeatsStaysBoundedAndStillFires(t *testing.T) {
	const lag = 2 * time.Second
	flood := make([]change, maxRepeats/2+1)
	for i := range flood {
		flood[i].tag = NewTag(Item, strconv.Itoa(i))
	}
	r, sweeps := &repeats{due: map[moment]map[change]struct{}{}}, 0
	for now := moment(0); now < moment(4*lag); now = now.add(lag / 4) {
		r.add(flood, now.add(lag))
		if r.count > maxRepeats {
			t.Fatalf("%d repeats are held", r.count)
		}
		for _, c := range r.take(now) {
			if c.tag == everything.In(0) {
				sweeps++
			}
			if c.effect == hard && c.tag == everything.In(0) {
				t.Fatal("the sweep removes stale copies")
			}
		}
	}
	if sweeps < 2 {
		t.Errorf("everything was invalidated %d times in four lags, want 2 or more", sweeps)
	}
}
