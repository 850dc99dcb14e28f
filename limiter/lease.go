package limiter

import (
	"math"
	"slices"
	"time"
)

const (
	// leaseSpan is how much of its traffic an instance leases for at a time.
	leaseSpan = 250 * time.Millisecond
	// leaseLife is how long an unspent token is kept, and how far ahead a busy
	// instance may reserve.
	leaseLife = 2 * leaseSpan

	// A key is leased for only after steadyRequests in the last span, or
	// suddenRequests in this one.
	steadyRequests = 4
	suddenRequests = 32
	// exactTokens is the bottom of a slow bucket, which is never leased ahead of need.
	exactTokens = 128
)

// lease holds tokens that are paid for and not yet spent. One that was
// reserved from an empty bucket is pending until the bucket would have had it.
type lease struct {
	ready, pending int
	runs           []run // the pending tokens, earliest first
	expires        time.Duration
}

// run is count tokens that come due one interval apart, the last of them at last.
type run struct {
	count int
	last  time.Duration
}

func (l *lease) size() int { return l.ready + l.pending }

func (l *lease) add(count int, last time.Duration) {
	l.runs = append(l.runs, run{count, last})
	l.pending += count
	l.expires = max(l.expires, last+leaseLife)
}

func (l *lease) releaseDue(now time.Duration, r *Rule) {
	for len(l.runs) > 0 {
		first := &l.runs[0]
		notDue := int(max(0, min(float64(first.count), math.Ceil(r.tokensIn(first.last-now)-epsilon))))
		l.ready += first.count - notDue
		l.pending -= first.count - notDue
		first.count = notDue
		if notDue > 0 {
			return
		}
		l.runs = l.runs[1:]
	}
}

// due is when the nth pending token from the end is due, counting from 1.
func (l *lease) due(n int, r *Rule) time.Duration {
	for _, run := range slices.Backward(l.runs) {
		if n <= run.count {
			return run.last - time.Duration(float64(n-1)*r.interval)
		}
		n -= run.count
	}
	return 0
}

// demand counts a bucket's requests on this instance.
type demand struct {
	since             time.Duration // the start of the current span
	current, previous int32
	// contendedUntil is a little after the retry time of the last refusal.
	contendedUntil time.Duration
}

func (d *demand) count(now time.Duration) {
	d.roll(now)
	d.current++
}

func (d *demand) roll(now time.Duration) {
	switch age := now - d.since; {
	case age >= 2*leaseSpan:
		d.since, d.current, d.previous = now, 0, 0
	case age >= leaseSpan:
		d.since, d.current, d.previous = d.since+leaseSpan, 0, d.current
	}
}

// expected is how many requests the next span is likely to bring.
func (d *demand) expected() int {
	sudden := max(0, (d.current-suddenRequests)/2)
	if d.previous < steadyRequests {
		return int(sudden)
	}
	return int(max(sudden, d.previous))
}

// batch says how many tokens to ask Redis for, and how far below empty they
// may leave the bucket. The mirror can always afford the answer, so a batch
// that Redis denies makes the next one smaller.
func (b *bucket) batch(req request) (count int, overdraft float64) {
	r := b.rule
	overdraft = r.tokensIn(req.patience)
	spare, cost := float64(b.spare()), float64(req.cost)
	// Whole requests only: part of a cost would serve nobody.
	affordable := math.Floor((spare+b.level+overdraft+epsilon)/cost) * cost
	needed := min(float64(b.wanted), affordable) - spare
	// A hung Redis runs the calls that timed out when it wakes, so keep them small.
	if needed < 1 || b.failed {
		return int(max(0, needed)), overdraft
	}

	fleet := float64(r.limiter.fleet())
	expected, refill := float64(b.demand.expected())*max(cost, b.account.usualCost()), r.tokensIn(leaseSpan)
	contended := b.at < b.demand.contendedUntil || expected > 0 && b.waiting() > 0
	room := b.level / max(4, fleet+1)
	if contended {
		// Reserved tokens come due at the full rate. What this instance is too
		// slow to spend piles up, and the pile must stay within the burst.
		room = (r.burst/2 + 1) / max(epsilon, 1-expected/refill)
	}
	room = max(min(room, refill/fleet), (b.level-exactTokens)/(8*fleet))
	wanted := math.Floor(min(expected, room))
	if contended || wanted > needed {
		overdraft += r.tokensIn(leaseLife)
	}
	return int(max(needed, wanted)), overdraft
}
