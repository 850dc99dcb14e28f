package room

import (
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// variant ends the name of a scenario whose kind of fault another has too. It runs only with SNOWSHED_LONG=1.
const variant = " (variant)"

// simulate runs a test on three instances that let in 20 visitors a second.
func simulate(t *testing.T, name string, test func(*sale)) {
	if strings.HasSuffix(name, variant) && os.Getenv("SNOWSHED_LONG") != "1" {
		return
	}
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, func(t *testing.T) { test(newSale(t, 3, Config{Rate: 20, Burst: 10})) })
	})
}

// Without Redis each instance numbers its own newcomers. After 2,000 of them two tails
// differ by about 110 places by chance alone, which is 5.5 s at this rate.
const driftWithoutRedis = 10 * sec

func TestInflowIsTheRate(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		down    bool
		leaving float64
		slack   time.Duration
	}{
		"with Redis":              {false, 0, 2 * sec},
		"without Redis" + variant: {true, 0, driftWithoutRedis},
		"40% leave" + variant:     {false, 0.4, 2 * sec},
		"40% leave without Redis": {true, 0.4, driftWithoutRedis},
		"80% leave" + variant:     {false, 0.8, 3 * sec},
	} {
		simulate(t, name, func(s *sale) {
			s.at(sec/2, func() { s.store.set(c.down) })
			s.arrive(int(2000/(1-c.leaving)), sec, 30*sec, c.leaving)
			s.runUntil(90 * sec)
			s.wantInflow(20, 10*sec, 90*sec, 20*sec)
			s.wantOrder(c.slack)
		})
	}
}

func TestNobodyLosesAPlace(t *testing.T) {
	t.Parallel()
	restartAll := func(s *sale) {
		for i := range s.rooms {
			s.restart(i)
		}
	}
	for name, disturb := range map[string]func(*sale){
		"in a deploy" + variant:                  restartAll,
		"in an empty restart of Redis" + variant: func(s *sale) { s.store.set(false) },
		"in a deploy with Redis emptied":         func(s *sale) { s.store.set(false); restartAll(s) },
		"in an outage" + variant:                 func(s *sale) { s.store.set(true); s.at(40*sec, func() { s.store.set(false) }) },
		"in a deploy during an outage":           func(s *sale) { s.store.set(true); restartAll(s) },
		"in a reload" + variant: func(s *sale) {
			for _, r := range s.rooms {
				if err := r.Reconfigure(s.cfg); err != nil {
					s.Fatal(err)
				}
			}
		},
	} {
		simulate(t, name, func(s *sale) {
			s.arrive(800, 0, 10*sec, 0)
			s.arrive(800, 22*sec, 40*sec, 0)
			s.at(20*sec, func() { disturb(s) })
			s.runUntil(70 * sec)
			s.wantInflow(20, 10*sec, 70*sec, 20*sec)
			s.wantOrder(driftWithoutRedis)
		})
	}
	simulate(t, "to an instance that hears of nobody in an outage", func(s *sale) {
		s.arrive(2000, 0, 10*sec, 0)
		s.at(15*sec, func() { s.store.set(true); s.busy = 2 })
		s.at(30*sec, func() { s.store.set(false) })
		s.runUntil(60 * sec)
		s.wantOrder(driftWithoutRedis + 5*sec) // the two that are left let in two thirds of the rate
	})
}

func TestEstimatesHold(t *testing.T) {
	t.Parallel()
	for name, down := range map[string]bool{"with Redis": false, "without Redis" + variant: true} {
		simulate(t, name, func(s *sale) {
			s.at(sec/2, func() { s.store.set(down) })
			s.arrive(5000, sec, 30*sec, 0.4)
			s.runUntil(160 * sec)
			var all, good float64
			for _, p := range s.people {
				for _, told := range p.promises {
					// The flow is steady after 40 s. A wait of a few seconds is mostly that for the next poll.
					if took := p.entered - told.at; told.at > 40*sec && took > 5*sec {
						if all++; math.Abs(float64(told.wait-took)) <= 0.2*float64(took) {
							good++
						}
					}
				}
			}
			s.Logf("%.1f%% of %.0f estimates were within 20%%", 100*good/all, all)
			if !(good/all >= 0.9) {
				s.Error("want nine in ten")
			}
		})
	}
}

func TestNobodyWaitsBelowTheRate(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newSale(t, 3, Config{Rate: 1.0 / 60})
		for i := range 10 {
			if d := s.rooms[i%3].Admit(t.Context(), "", "a"); !d.Admitted {
				t.Fatalf("visitor %d waits: %+v", i, d)
			}
			time.Sleep(time.Minute)
		}
	})
	simulate(t, "nor while the backend is down", func(s *sale) {
		s.steer(Control{Paused: true})
		s.arrive(150, 0, 30*sec, 1)
		s.runUntil(31 * sec)
		if got := s.entries(0, s.now()); got != 150 {
			s.Errorf("%d of 150 walked in", got)
		}
	})
}

func TestSlowRoom(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newSale(t, 3, Config{Rate: 0.5})
		s.arrive(600, 0, 60*sec, 0.4)
		s.runUntil(600 * sec)
		s.wantInflow(0.5, 120*sec, 600*sec, 240*sec)
		s.wantOrder(3 * sec)
	})
}

