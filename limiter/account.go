package limiter

import (
	"context"
	"math"
	"time"
)

// Some requests learn their real cost only when they end. Such a request reserves
// tokens first, and settles afterwards: it gets a refund, or leaves a debt that
// takes the bucket below empty. Both change the mirror at once, and are sent to
// Redis at once or, for a busy key, with its next call.
//
// A refund must not return tokens that have refilled meanwhile. Take a bucket of 100
// that gains 10 a second. A request reserves 50, runs for 4 s, and costs nothing.
// The bucket is back at 90 by then, so only 10 are still missing because of it. If
// another request now takes 60, a refund of 50 would give back 40 of those as well.
// So the account tracks how much of what the bucket lacks is due to open
// reservations, and refunds no more than that: here 10.
//
// When several reservations are open, each loses the same fraction. To spare a list
// of them, the account sums the logarithms of those fractions, and a reservation
// compares the sum at its start with the sum at its end.
//
// A ban needs a second count. Six right passwords at once empty a bucket of five, but
// all are refunded, and must ban nobody. So the account also keeps the bucket as
// it would be if only settled requests had paid, and a ban goes by that one.

// maxDebt bounds the time that a debt takes to repay.
const maxDebt = maxPer

// account is the part of a bucket that plain requests do not need.
type account struct {
	reserving bool // Reserve has been called
	reserved  int  // tokens not yet settled
	// refundable is how much of what the mirror lacks is due to those tokens.
	refundable float64
	// decay grows by ln 2 each time that refills halve refundable.
	decay float64
	usual float64 // a moving average of the real cost of a request
	// owed is the debt, or if negative the refund, that is in the mirror and not yet in Redis.
	owed float64
	// debtEnds is when the key's real debt is repaid. Under a share the mirror overstates it.
	debtEnds time.Duration

	// countedUntil is when a bucket that paid only for settled requests would be full.
	countedUntil  time.Duration
	countedAsOf   uint32 // the call that last read it from Redis
	unsentCounted int    // settled tokens that Redis has not counted yet
	refusedAt     time.Duration
	refusedTokens int // since the last grant

	// earlier is what the key had spent at another rate, if this bucket cannot hold it all.
	earlier *spending
}

func (b *bucket) openAccount() *account {
	if b.account == nil {
		b.account = new(account)
	}
	return b.account
}

func (a *account) reserves() bool { return a != nil && a.reserving }

func (b *bucket) unsent() bool {
	return b.account != nil && (b.account.owed != 0 || b.account.unsentCounted > 0) && !b.keyless
}

func (a *account) unsentTokens() float64 {
	if a == nil {
		return 0
	}
	return a.owed
}

func (a *account) usualCost() float64 {
	if a == nil {
		return 0
	}
	return a.usual
}

// capRefunds shrinks the open reservations to what the bucket lacks.
func (a *account) capRefunds(deficit float64) {
	if a.refundable > max(deficit, 0)+epsilon {
		a.decay -= math.Log(max(deficit/a.refundable, epsilon*epsilon))
		a.refundable = max(deficit, 0)
	}
}

// debt is how many tokens the key really is below empty.
func (b *bucket) debt() float64 {
	if b.account == nil {
		return 0
	}
	return b.rule.tokensIn(max(0, b.account.debtEnds-b.at))
}

// noteGrant records a request that has its tokens.
func (b *bucket) noteGrant(req request) {
	a := b.account
	a.refusedTokens = 0
	switch {
	case req.reserves:
		a.reserved += req.cost
		a.refundable += float64(req.cost) * b.cost()
	case req.limit.Ban > 0 && a.reserving:
		b.count(req.cost)
		b.schedule()
	}
}

func (b *bucket) settle(ctx context.Context, took hold, cost int) bool {
	b.advance(b.rule.limiter.now())
	if !took.reserves {
		b.putBack()
		return false
	}
	a, bans := b.openAccount(), took.limit.Ban > 0
	a.reserving = true
	a.reserved = max(0, a.reserved-took.cost)
	a.usual += (float64(cost) - a.usual) / 8
	if bans {
		b.count(cost)
	}
	if b.source(false) == fromOutage && took.limit.OnOutage != Allow {
		b.useShare()
	}
	b.noteAsked(float64(cost - took.cost))

	refundable := min(a.refundable, float64(took.cost)*took.weight*math.Exp(min(0, took.decay-a.decay)))
	a.refundable -= refundable
	if a.reserved == 0 {
		a.refundable, a.decay = 0, 0
	}
	keep := b.keepsLease(math.Abs(float64(cost - took.cost)))
	if cost > took.cost {
		b.overdraw(cost - took.cost)
	} else {
		back := min(float64(took.cost-cost)*took.weight, refundable)
		if keep {
			b.lease.ready += int(back)
			back -= math.Floor(back)
		}
		b.refund(back)
	}

	b.advance(b.at)
	if !keep {
		b.report(ctx, b.source(false))
	}
	if b.lease.expires <= b.at {
		b.lease.expires = b.at + leaseLife
	}
	b.schedule()
	// Requests that were refused while this one ran could not be judged then.
	return bans && cost > 0 && a.refusedAt > took.now && b.countedOut(took.cost)
}

// keepsLease reports whether a refund or a debt can stay on this instance until its
// token lease ends. That spares a busy key a call, if the bucket is full enough not to miss it.
func (b *bucket) keepsLease(tokens float64) bool {
	b.demand.roll(b.at)
	if b.rule.limiter.link == nil || b.shareCost > 0 || b.demand.expected() == 0 {
		return false
	}
	held := (tokens + float64(b.lease.ready) + math.Abs(b.account.owed)) * float64(b.rule.limiter.fleet())
	return held <= max((b.level-exactTokens)/4, b.rule.tokensIn(leaseSpan))
}

// refund adds to the mirror, and to Redis at the next report.
func (b *bucket) refund(amount float64) {
	if amount < epsilon {
		return
	}
	b.level += amount
	b.account.debtEnds = min(b.account.debtEnds, b.at+b.rule.timeFor(-b.level))
	if b.rule.limiter.link != nil && b.shareCost == 0 {
		b.account.owed -= amount
	}
}

// overdraw takes tokens that the bucket may not have: first from the token lease, and the rest as a debt.
func (b *bucket) overdraw(tokens int) {
	r, a := b.rule, b.account
	leased := max(0, min(tokens, b.lease.ready, b.spare()))
	b.lease.ready -= leased
	rest := float64(tokens - leased)
	if rest == 0 {
		return
	}
	floor, real := -r.tokensIn(maxDebt), b.level
	if b.shareCost > 1 {
		real = max(b.level, -b.debt())
	}
	a.debtEnds = b.at + r.timeFor(-max(floor, real-rest))
	before := b.level
	b.level = min(before, max(floor, before-rest*b.cost()))
	if r.limiter.link != nil {
		a.owed += min(rest, before-b.level)
	}
	if b.level < 0 && b.waiting() == 0 && b.lease.pending > 0 {
		// Tokens reserved ahead would let the key go on in spite of its debt.
		pending := float64(b.lease.pending)
		b.lease.pending, b.lease.runs = 0, nil
		b.refund(pending * b.cost())
	}
}
