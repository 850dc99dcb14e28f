package limiter

import (
	"context"
	_ "embed"
	"math"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redislua"
)

const (
	// An instance renews its slots every renewEvery. Those of a dead one are free after slotLife.
	renewEvery = 500 * time.Millisecond
	slotLife   = 3 * time.Second
	// slotRetry is a refusal's RetryAfter. Nobody knows when a request will end.
	slotRetry  = time.Second
	floodPause = 5 * time.Second
)

var (
	//go:embed slots.lua
	slotsSource string
	slotsScript = redisio.NewScript(redislua.Clock + slotsSource)
)

// slots is the kind of entry for a limit on concurrency. It counts one key's requests in flight.
//
// Redis lists how many slots each instance holds. A request that fits in those of its instance
// needs no call. Any other asks for more, and gets them if the fleet stays within the limit.
type slots struct {
	entry
	inUse  int
	held   int  // in Redis, for this instance
	others int  // held by the other instances, as last known
	full   bool // Redis gave less than was last asked for
	// floodsUntil is a while after the client asked for more than a guessed share.
	floodsUntil time.Duration
}

func (s *slots) take(ctx context.Context, req request) Decision {
	limit, onOutage := req.limit.Concurrency, req.limit.OnOutage
	// A call that began before this request came may have missed a release.
	current := s.calls + 1
	if s.inFlight {
		current++
	}
	fetch := func() bool { return s.sync(ctx) }
	for failed := false; ; failed = !s.ask(req.cost, fetch) {
		need := s.inUse + req.cost
		// After an outage it keeps to the share, until the others have said what they hold.
		switch from := s.sourceAt(req.now, failed, req.now < s.settledAt); {
		case from == fromOutage && onOutage != Share:
			return s.answer(onOutage == Allow, req, limit)
		case from != fromRedis:
			return s.takeShared(req, limit)
		case need > limit || need <= s.held:
			return s.answer(need <= limit, req, limit-s.others)
		case s.full && (int32(s.calls-current) >= 0 || s.demand.expected() > 0 && req.now-s.lastCall < firstRecheck):
			return s.answer(false, req, 0)
		}
	}
}

// takeShared decides by this instance's share. A client that outgrows a guessed
// share may be flooding every instance, and gets an even one for floodPause.
func (s *slots) takeShared(req request, limit int) Decision {
	l, need := s.rule.limiter, s.inUse+req.cost
	share, guessed := s.spread.share(l)
	available := int(share*float64(limit) + epsilon)
	if guessed && need > available {
		s.floodsUntil = req.now + floodPause
	}
	if guessed && req.now < s.floodsUntil {
		available = limit / l.fleet()
	}
	available = min(max(req.cost, available), limit)
	return s.answer(need <= available, req, available)
}

func (s *slots) answer(allowed bool, req request, available int) Decision {
	if !allowed {
		return Decision{RetryAfter: slotRetry, Reset: slotRetry}
	}
	s.inUse += req.cost
	s.schedule(req.now)
	return Decision{Allowed: true, Remaining: max(0, available-s.inUse)}
}

// spare is how many idle slots this instance may keep, so that a busy key needs no call.
func (s *slots) spare() int {
	free, fleet := max(0, s.rule.limit.Concurrency-s.others-s.inUse), s.rule.limiter.fleet()
	switch {
	case s.demand.expected() == 0:
		return 0
	case fleet == 1:
		return free
	}
	return free / (2 * fleet)
}

// unsent reports whether Redis holds slots for this instance that it should give up.
func (s *slots) unsent() bool { return s.held > s.inUse+s.wanted+s.spare() }

// sync tells Redis how many slots are in use, and asks for those that are wanted.
func (s *slots) sync(ctx context.Context) bool {
	link, limit, needed := s.rule.limiter.link, s.rule.limit.Concurrency, s.inUse+s.wanted
	wanted := needed + min(s.spare(), needed+steadyRequests)
	call := slotsScript.Command([]string{s.redisKey}, link.ID(), s.inUse, wanted, limit, slotLife.Milliseconds())
	call.Exempt = s.wanted == 0 // without renewals and releases the count would be wrong
	s.held = min(s.held, wanted)
	var held, others int
	if !s.call(func() error { return scan(link.Do(ctx, call), &held, &others) }) {
		s.held, s.full = 0, false
		return false
	}
	s.held, s.others, s.full = held, others, held+others >= limit
	s.schedule(s.lastCall)
	return true
}

func (s *slots) settle(ctx context.Context, took hold, _ int) bool {
	s.inUse = max(0, s.inUse-took.cost)
	s.demand.roll(s.rule.limiter.now())
	if (s.unsent() || s.inFlight && s.spare() == 0) && s.free() && s.unsent() {
		s.sync(ctx)
	}
	return false
}

// schedule keeps the timer running while Redis has slots of ours, or should have.
func (s *slots) schedule(now time.Duration) {
	if s.rule.limiter.link != nil && s.inUse+s.held > 0 {
		s.wakeBy(now + renewEvery)
	}
}

func (s *slots) wake() {
	now := s.rule.limiter.now()
	s.demand.roll(now)
	if !s.inFlight && s.inUse+s.held > 0 {
		s.sync(context.Background())
	}
	s.schedule(now)
}

func (s *slots) usage(ctx context.Context) Usage {
	if s.catchUp(ctx) {
		return Usage{Used: s.inUse + s.others, Shared: true}
	}
	return Usage{Used: s.inUse}
}

// worth is endless while slots are held, since nothing could bring them back.
func (s *slots) worth(time.Duration) float64 {
	if s.inUse+s.held > 0 {
		return math.Inf(1)
	}
	return 0
}
