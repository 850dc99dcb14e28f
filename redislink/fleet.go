package redislink

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"
)

const (
	// memberFor is how long an instance counts after its last heartbeat.
	memberFor = 3 * time.Second
	// After an outage the instances rejoin one by one, so a smaller count is
	// believed only once it has stood for this long.
	shrinkAfter = 2 * time.Second
	// The configured size is only a guess, and gives way sooner.
	dropGuessAfter = 500 * time.Millisecond
)

// process tells this process's links from all others. It never changes.
var process = rand.Text()[:16]

// joinScript renews a link's place in the fleet, KEYS[1], and returns the fleet's
// size and Redis's words against the echo, if any.
//
// KEYS[2] lists the links of one process, as g or l and an id. While a gateway is
// among them, only gateways are in the fleet.
var joinScript = NewScript(`
local fleet, links, probe = KEYS[1], KEYS[2], KEYS[3]
local life, channel, proof, kind, id = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
redis.call('SET', probe, '', 'PX', life) -- first, because a full Redis refuses only a script's first write
redis.call('GET', probe)
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function renew(key, member)
  redis.call('ZADD', key, now, member)
  redis.call('ZREMRANGEBYSCORE', key, '-inf', now - life)
  redis.call('PEXPIRE', key, life)
end
renew(fleet, id)
renew(links, kind .. id)

local plain, gateway = {}, false
for _, link in ipairs(redis.call('ZRANGE', links, 0, -1)) do
  if string.sub(link, 1, 1) == 'g' then gateway = true else plain[#plain + 1] = string.sub(link, 2) end
end
if gateway and #plain > 0 then redis.call('ZREM', fleet, unpack(plain)) end

-- An ACL may forbid the echo, which must not cost the use of keys.
local echo = channel ~= '' and redis.pcall('PUBLISH', channel, proof)
return {redis.call('ZCARD', fleet), type(echo) == 'table' and echo.err or ''}`)

// fleet is the number of live instances. Only the heartbeat changes it.
type fleet struct {
	size         atomic.Int64
	shrinkAfter  time.Duration
	smallerSince time.Time // zero unless the last heartbeat counted fewer
}

func newFleet(guess int) *fleet {
	f := &fleet{shrinkAfter: dropGuessAfter}
	f.size.Store(int64(guess))
	return f
}

// observe takes one heartbeat's count and reports whether the size changed.
func (f *fleet) observe(count int64) bool {
	if count < f.size.Load() {
		if f.smallerSince.IsZero() {
			f.smallerSince = time.Now()
		}
		if time.Since(f.smallerSince) < f.shrinkAfter {
			return false
		}
	}
	f.shrinkAfter, f.smallerSince = shrinkAfter, time.Time{}
	return f.size.Swap(count) != count
}

func (l *Link) fleetKey() string { return l.Key("{fleet}") }

func (l *Link) processKey() string { return l.Key("{fleet}:v1:process:" + process) }

// join echoes on the channel, unless that is empty.
func (l *Link) join(channel string) Command {
	keys := []string{l.fleetKey(), l.processKey(), l.Key("{fleet}:v1:probe")}
	return joinScript.Command(keys, memberFor.Milliseconds(), channel, l.proof(), l.kind, l.id)
}

// leaveFleet also removes the dashboard's summary of this instance (internal/summaries),
// which would otherwise show it as silent.
func (l *Link) leaveFleet() {
	l.DoAll(context.Background(),
		Command{Key: l.fleetKey(), Args: []any{"hdel", l.Key("{fleet}:v1:summaries"), l.id}, Exempt: true},
		Command{Key: l.fleetKey(), Args: []any{"zrem", l.fleetKey(), l.id}, Exempt: true},
		Command{Key: l.fleetKey(), Args: []any{"zrem", l.processKey(), l.kind + l.id}, Exempt: true})
}
