package breaker_test

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/snowshed/snowshed/breaker"
)

// database is a backend behind a queue that obeys Limit. Its calls share its cores.
type database struct {
	slots, cores int
	perSecond    float64 // arrivals
	work         time.Duration
	timeout      time.Duration
	// coldCalls are how many calls fill the caches. The first takes coldness times the work.
	coldCalls, coldness float64
	ignoresLimit        bool

	waiting, running []*query
	due              float64
	served, heldBack int
	sinceOutage      float64
}

type query struct {
	call       breaker.Call
	left, took time.Duration
}

const tick = 5 * ms

// run returns how many calls were served.
func (d *database) run(s scene, length time.Duration) int {
	before := d.served
	for range length / tick {
		for d.due += d.perSecond * tick.Seconds(); d.due >= 1; d.due-- {
			if call, err := s.Admit(breaker.Request{Route: "items"}); err == nil {
				d.waiting = append(d.waiting, &query{call: call})
			}
		}
		d.start(s)
		time.Sleep(tick)
		d.advance()
	}
	return d.served - before
}

func (d *database) start(s scene) {
	limit := min(cmp.Or(s.Limit(), d.slots), d.slots)
	for len(d.waiting) > 0 && (len(d.running) < limit || d.ignoresLimit && len(d.running) < d.slots) {
		q := d.waiting[0]
		d.waiting, d.running = d.waiting[1:], append(d.running, q)
		q.left = d.work
		if d.sinceOutage < d.coldCalls {
			q.left += time.Duration(float64(d.work) * (d.coldness - 1) * (1 - d.sinceOutage/d.coldCalls))
		}
		q.call.Start()
	}
	d.heldBack += len(d.waiting)
	for len(d.waiting) > d.slots {
		d.waiting[0].call.Done(breaker.Neutral)
		d.waiting = d.waiting[1:]
	}
}

func (d *database) advance() {
	share := min(tick, tick*time.Duration(d.cores)/time.Duration(max(len(d.running), 1)))
	d.running = slices.DeleteFunc(d.running, func(q *query) bool {
		q.left, q.took = q.left-share, q.took+tick
		switch {
		case q.left <= 0:
			d.served++
			d.sinceOutage++
			q.call.Done(breaker.Success)
		case q.took >= d.timeout:
			q.call.Done(breaker.Failure)
		default:
			return false
		}
		return true
	})
}

// comeBack runs d warm, has it fail, and returns once a probe has closed the breaker.
func (d *database) comeBack(s scene) (servedBefore int) {
	d.sinceOutage = d.coldCalls
	d.run(s, 2*time.Second)
	servedBefore = d.run(s, time.Second)
	d.waiting, d.running, d.sinceOutage, d.heldBack = nil, nil, 0, 0
	time.Sleep(time.Minute)
	s.openAndRest()
	for s.State() != breaker.Closed {
		d.run(s, tick)
	}
	return servedBefore
}

func TestWarmBackendIsBackInThreeSeconds(t *testing.T) {
	for _, d := range []database{
		{slots: 16, cores: 16, work: 20 * ms, perSecond: 1000},
		{slots: 16, cores: 4, work: 20 * ms, perSecond: 1000},
		{slots: 500, cores: 500, work: 200 * ms, perSecond: 2400},
		{slots: 400, cores: 400, work: time.Second, perSecond: 380},
	} {
		t.Run(fmt.Sprint(d.slots, " slots, ", d.work), func(t *testing.T) {
			play(t, breaker.Config{}, func(s scene) {
				d.timeout = 5 * time.Second
				before := d.comeBack(s)
				if first := s.Limit(); first != 4 {
					s.t.Errorf("the first limit is %d, want 4", first)
				}
				d.run(s, 2*time.Second)
				if third := d.run(s, time.Second); third < before*95/100 || s.Limit() != 0 {
					s.t.Errorf("served %d in the third second, and %d a second before; the limit is %d", third, before, s.Limit())
				}
			})
		})
	}
}

func TestColdBackendIsNotKnockedOverAgain(t *testing.T) {
	for _, d := range []database{
		{slots: 64, cores: 8, work: 20 * ms, perSecond: 300, coldness: 10, coldCalls: 400, timeout: time.Second},
		{slots: 200, cores: 4, work: 10 * ms, perSecond: 300, coldness: 20, coldCalls: 200, timeout: 500 * ms},
		{slots: 32, cores: 1, work: 10 * ms, perSecond: 80, coldness: 20, coldCalls: 50, timeout: 300 * ms},
	} {
		for _, d.ignoresLimit = range []bool{false, true} {
			t.Run(fmt.Sprint(d.slots, " slots, ignoring the limit: ", d.ignoresLimit), func(t *testing.T) {
				d, openings := d, 0
				play(t, breaker.Config{OnChange: func(from, _ breaker.State) {
					if from == breaker.Closed {
						openings++
					}
				}}, func(s scene) {
					before := d.comeBack(s)
					d.run(s, 20*time.Second)
					if last := d.run(s, time.Second); !d.ignoresLimit && (last < before*95/100 || s.Limit() != 0) {
						s.t.Errorf("serves %d a second, and %d before; the limit is %d", last, before, s.Limit())
					}
				})
				if (openings > 1) != d.ignoresLimit {
					t.Errorf("opened %d times", openings)
				}
			})
		}
	}
}

func TestAfterCutsAColdBackendGetsHalfOfWhatWasTooMuch(t *testing.T) {
	play(t, breaker.Config{}, func(s scene) {
		run := func(took time.Duration, outcome breaker.Outcome) {
			calls := make([]*breaker.Call, max(s.Limit(), 1))
			for i := range calls {
				calls[i] = s.admit()
				calls[i].Start()
			}
			time.Sleep(took)
			for i := range calls {
				calls[i].Done(outcome)
			}
		}
		run(10*ms, breaker.Success)
		s.openAndRest()
		run(100*ms, breaker.Success) // the probe
		for range 2 {
			for s.Limit() < 8 {
				run(100*ms, breaker.Success)
			}
			run(120*ms, breaker.Failure)
		}
		for range 10 {
			run(100*ms, breaker.Success)
		}
		if limit := s.Limit(); limit != 4 {
			s.t.Errorf("the limit is %d, want 4", limit)
		}
	})
}

func TestLightTrafficIsNotHeldBack(t *testing.T) {
	for _, d := range []database{
		{work: 20 * ms, perSecond: 100},
		{work: 2 * time.Second, perSecond: 10},
		{work: 50 * ms, perSecond: 10, coldness: 20, coldCalls: 1000},
	} {
		play(t, breaker.Config{}, func(s scene) {
			d.slots, d.cores, d.timeout = 100, 100, time.Minute
			d.comeBack(s)
			if d.run(s, 3*time.Second); d.heldBack > 0 || s.Limit() != 0 {
				s.t.Errorf("%v a call: held back %d times, and the limit is %d", d.work, d.heldBack, s.Limit())
			}
		})
	}
}

func TestBackendThatFailsAgainUnderTheLimitOpensIt(t *testing.T) {
	play(t, breaker.Config{}, func(s scene) {
		s.openAndRest()
		s.admit().Done(breaker.Success)
		for range 20 {
			call := s.admit()
			call.Start()
			call.Done(breaker.Failure)
		}
		s.want(breaker.Open)
		if limit := s.Limit(); limit != 0 {
			s.t.Errorf("the limit is %d while it is open", limit)
		}
	})
}
