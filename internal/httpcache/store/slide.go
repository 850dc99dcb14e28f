package store

import (
	"context"
	"slices"

	"github.com/snowshed/snowshed/internal/redisio"
)

const slidesPerTrip = 128

var extendEntry = redisio.NewScript(luaEntryID + `
if entryID(KEYS[1]) == ARGV[1] and redis.call('PTTL', KEYS[1]) < tonumber(ARGV[2]) then
  redis.call('PEXPIRE', KEYS[1], ARGV[2])
end
return 0`)

// Slide renews the freshness of a copy that was just served, if its Life asks
// for that. Redis is told in the background, once half of the freshness that
// it knows of has passed.
func (s *Store) Slide(c Copy) {
	if c.Life.SlideUpTo == 0 || !c.Fresh() {
		return
	}
	now := s.clock.now()
	until := moment(c.freshUntil.Load())
	renewed := min(now.add(c.Life.Fresh), c.filled.add(c.Life.SlideUpTo))
	if until <= now || renewed.sub(until) < c.Life.Fresh/16 || !c.freshUntil.CompareAndSwap(int64(until), int64(renewed)) {
		return
	}
	s.memory.SetExpiresAfter(c.key, c.keptUntil().sub(now))

	if c.asOf != nil && moment(c.sharedUntil.Load()).sub(now) < c.Life.Fresh/2 {
		select {
		case s.slides <- c.Entry:
			c.sharedUntil.Store(int64(renewed))
		default: // the next hit tries again
		}
	}
}

// shareSlides tells Redis of the renewals so far.
func (s *Store) shareSlides(ctx context.Context) {
	commands := make([]redisio.Command, len(s.slides))
	for i := range commands {
		e := <-s.slides
		commands[i] = extendEntry.Command([]string{s.redisKey("e", e.slot)}, e.id, e.keptUntil().sub(s.clock.now()).Milliseconds())
	}
	for trip := range slices.Chunk(commands, slidesPerTrip) {
		s.link.DoAll(ctx, trip...)
	}
}
