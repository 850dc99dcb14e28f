package controls

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"strconv"
	"time"

	"github.com/snowshed/snowshed/internal/redislua"
	"github.com/snowshed/snowshed/redislink"
)

const (
	keyLifetime = 30 * 24 * time.Hour
	maxRounds   = 16 // of losing the write to another instance
)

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
}

func (s *Set) checkSoon() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// follow exchanges on every broadcast, and now and then for those it missed.
func (s *Set) follow(ctx context.Context) {
	tick := time.NewTicker(checkEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		case <-tick.C:
		}
		s.exchange(ctx)
	}
}

// exchange merges with Redis in both directions, and reports whether Redis
// now has all that this instance knows.
func (s *Set) exchange(ctx context.Context) bool {
	link, key := s.cfg.Link, s.cfg.Link.Key("controls")
	s.exchanging.Lock()
	defer s.exchanging.Unlock()
	var offer []byte
	for range maxRounds {
		call := swap.Command([]string{key}, s.remote.version, rand.Text(), offer, keyLifetime.Milliseconds(), link.Channel(topic))
		call.Exempt = true
		reply, err := link.Do(ctx, call).StringSlice()
		if err != nil || len(reply) != 3 {
			return false
		}
		now, err := strconv.ParseInt(reply[0], 10, 64)
		if err != nil {
			return false
		}
		clock := fleetClock{micros: now, readAt: time.Now(), fromRedis: true}
		if reply[1] != s.remote.version {
			s.remote = remoteCopy{version: reply[1], ledger: s.decode(reply[2])}
		}
		if offer = s.absorb(s.remote.ledger, clock); offer == nil {
			return true
		}
	}
	return false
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
