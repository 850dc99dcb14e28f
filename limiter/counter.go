package limiter

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
)

const (
	// floodRequests in one leaseSpan, which is 32 a second, are a flood under a quota, which has no rate to judge by.
	floodRequests = 8

	callIDSize = 10
	// maxUnconfirmed is how many unanswered calls a counter remembers. Redis remembers as many.
	maxUnconfirmed = 8
	// counterGrace keeps a period's count in Redis for instances whose clocks are behind.
	counterGrace = time.Hour
)

var (
	//go:embed counter.lua
	counterSource string
	counterScript = redisio.NewScript(counterSource)
)

// counter is the kind of entry for a quota.
//
// Redis holds the fleet's total for the period. An instance spends from a balance of leased
// tokens, which goes below zero in an outage, and each call settles that balance with Redis.
//
// Without Redis an instance spends its share of what was left. With 40 of 100 used
// and three instances, each admits 20 more.
type counter struct {
	entry
	zone  *time.Location
	first string // the date on which the period began
	ends  int64  // in nanoseconds since 1970
	tally
}

// tally is what a counter knows of the current period.
type tally struct {
	// history and total are Redis's last answer. Only counter.lua reads history.
	history string
	total   int
	// balance is the tokens leased and unspent, or if negative those spent and not yet in Redis.
	balance int
	sending int // the balance that a call in flight is settling
	// unconfirmed holds the ids of calls that got no answer, and may have run.
	unconfirmed string
	// Shares are parts of what was left when agreed tokens were used. alone is what was spent from ours.
	agreed, alone int
}

func (t *tally) used() int { return max(0, t.total-t.balance-t.sending) }

// unsent leaves out what a keyless counter has spent, which goes with its client's next request.
func (c *counter) unsent() bool { return c.balance != 0 && !c.keyless || c.unconfirmed != "" }

// advance moves to the current period, and returns the time left in it.
func (c *counter) advance() time.Duration {
	now, r := time.Now(), c.rule
	if now.UnixNano() >= c.ends || r.limit.Location != c.zone {
		first, end := r.limit.Quota.Per.around(now.In(cmp.Or(r.limit.Location, time.UTC)))
		if first != c.first {
			c.first, c.tally, c.denials, c.keyless = first, tally{}, 0, false
			if r.limiter.link != nil {
				c.redisKey = r.redisKey(first + ":" + suffixOf(c.redisKey))
			}
		}
		c.ends, c.zone = end.UnixNano(), r.limit.Location
	}
	return time.Duration(c.ends - now.UnixNano())
}

// source keeps to the share after an outage, until the others have reported
// what they spent. A keyless counter asks again after a pause.
func (c *counter) source(now time.Duration, callFailed bool) source {
	return c.sourceAt(now, callFailed, now < c.settledAt || c.keyless && now < c.lastCall+callPause)
}

func (c *counter) take(ctx context.Context, req request) Decision {
	l, quota, onOutage := c.rule.limiter, req.limit.Quota.Count, req.limit.OnOutage
	fetch := func() bool { return c.fetch(ctx, quota, req.cost) }
	for failed, asked := false, false; ; failed, asked = !c.ask(req.cost, fetch), true {
		left := c.advance()
		fits := c.used()+req.cost <= quota
		decide := func(allowed bool, retry time.Duration) Decision {
			if allowed {
				c.balance, retry = c.balance-req.cost, 0
			}
			return Decision{Allowed: allowed, Remaining: max(0, quota-c.used()), RetryAfter: retry, Reset: left}
		}
		if fits && c.balance >= req.cost {
			return decide(true, 0)
		}
		switch from := c.source(req.now, failed); {
		case from == fromMemory:
			return decide(fits, left)
		case from == fromRedis:
			if !fits && c.denials > 0 && (asked || !c.recheckDue(req.now) && c.callEpoch == c.epoch()) {
				return decide(false, left)
			}
		case from == fromOutage && onOutage == Allow:
			l.behind.Store(true)
			return decide(true, 0)
		case !fits:
			return decide(false, left)
		case from == fromOutage && onOutage == Deny, float64(c.alone)+epsilon >= c.share()*float64(quota-c.agreed):
			return decide(false, outageRetry)
		default:
			c.alone += req.cost - max(0, c.balance)
			l.behind.Store(true)
			return decide(true, 0)
		}
	}
}

