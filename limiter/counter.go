package limiter

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// floodRequests in one leaseSpan, which is 32 a second, are a flood under a quota, which has no rate to judge by.
const floodRequests = 8

// counter is this instance's view of one key's use of a quota. Its methods
// take mu, unless they say that they expect it to be held.
type counter struct {
	rule   *Rule // the last that was applied; its count can differ from call to call
	suffix string
	spread *spread

	mu       sync.Mutex
	first    string // the date on which the period began
	ends     int64  // in nanoseconds since 1970
	redisKey string
	tally

	demand demand
	calls  flight
	timer  *time.Timer
}

// tally is what a counter knows of the current period.
type tally struct {
	// history, taken and returned are Redis's last answer. Only counter.lua reads history.
	history         string
	taken, returned int
	// balance is the tokens leased and unspent, or if negative those spent and not yet in Redis.
	balance int
	sending int // the balance that a call in flight is settling
	// unconfirmed holds the ids of calls that got no answer, and may have run.
	unconfirmed string
	// Shares are parts of what was left when agreed tokens were used. alone is what was spent from ours.
	agreed, alone int
}

func (t *tally) used() int { return max(0, t.taken-t.returned-t.balance-t.sending) }

// unsent leaves out what a keyless counter has spent, which goes with its client's next request.
func (c *counter) unsent() bool { return c.balance != 0 && !c.calls.keyless || c.unconfirmed != "" }

func (r *Rule) counterOf(key string, now time.Duration) *counter {
	id := r.entryID(key)
	if c, ok := r.limiter.counters.find(id); ok {
		return c
	}
	c := &counter{rule: r}
	c.calls.done.L, c.demand.since = &c.mu, now
	if r.limiter.link != nil {
		c.suffix = r.suffix(key)
		c.spread = r.newSpread(c.suffix)
	}
	c.advance(r)
	return r.limiter.counters.add(id, c, now)
}

// advance moves to the current period, and returns the time left in it. It expects mu to be held.
func (c *counter) advance(r *Rule) time.Duration {
	now := time.Now()
	if now.UnixNano() >= c.ends || r.limit.Location != c.rule.limit.Location {
		first, end := r.limit.Quota.Per.around(now.In(cmp.Or(r.limit.Location, time.UTC)))
		if first != c.first {
			c.first, c.tally, c.calls.denials, c.calls.keyless = first, tally{}, 0, false
			if link := r.limiter.link; link != nil {
				c.redisKey = link.Key(keyspace + "quota:" + r.id + ":" + first + ":" + c.suffix)
			}
		}
		c.ends = end.UnixNano()
	}
	c.rule = r
	return time.Duration(c.ends - now.UnixNano())
}

// source expects mu to be held. After an outage a counter keeps to its share
// until the others have reported what they spent. A keyless one asks again after a pause.
func (c *counter) source(now time.Duration, callFailed bool) source {
	return c.calls.source(c.rule.limiter, c.redisKey, now, callFailed, now < c.calls.settledAt || c.calls.keyless && now < c.calls.last+callPause)
}

// take decides a request, and returns the end of the period that it is charged to.
func (c *counter) take(ctx context.Context, r *Rule, req request) (Decision, int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.demand.count(req.now)
	c.spread.countRequest()
	quota := r.limit.Quota.Count

	for failed, asked := false, false; ; failed, asked = !c.fetch(ctx, quota, req.cost), true {
		left := c.advance(r)
		fits := c.used()+req.cost <= quota
		decide := func(allowed bool, retry time.Duration) (Decision, int64) {
			if allowed {
				c.balance, retry = c.balance-req.cost, 0
			}
			return Decision{Allowed: allowed, Remaining: max(0, quota-c.used()), RetryAfter: retry, Reset: left}, c.ends
		}
		if fits && c.balance >= req.cost {
			return decide(true, 0)
		}
		switch from := c.source(req.now, failed); {
		case from == fromMemory:
			return decide(fits, left)
		case from == fromRedis:
			if !fits && c.calls.denials > 0 && (asked || !c.calls.recheckDue(req.now) && c.calls.epoch == r.limiter.epoch()) {
				return decide(false, left)
			}
		case from == fromOutage && req.onOutage == Allow:
			r.limiter.behind.Store(true)
			return decide(true, 0)
		case !fits:
			return decide(false, left)
		case from == fromOutage && req.onOutage == Deny, float64(c.alone)+epsilon >= c.share()*float64(quota-c.agreed):
			return decide(false, outageRetry)
		default:
			c.alone += req.cost - max(0, c.balance)
			r.limiter.behind.Store(true)
			return decide(true, 0)
		}
	}
}

// share is this instance's part of what is left. A guess that the client is
// sticky does not hold for one that floods. It expects mu to be held.
func (c *counter) share() float64 {
	l := c.rule.limiter
	share, guessed := c.spread.share(l)
	if guessed && (c.demand.previous >= floodRequests || c.demand.current > suddenRequests) {
		return 1 / float64(l.fleet())
	}
	return share
}

// fetch asks Redis for tokens, or waits for the call under way. It expects mu to be held.
func (c *counter) fetch(ctx context.Context, quota, cost int) bool {
	c.calls.wanted += cost
	defer func() { c.calls.wanted -= cost }()
	if c.calls.inFlight {
		return c.calls.await()
	}
	most := c.calls.wanted
	if !c.calls.failed {
		most = max(most, min(c.demand.expected()*cost, c.leasable(quota)))
	}
	ok := c.exchange(ctx, quota, cost, most)
	if c.balance > cost {
		c.schedule()
	}
	return ok
}

// leasable is the most that this instance may hold unspent. It expects mu to be held.
func (c *counter) leasable(quota int) int {
	return (quota - c.used() - exactTokens) / (8 * c.rule.limiter.fleet())
}

// settle replaces a reservation, made in the period that ends at period, by its
// real cost. A period of 0 is the current one.
func (c *counter) settle(ctx context.Context, period int64, reserved, cost int) {
	if cost == reserved {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.rule.limiter
	c.advance(c.rule)
	if period != 0 && period != c.ends && cost < reserved {
		return // the period that it would go back to is over
	}
	back := min(reserved-cost, c.used())
	c.balance += back
	now := l.now()
	c.demand.roll(now)
	switch from := c.source(now, false); {
	case from == fromMemory:
	case from != fromRedis, c.calls.keyless:
		c.alone = max(0, c.alone-back)
		l.behind.Store(true)
	case c.demand.expected() > 0 && max(c.balance, -c.balance) <= c.leasable(c.rule.limit.Quota.Count):
		c.schedule()
	default:
		c.report(ctx)
	}
}

// schedule has the balance reported within leaseLife. It expects mu to be held.
func (c *counter) schedule() {
	if c.timer == nil && !c.rule.limiter.isClosed() {
		c.timer = time.AfterFunc(leaseLife, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.timer = nil
			c.report(context.Background())
		})
	}
}

func (c *counter) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timer != nil {
		c.timer.Stop()
	}
	if c.rule.limiter.link != nil {
		c.report(context.Background())
	}
}

func (c *counter) worth(now time.Duration) float64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().UnixNano() >= c.ends {
		return 0
	}
	worth := min(1, float64(c.used())/float64(c.rule.limit.Quota.Count))
	if c.calls.inFlight || c.rule.limiter.link != nil && c.unsent() {
		worth += 2
	}
	if now-c.demand.since < 2*leaseLife {
		worth = max(worth, epsilon)
		if c.demand.current+c.demand.previous >= steadyRequests {
			worth++
		}
	}
	return worth
}
