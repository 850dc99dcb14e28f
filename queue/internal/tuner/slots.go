package tuner

import "math"

const (
	longCall     = 2.0 // a call that runs longer is likely to be a long poll, and no load on the backend
	countedTicks = 512 // 16 seconds, after which even a call that never ends gives up its slot
)

// slots counts the running calls, and those among them that count against the limit.
type slots struct {
	running, counted int
	oldest           int64               // calls from earlier ticks no longer count
	began            [countedTicks]int32 // the counted calls, by tick
}

// crowd is the root of the number of running calls. Chance moves it by about 0.5, whatever that number.
func (s *slots) crowd() float64 { return math.Sqrt(float64(s.running)) }

// add returns the tick to give to remove.
func (s *slots) add(now float64) int64 {
	at := int64(now / tick)
	s.running, s.counted = s.running+1, s.counted+1
	s.began[at%countedTicks]++
	return at
}

func (s *slots) remove(at int64) {
	s.running--
	if at >= s.oldest {
		s.counted--
		s.began[at%countedTicks]--
	}
}

// expire stops counting the calls that began before a time.
func (s *slots) expire(before float64) {
	for at := s.oldest; at < int64(before/tick) && s.counted > 0; at++ {
		s.counted -= int(s.began[at%countedTicks])
		s.began[at%countedTicks] = 0
	}
	s.oldest = max(s.oldest, int64(before/tick))
}

// countsFor is the age at which a call stops counting. Under a limit, old calls
// are excused only while others are quick: if none is, the backend has stalled.
func (t *Tuner) countsFor() float64 {
	switch c := &t.control; {
	case t.state != Limited:
		return longCall
	case t.now-c.lastQuick < c.dip.length:
		return c.dip.length
	}
	return (countedTicks - 2) * tick
}
