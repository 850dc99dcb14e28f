package breaker

import "time"

// phase is one stay in one state. Its times count from Breaker.created.
type phase struct {
	state      State
	began      time.Duration
	generation uint64 // calls admitted in an earlier one are not counted
	probes     probes
	failures   streak
	witnesses  int // witness calls in flight
}

// probes admits the trial calls of a half-open breaker. Those that stay out for
// OpenFor lose their places, but their outcomes count if they come after all.
type probes struct {
	out, passed int
	lastStart   time.Duration
	lostBefore  time.Duration // probes that started earlier are not in out
}

func (p *probes) untilNext(now time.Duration, cfg Config) time.Duration {
	if p.out+p.passed < cfg.Probes {
		return 0
	}
	return max(cfg.OpenFor-(now-p.lastStart), 0)
}

func (p *probes) admit(now time.Duration, cfg Config) {
	if p.out+p.passed >= cfg.Probes {
		p.out, p.lostBefore = 0, now
	}
	p.out++
	p.lastStart = now
}

func (p *probes) finish(start time.Duration, outcome Outcome) {
	if start >= p.lostBefore {
		p.out--
	}
	if outcome == Success {
		p.passed++
	}
}

// streak counts failures in a row, against a window whose clock stops while they
// run. Without it, a hung backend behind 16 slots and a 10s timeout would never
// fail 20 times in 10s.
type streak struct {
	length  int
	idle    time.Duration
	lastEnd time.Duration
}

func (s *streak) extend(start, end, window time.Duration) {
	s.idle += max(start-s.lastEnd, 0)
	if s.length == 0 || s.idle >= window {
		*s = streak{}
	}
	s.length++
	s.lastEnd = max(s.lastEnd, end)
}
