package store

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redislua"
)

// The roster in Redis lists the instances that may hold pending invalidations.
// One that stops with none takes itself off. If one disappears while Redis is
// away, nobody knows what it held, so every copy is swept.
const (
	signEvery = time.Second
	// An instance that has not signed for this long may have stopped.
	silentAfter = 2 * time.Second
	// One that fell silent while we reached Redis had sent what it had. It is taken off after this long.
	crashedAfter = 3 * time.Second
	// The others have this long to sign again once Redis is back.
	lostAfter  = 5 * time.Second
	rosterLife = 24 * time.Hour
)

var (
	// signRoster returns how many instances are lost, and how many more are silent.
	// reached is for how long the caller has been reaching Redis.
	signRoster = redisio.NewScript(redislua.Members + `
local roster, id, life, now = KEYS[1], ARGV[1], ARGV[6], clock()
local reached, silentAfter, crashedAfter, lostAfter = tonumber(ARGV[2]), ARGV[3], ARGV[4], tonumber(ARGV[5])
local lost = #renewMember(roster, id, now, life)
redis.call('ZREMRANGEBYSCORE', roster, whole(now - reached), whole(now - crashedAfter))
if reached >= lostAfter then
  lost = lost + redis.call('ZREMRANGEBYSCORE', roster, '-inf', whole(now - reached))
end
return {lost, #silentMembers(roster, now, silentAfter)}`)

	leaveRoster = redisio.NewScript(`return redis.call('ZREM', KEYS[1], ARGV[1])`)
)

type roster struct {
	id string
	// Only sign uses these two. reachedSince is zero after a failure.
	reachedSince, signed time.Time
	// unsettled holds from the start until no instance is silent. The one that
	// this instance replaces may have lost invalidations of older entries.
	unsettled atomic.Bool
}

func (s *Store) rosterKey() []string { return []string{s.link.Key("c1:roster")} }

// sign renews this instance's place in the roster, if that is due.
func (s *Store) sign(ctx context.Context) {
	r, now := &s.roster, time.Now()
	if !s.link.Status().Healthy {
		r.reachedSince = time.Time{}
	}
	if now.Sub(r.signed) < signEvery {
		return
	}
	if r.reachedSince.IsZero() || now.Sub(r.signed) > silentAfter {
		r.reachedSince = now
	}
	command := signRoster.Command(s.rosterKey(), r.id, now.Sub(r.reachedSince).Milliseconds(),
		silentAfter.Milliseconds(), crashedAfter.Milliseconds(), lostAfter.Milliseconds(), rosterLife.Milliseconds())
	command.Exempt = true
	if !s.link.Healthy(command.Key) {
		return
	}
	counts, err := s.link.Do(ctx, command).Int64Slice()
	r.signed = now
	if err != nil || len(counts) != 2 {
		r.reachedSince = time.Time{}
		return
	}
	if lost := counts[0]; lost > 0 {
		s.log.Warn("instances stopped while Redis was away, and may have lost invalidations; every copy will be refreshed", "instances", lost)
		s.invalidate(ctx, changesOf(everything.Everywhere(), failed))
	}
	if silent := counts[1]; silent == 0 {
		r.unsettled.Store(false)
	}
}

func (s *Store) leaveRoster(ctx context.Context) {
	command := leaveRoster.Command(s.rosterKey(), s.roster.id)
	command.Exempt = true
	s.link.Do(ctx, command)
}