// share is this instance's part of what is left. A guess that the client is sticky does not hold for one that floods.
func (c *counter) share() float64 {
	l := c.rule.limiter
	share, guessed := c.spread.share(l)
	if guessed && (c.demand.previous >= floodRequests || c.demand.current > suddenRequests) {
		return 1 / float64(l.fleet())
	}
	return share
}

// fetch asks Redis for the tokens that are wanted, and for a busy key leases more.
func (c *counter) fetch(ctx context.Context, quota, cost int) bool {
	most := c.wanted
	if !c.failed {
		most = max(most, min(c.demand.expected()*cost, c.leasable(quota)))
	}
	ok := c.exchange(ctx, quota, cost, most)
	if c.balance > cost {
		c.wakeBy(c.lastCall + leaseLife)
	}
	return ok
}

// leasable is the most that this instance may hold unspent.
func (c *counter) leasable(quota int) int {
	return (quota - c.used() - exactTokens) / (8 * c.rule.limiter.fleet())
}

// command runs an operation of counter.lua.
func (c *counter) command(operation string, args ...any) (call redisio.Command, id string) {
	id = rand.Text()[:callIDSize]
	return counterScript.Command([]string{c.redisKey}, append([]any{operation, id, max(1, c.life().Milliseconds())}, args...)...), id
}

func (c *counter) life() time.Duration { return time.Until(time.Unix(0, c.ends)) + counterGrace }

// exchange settles the balance with Redis, and leases from least to most tokens if the quota has them.
func (c *counter) exchange(ctx context.Context, quota, least, most int) bool {
	l, period := c.rule.limiter, c.first
	mayCreate := c.history != "" || l.hasRoom(c.redisKey, c.keyless)
	call, id := c.command("exchange", c.history, mayCreate, -c.balance, least, most, quota, c.unconfirmed)
	c.sending, c.balance = c.balance, 0

	var history, outcome string
	var total, granted int
	ok := c.call(func() error { return scan(l.link.Do(ctx, call), &history, &total, &granted, &outcome) })
	switch {
	case period != c.first:
		return ok
	case !ok:
		c.balance, c.sending = c.balance+c.sending, 0
		c.unconfirmed = c.unconfirmed[:min(len(c.unconfirmed), (maxUnconfirmed-1)*(callIDSize+1))] + id + " "
		l.behind.Store(true)
		return false
	case outcome == "no room":
		c.balance, c.sending, c.unconfirmed, c.keyless = c.balance+c.sending, 0, "", true
		return true
	case outcome == "created":
		l.noteKey(counterBytes, c.life())
	}
	c.history, c.total = history, total
	c.balance, c.sending, c.unconfirmed, c.keyless = c.balance+granted, 0, "", false
	if c.lastCall >= c.settledAt {
		c.agreed, c.alone = total, 0
	}
	if most > 0 {
		c.noteAnswer(granted > 0)
	}
	return true
}

func (c *counter) settle(ctx context.Context, took hold, cost int) bool {
	if cost == took.cost {
		return false
	}
	c.advance()
	if took.period != 0 && took.period != c.ends && cost < took.cost {
		return false // the period that it would go back to is over
	}
	back, now := min(took.cost-cost, c.used()), c.rule.limiter.now()
	c.balance += back
	c.demand.roll(now)
	from := c.source(now, false)
	if from != fromRedis || c.keyless {
		c.alone = max(0, c.alone-back)
	}
	if from == fromRedis && c.demand.expected() > 0 && max(c.balance, -c.balance) <= c.leasable(c.rule.limit.Quota.Count) {
		c.wakeBy(now + leaseLife)
	} else {
		c.report(ctx, from)
	}
	return false
}

func (c *counter) sync(ctx context.Context) bool {
	c.advance()
	return c.exchange(ctx, 0, 0, 0)
}

func (c *counter) wake() { c.report(context.Background(), c.source(c.rule.limiter.now(), false)) }

func (c *counter) usage(ctx context.Context) Usage {
	shared, left := c.catchUp(ctx), c.advance()
	return Usage{Used: c.used(), Reset: left, Shared: shared}
}

func (c *counter) worth(time.Duration) float64 {
	if time.Now().UnixNano() >= c.ends {
		return 0
	}
	return min(1, float64(c.used())/float64(c.rule.limit.Quota.Count))
}
