package limiter

import (
	"context"
	_ "embed"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/snowshed/snowshed/internal/redislua"
	"github.com/snowshed/snowshed/redislink"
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
	slotsScript = redislink.NewScript(redislua.Clock + slotsSource)
)

// slots is this instance's view of one key's requests in flight. Its methods
// expect mu to be held, unless they take it themselves.
type slots struct {
	limiter  *Limiter
	redisKey string
	spread   *spread

	mu     sync.Mutex
	limit  int // as last applied
	inUse  int
	held   int  // in Redis, for this instance
	others int  // held by the other instances, as last known
	full   bool // Redis gave less than was last asked for
	// floodsUntil is a while after the client asked for more than a guessed share.
	floodsUntil time.Duration

	demand demand
	calls  flight
	timer  *time.Timer
}

func (r *Rule) slotsOf(key string, now time.Duration) *slots {
	l, id := r.limiter, r.entryID(key)
	if s, ok := l.slots.find(id); ok {
		return s
	}
	s := &slots{limiter: l, limit: r.limit.Concurrency}
	s.calls.done.L, s.demand.since = &s.mu, now
	if l.link != nil {
		s.redisKey = l.link.Key(keyspace + "slots:" + r.id + ":" + r.suffix(key))
		s.spread = r.newSpread(suffixOf(s.redisKey))
	}
	return l.slots.add(id, s, now)
}

// source keeps to the share after an outage, until the others have said what they hold.
func (s *slots) source(now time.Duration, callFailed bool) source {
	return s.calls.source(s.limiter, s.redisKey, now, callFailed, now < s.calls.settledAt)
}

// take takes the lock.
func (s *slots) take(ctx context.Context, r *Rule, req request) Decision {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.demand.count(req.now)
	s.spread.countRequest()
	limit := r.limit.Concurrency
	s.limit = limit
	// A call that began before this request came may have missed a release.
	current := s.calls.finished + 1
	if s.calls.inFlight {
		current++
	}

	for failed := false; ; failed = !s.fetch(ctx, req.cost) {
		need := s.inUse + req.cost
		switch from := s.source(req.now, failed); {
		case from == fromOutage && req.onOutage == Allow:
			return s.decide(true, req.cost, limit)
		case from == fromOutage && req.onOutage == Deny:
			return s.decide(false, 0, 0)
		case from != fromRedis:
			return s.takeShared(req)
		case need > limit:
			return s.decide(false, 0, 0)
		case need <= s.held:
			return s.decide(true, req.cost, limit-s.others)
		case s.full && (int32(s.calls.finished-current) >= 0 || s.demand.expected() > 0 && req.now-s.calls.last < firstRecheck):
			return s.decide(false, 0, 0)
		}
	}
}

// takeShared decides by this instance's share. A client that outgrows a guessed
// share may be flooding every instance, and gets an even one for floodPause.
func (s *slots) takeShared(req request) Decision {
	need := s.inUse + req.cost
	share, guessed := s.spread.share(s.limiter)
	available := int(share*float64(s.limit) + epsilon)
	if guessed && need > available {
		s.floodsUntil = req.now + floodPause
	}
	if guessed && req.now < s.floodsUntil {
		available = s.limit / s.limiter.fleet()
	}
	available = min(max(req.cost, available), s.limit)
	return s.decide(need <= available, req.cost, available)
}

func (s *slots) decide(allowed bool, cost, available int) Decision {
	if !allowed {
		return Decision{RetryAfter: slotRetry, Reset: slotRetry}
	}
	s.inUse += cost
	s.schedule()
	return Decision{Allowed: true, Remaining: max(0, available-s.inUse)}
}

// spare is how many idle slots this instance may keep, so that a busy key needs no call.
func (s *slots) spare() int {
	free, fleet := max(0, s.limit-s.others-s.inUse), s.limiter.fleet()
	switch {
	case s.demand.expected() == 0:
		return 0
	case fleet == 1:
		return free
	}
	return free / (2 * fleet)
}

func (s *slots) fetch(ctx context.Context, cost int) bool {
	s.calls.wanted += cost
	defer func() { s.calls.wanted -= cost }()
	if s.calls.inFlight {
		return s.calls.await()
	}
	return s.exchange(ctx)
}

// exchange tells Redis how many slots are in use, and asks for those that are
// wanted. It releases the lock meanwhile.
func (s *slots) exchange(ctx context.Context) bool {
	l, needed := s.limiter, s.inUse+s.calls.wanted
	wanted := needed + min(s.spare(), needed+steadyRequests)
	call := slotsScript.Command([]string{s.redisKey}, l.link.ID(), s.inUse, wanted, s.limit, slotLife.Milliseconds())
	call.Exempt = s.calls.wanted == 0 // without renewals and releases the count would be wrong
	s.held = min(s.held, wanted)
	var reply []int64
	ok := s.calls.run(l, func() (err error) {
		if reply, err = l.link.Do(ctx, call).Int64Slice(); err == nil && len(reply) != 2 {
			err = fmt.Errorf("limiter: unexpected reply %v", reply)
		}
		return err
	})
	if !ok {
		s.held, s.full = 0, false
		return false
	}
	s.held, s.others = int(reply[0]), int(reply[1])
	s.full = s.held+s.others >= s.limit
	s.schedule()
	return true
}

// release takes the lock.
func (s *slots) release(ctx context.Context, count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inUse = max(0, s.inUse-count)
	s.demand.roll(s.limiter.now())
	excess := func() bool { return s.held > s.inUse+s.calls.wanted+s.spare() }
	if (excess() || s.calls.inFlight && s.spare() == 0) && s.calls.free() && excess() {
		s.exchange(ctx)
	}
}

// schedule keeps the timer running while Redis has slots of ours, or should have.
func (s *slots) schedule() {
	if s.timer == nil && s.limiter.link != nil && s.inUse+s.held > 0 && !s.limiter.isClosed() {
		s.timer = time.AfterFunc(renewEvery, s.renew)
	}
}

// renew takes the lock.
func (s *slots) renew() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.demand.roll(s.limiter.now())
	if !s.calls.inFlight && s.inUse+s.held > 0 {
		s.exchange(context.Background())
	}
	s.timer = nil
	s.schedule()
}

// close takes the lock, and frees the idle slots.
func (s *slots) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
	}
	s.demand = demand{}
	if s.held > s.inUse && s.calls.free() {
		s.exchange(context.Background())
	}
}

// worth takes the lock.
func (s *slots) worth(now time.Duration) float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.inUse+s.held > 0 || s.calls.inFlight:
		return math.Inf(1)
	case now-s.demand.since < 2*leaseLife:
		return epsilon
	}
	return s.spread.worth()
}
