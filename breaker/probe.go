package breaker

import (
	"slices"
	"time"
)

// probe is one of the places that a half-open machine has for calls.
//
// gobreaker would wait for ever for a call that never ends. So after OpenFor
// another call gets the same place, and the first of them with an outcome counts.
type probe struct {
	done  func(error)
	taken time.Duration // by its latest call
}

func (c *circuit) hasFreeProbe() bool {
	return len(c.phase.probes)+int(c.machine.Counts().ConsecutiveSuccesses) < c.breaker.cfg.Probes
}

// untilNextProbe relies on the order of phase.probes: the one that was taken first comes first.
func (c *circuit) untilNextProbe(now time.Duration) time.Duration {
	if c.hasFreeProbe() {
		return 0
	}
	return max(c.phase.probes[0].taken+c.breaker.cfg.OpenFor-now, 0)
}

func (c *circuit) admitProbe(now time.Duration) *probe {
	p := &probe{}
	if c.hasFreeProbe() {
		p.done, _ = c.machine.Allow() // it has room
	} else {
		p, c.phase.probes = c.phase.probes[0], c.phase.probes[1:]
	}
	p.taken = now
	c.phase.probes = append(c.phase.probes, p)
	return p
}

func (c *circuit) recordProbe(r result, p *probe) {
	i := slices.Index(c.phase.probes, p)
	if replaced := r.admitted != p.taken; i < 0 || replaced && r.outcome == Neutral {
		return
	}
	c.phase.probes = slices.Delete(c.phase.probes, i, i+1)
	if r.outcome == Failure {
		c.outage.probed, c.outage.failedProbe = true, r.source
	}
	p.done(r.outcome.asError())
}

// A caller whose requests always fail must not take every probe, or the breaker
// would never close. So calls are ranked, and a probe's place is kept a little for
// a better one. A call's rank is the sum of what speaks against it. The lowest is best.
const (
	rankUnknownCaller = 1 << iota
	rankFailedLastProbe
	rankWrite
	rankUnsound // its route has never worked or is resting, or it is a culprit's
	ranks
)

// applicant is a call that asks a circuit for admission.
type applicant struct {
	source
	routeWorked bool
	rank        int
}

// knownCallers remembers, by hash, the callers that have succeeded.
type knownCallers [1024]uint32

func (k *knownCallers) slot(caller id) (slot *uint32, mark uint32) {
	return &k[caller%id(len(k))], uint32(caller >> 32)
}

func (k *knownCallers) add(caller id) {
	if slot, mark := k.slot(caller); caller != 0 {
		*slot = mark
	}
}

func (c *circuit) rank(s source, write, soundRoute bool) (rank int) {
	if c.phase.state == Closed {
		return 0
	}
	if slot, mark := c.breaker.callers.slot(s.caller); s.caller != 0 && *slot != mark {
		rank += rankUnknownCaller
	}
	if s != (source{}) && s == c.outage.failedProbe {
		rank += rankFailedLastProbe
	}
	if write {
		rank += rankWrite
	}
	if !soundRoute || c.culprits.has(s) {
		rank += rankUnsound
	}
	return rank
}

// askers is when a call of each rank was last refused.
type askers [ranks]struct {
	seen bool
	at   time.Duration
}

func (a *askers) note(rank int, now time.Duration) { a[rank].seen, a[rank].at = true, now }

// holdBack returns how long a probe's place is still kept for a better call. That
// is the first fifth of openFor, and only if a better call has asked in the last half.
func (a *askers) holdBack(rank int, halfOpenAt, now, openFor time.Duration) time.Duration {
	for _, better := range a[:rank] {
		if better.seen && now-better.at <= openFor/2 {
			return max(halfOpenAt+openFor/5-now, 0)
		}
	}
	return 0
}