func TestControls(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]Control{"stop": {Stopped: true}, "pause": {Paused: true}} {
		simulate(t, name, func(s *sale) {
			s.arrive(1200, 0, 20*sec, 0)
			s.at(10*sec, func() { s.steer(c) })
			s.at(30*sec, func() { s.steer(Control{}) })
			s.runUntil(60 * sec)
			if got := s.entries(10*sec, 30*sec); got != 0 {
				s.Errorf("%d entered while the line stood still", got)
			}
			s.wantInflow(20, 40*sec, 60*sec, 20*sec)
			for _, p := range s.people {
				if p.entered > 30*sec {
					p.entered -= 20 * sec // one who was called just before is not overtaken by all that time
				}
			}
			s.people = slices.DeleteFunc(s.people, func(p *person) bool { return p.entered == 0 })
			s.wantOrder(stoppedPoll + 2*sec)
		})
	}
	simulate(t, "rate", func(s *sale) {
		s.arrive(2500, 0, 10*sec, 0)
		s.at(10*sec, func() { s.steer(Control{Rate: 60}) })
		s.at(35*sec, func() { s.steer(Control{Rate: 5}) })
		s.runUntil(90 * sec)
		s.wantInflow(60, 15*sec, 35*sec, 20*sec)
		s.wantInflow(5, 50*sec, 90*sec, 40*sec)
	})
}

func TestIdleInstanceDoesNotMoveAPausedLine(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var down atomic.Bool
		s := newSale(t, 3, Config{Rate: 20, Control: func() Control { return Control{Paused: down.Load()} }})
		s.cfg.Control, s.busy = nil, 2 // the third has had no call that could fail
		s.restart(2)
		s.arrive(2000, 0, 5*sec, 0)
		s.runUntil(10 * sec)
		down.Store(true)
		before := s.rooms[2].Status().Waiting
		s.runUntil(70 * sec)
		if moved := before - s.rooms[2].Status().Waiting; moved > 20 {
			t.Errorf("the line moved by %d places in a minute, of 1200 at its rate", moved)
		}
	})
}

func TestCrowdBehindAbandonedPlacesEntersAtTheRate(t *testing.T) {
	t.Parallel()
	simulate(t, "", func(s *sale) {
		s.arrive(3000, 0, 2*sec, 1)
		s.arrive(1500, 2*sec, 4*sec, 0)
		s.runUntil(80 * sec)
		if s.entries(4*sec, 30*sec) == 0 {
			s.Error("150 seconds of abandoned places took more than 30")
		}
		for from := 4 * sec; from < 70*sec; from += sec {
			if got := s.entries(from, from+10*sec); got > 20*(10+8) {
				s.Errorf("%d entered in the 10 s after %v", got, from)
			}
		}
		s.wantInflow(20, 40*sec, 80*sec, 20*sec)
	})
}

func TestOneClientCannotHoldUpTheLine(t *testing.T) {
	t.Parallel()
	simulate(t, "by keeping no cookies", func(s *sale) {
		for at := time.Duration(0); at < 30*sec; at += 4 * time.Millisecond {
			s.at(at, func() { s.show(s.dice.IntN(3), token{}, "greedy") })
		}
		s.arrive(200, 0, 30*sec, 0)
		s.runUntil(40 * sec)
		for _, p := range s.people {
			if p.entered == 0 || p.entered-p.came > 6*sec {
				s.Fatalf("one who came at %v entered at %v", p.came, p.entered)
			}
		}
	})
	simulate(t, "by showing many used tickets", func(s *sale) {
		s.arrive(400, 0, sec, 0)
		var used []token
		s.at(sec, func() {
			for _, p := range s.people {
				used = append(used, p.token)
			}
		})
		for at := 25 * sec; at < 70*sec; at += sec {
			s.at(at, func() {
				for _, ticket := range used {
					s.show(0, ticket, "greedy")
				}
			})
		}
		s.arrive(1000, 45*sec, 46*sec, 0)
		s.runUntil(70 * sec)
		s.wantInflow(20, 50*sec, 70*sec, 20*sec)
	})
	simulate(t, "by showing one ticket again and again", func(s *sale) {
		s.arrive(1200, 0, 5*sec, 0)
		s.runUntil(sec)
		_, ticket := s.show(0, token{}, "greedy")
		for at := sec; at < 40*sec; at += 10 * time.Millisecond {
			s.at(at, func() { s.show(s.dice.IntN(3), ticket, "greedy") })
		}
		s.runUntil(40 * sec)
		s.wantInflow(20, 20*sec, 40*sec, 20*sec)
	})
}

func TestInflowIsSteadyAsRedisComesAndGoes(t *testing.T) {
	t.Parallel()
	for seed, name := range []string{"after an outage", "after another" + variant, "after a third" + variant} {
		simulate(t, name, func(s *sale) {
			s.dice = rand.New(rand.NewPCG(uint64(seed), 0))
			s.arrive(800, 0, 20*sec, 0)
			s.at(8*sec, func() { s.store.set(true) })
			s.at(17*sec, func() { s.store.set(false) })
			s.runUntil(37 * sec)
			s.wantInflow(20, 17*sec, 37*sec, 20*sec)
		})
	}
	simulate(t, "while one answer in four comes too late", func(s *sale) {
		s.at(sec/2, func() { s.store.mu.Lock(); s.store.lateEvery = 4; s.store.mu.Unlock() })
		s.arrive(1200, sec, 30*sec, 0)
		s.runUntil(50 * sec)
		s.wantInflow(20, 10*sec, 50*sec, 20*sec)
	})
}
