package controls

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/internal/redislua"
	"github.com/snowshed/snowshed/internal/replica"
	"github.com/snowshed/snowshed/redislink"
)

const keyLifetime = 30 * 24 * time.Hour

// swap stores a ledger, if one is offered and Redis still has the version that
// it was merged with. It returns the time, the version, and the ledger if that
// is not the one the caller has.
var swap = redislink.NewScript(redislua.Clock + `
local known, offered, ledger, lifetime, channel = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local version = redis.call('HGET', KEYS[1], 'version') or ''
if ledger ~= '' and version == known then
  redis.call('HSET', KEYS[1], 'version', offered, 'ledger', ledger)
  redis.call('PEXPIRE', KEYS[1], lifetime)
  redis.pcall('PUBLISH', channel, offered)
  version = offered
else
  redis.call('PEXPIRE', KEYS[1], lifetime)
end
local now = whole(micros())
if version == known then return {now, version, ''} end
return {now, version, redis.call('HGET', KEYS[1], 'ledger') or ''}
`)

// remoteCopy is what Redis held when last asked.
type remoteCopy struct {
	version string
	ledger  ledger
	offer   []byte // what should replace it, if anything
}

// isVersion tells the notices of swap from those of a denylist, which hold a colon.
func isVersion(notice string) bool { return !strings.Contains(notice, ":") }

// round sends the offer that the last round left, and merges what Redis then
// holds. There is more to do while this instance knows something that Redis lacks.
func (s *Set) round(ctx context.Context) (more bool, err error) {
	link := s.cfg.Link
	call := swap.Command([]string{link.Key("controls")}, s.remote.version, rand.Text(), s.remote.offer, keyLifetime.Milliseconds(), link.Channel(replica.Topic))
	call.Exempt = true
	s.remote.offer = nil
	reply, err := link.Do(ctx, call).StringSlice()
	if err != nil {
		return false, err
	}
	if len(reply) != 3 {
		return false, fmt.Errorf("controls: Redis answered with %d values", len(reply))
	}
	now, err := strconv.ParseInt(reply[0], 10, 64)
	if err != nil {
		return false, err
	}
	clock := fleetClock{micros: now, readAt: time.Now(), fromRedis: true}
	if reply[1] != s.remote.version {
		s.remote = remoteCopy{version: reply[1], ledger: s.decode(reply[2])}
	}
	s.remote.offer = s.absorb(s.remote.ledger, clock)
	return s.remote.offer != nil, nil
}

// absorb merges Redis's copy in, and returns what should replace it, if anything.
func (s *Set) absorb(remote ledger, clock fleetClock) (offer []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.clock.fromRedis {
		s.ledger.shift(clock.now() - s.clock.now())
	}
	s.clock = clock
	s.ledger.merge(remote, clock)
	s.announce()
	if s.ledger.equal(remote) {
		return nil
	}
	offer, _ = json.Marshal(s.ledger) // strings and integers always encode
	return offer
}

func (s *Set) decode(text string) ledger {
	var l ledger
	if text == "" {
		return l
	}
	if err := json.Unmarshal([]byte(text), &l); err != nil {
		s.cfg.Logger.Warn("the controls in Redis cannot be read; keeping this instance's own", "error", err)
		return ledger{}
	}
	return l
}
