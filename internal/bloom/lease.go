package bloom

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
)

const (
	lease      = time.Second
	leaseSlack = 20 * time.Millisecond // for rounding, and clocks that run at different rates
	beatEvery  = lease / 4
	// rejoinTime is how long the others get to come back after an outage that
	// this instance shared, before it takes any of them for dead.
	rejoinTime = 5 * time.Second
)

// view is the filter's state at the last heartbeat. Its times are ms on Redis's clock.
type view struct {
	now     int64
	heardAt time.Time

	era           string
	writes        int64
	current, next layout
	stored        string // the current generation as Redis has it, even in a format that we cannot read
	ids           int64
	built, rest   int64
	leases        map[string]int64
}

func parseView(cmd *redis.Cmd) (view, error) {
	const fixed = 8
	reply, err := cmd.StringSlice()
	if len(reply) < fixed {
		return view{}, cmp.Or(err, errors.New("bloom: a heartbeat's answer is too short"))
	}
	number := func(i int) int64 {
		n, failed := strconv.ParseInt(reply[i], 10, 64)
		err = cmp.Or(err, failed)
		return n
	}
	v := view{
		now: number(0), heardAt: time.Now(), writes: number(1), era: reply[2],
		current: parseLayout(reply[3]), next: parseLayout(reply[4]), stored: reply[3],
		ids: number(5), built: number(6), rest: number(7), leases: map[string]int64{},
	}
	for i := fixed; i+1 < len(reply); i += 2 {
		v.leases[reply[i]] = number(i + 1)
	}
	return v, err
}

func (v view) fresh() bool { return time.Since(v.heardAt) < lease }

func (v view) local(ms int64) time.Time {
	return v.heardAt.Add(time.Duration(ms-v.now) * time.Millisecond)
}

func (v view) silent() (count int) {
	for _, ends := range v.leases {
		if ends <= v.now {
			count++
		}
	}
	return count
}

func (s *fleetStore) keepLease(ctx context.Context) {
	tick := time.NewTicker(beatEvery)
	defer tick.Stop()
	complained := false
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		case <-tick.C:
		}
		// Asking in vain for a lease would only lengthen the wait of the next Add.
		if !s.link.Healthy(s.stateKey) {
			continue
		}
		err := s.settle(ctx)
		refused := err != nil && !errors.Is(err, redisio.ErrUnavailable)
		if refused && !complained {
			s.cfg.Logger.Error("Redis refuses the existence filter's heartbeat", "error", err)
		}
		complained = refused
	}
}

// settle brings the view up to date, pays what is owed, and renews the lease.
func (s *fleetStore) settle(ctx context.Context) error {
	s.beating.Lock()
	defer s.beating.Unlock()
	// Learning of a new era, paying and renewing can take a round each.
	for range 3 {
		if settled, err := s.beat(ctx); settled || err != nil {
			return err
		}
		s.repay(ctx)
	}
	return nil
}

func (s *fleetStore) beat(ctx context.Context) (settled bool, err error) {
	s.mu.Lock()
	before, unnamed, departed := s.view, s.debt.unnamed, s.departed
	var renewTo int64
	if s.debt.paid == nil && !departed && before.era != "" {
		// The lease ends at a time fixed now, and never later than we reckon, so
		// a heartbeat that is held up on its way cannot prolong it.
		renewTo = before.now + (time.Since(before.heardAt) + lease).Milliseconds()
		s.promised = time.Now().Add(lease + leaseSlack)
	}
	call := s.beatCommand(renewTo)
	s.mu.Unlock()

	after, err := parseView(s.link.Do(ctx, call))
	if err != nil {
		return false, err
	}
	for _, generation := range []layout{before.current, before.next} {
		if generation != after.current && generation != after.next {
			defer s.removeChunks(ctx, generation) // once mu is free again
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.adopt(after)
	s.debt.unnamed -= unnamed
	s.reported = s.reported || unnamed > 0
	return s.debt.paid == nil && (departed || after.era == before.era), nil
}

// beatCommand needs mu.
func (s *fleetStore) beatCommand(renewTo int64) redisio.Command {
	var forgetAfter time.Duration
	if s.view.fresh() && time.Since(s.inTouch) >= min(rejoinTime, s.cfg.forgetAfter) {
		forgetAfter = s.cfg.forgetAfter
	}
	var building layout
	if s.build != nil {
		building = s.build.layout
	}
	leaving := s.departed && (s.debt.paid == nil || s.view.left(s.member))
	args := []any{
		renewTo, lease.Milliseconds(), s.keyLifetime(), forgetAfter.Milliseconds(),
		building.String(), s.lost.String(), s.debt.unnamed > 0, leaving,
	}
	for member, ends := range s.view.leases {
		args = append(args, member, ends)
	}
	call := s.command(beatScript, s.view, nil, args...)
	call.Exempt = true
	return call
}

func (v view) left(member string) bool {
	_, listed := v.leases[member]
	return !listed
}

// adopt needs mu.
func (s *fleetStore) adopt(v view) {
	if v.era == s.view.era {
		v.writes = max(v.writes, s.view.writes)
	} else {
		if s.reported {
			s.debt.incur(nil, 1)
		}
		s.fence, s.reported = s.promised, false
	}
	if v.era != s.view.era || !s.view.fresh() {
		s.inTouch = v.heardAt
	}
	if v.left(s.member) {
		v.writes = 0 // Redis will not keep the count
	}
	s.view = v
	if s.build != nil && v.next != s.build.layout && v.current != s.build.layout {
		s.build.abort(errOvertaken)
	}
}

// repay sends the owed ids, and releases those who wait once nothing is left.
func (s *fleetStore) repay(ctx context.Context) {
	s.mu.Lock()
	owed := slices.Clip(s.debt.digests)
	s.mu.Unlock()

	sent := s.send(ctx, owed)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.debt.digests = s.debt.digests[sent:]
	if s.debt.paid != nil && len(s.debt.digests) == 0 && s.debt.unnamed == 0 {
		close(s.debt.paid)
		s.debt = debt{}
	}
}
