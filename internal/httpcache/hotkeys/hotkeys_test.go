package hotkeys

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func TestALongTailNeitherHidesAHotKeyNorGrowsTheSketch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s Sketch
		for i := range 100_000 {
			if i%50 == 0 {
				s.Add("hot")
			}
			s.Add(strconv.Itoa(i))
		}
		all := s.Top(1 << 20)
		if want := (Key{"hot", 2000}); all[0] != want || len(all) > counters {
			t.Errorf("the top of %d keys is %v, want %v of %d at most", len(all), all[0], want, counters)
		}

		time.Sleep(2 * halfLife)
		if got := s.Top(1)[0].Count; got != 500 {
			t.Errorf("after two half-lives the count is %d, want 500", got)
		}
	})
}
