package redisio

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/redislua"
)

// The fleet is the instances that share one Redis and one prefix. Each of them
// must know how many they are before Redis fails, because it then enforces its
// share alone: with 4 instances, 25 a second of a limit of 100.
//
// Every heartbeat renews this instance in a list in Redis and counts the list.
// A larger count is believed at once, since a smaller share is always safe. A
// smaller count is believed only after it has lasted a while. When Redis restarts
// empty, the first of the 4 to reconnect counts 1, and without that wait it would
// take the whole limit for itself.
const (
	// memberFor is how long an instance counts after its last heartbeat.
	memberFor = 3 * time.Second
	// shrinkAfter is how long a smaller count must last.
	shrinkAfter = 2 * time.Second
	// dropGuessAfter replaces shrinkAfter while the size is still Config.Instances, which is only a guess.
	dropGuessAfter = 500 * time.Millisecond
)

// process is a random name for this process, which all its links share.
var process = rand.Text()[:16]

// joinScript is the heartbeat. It renews a link in the fleet and publishes the
// echo (see bus). It returns the fleet's size, and Redis's error if it refused the echo.
//
// A program may open a link for its own use beside its gateway's, and is still
// one instance. So a second list holds the links of this process, each as its
// kind (g for a gateway's, l for any other) and its id. While a gateway's link is
// on that list, the other kind is kept out of the fleet.
var joinScript = NewScript(redislua.Members + `
local fleet, links, probe = KEYS[1], KEYS[2], KEYS[3]
local life, channel, proof, kind, id = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
redis.call('SET', probe, '', 'PX', life) -- first, because a full Redis refuses only a script's first write
redis.call('GET', probe)
local now = clock()
renewMember(fleet, id, now, life)
renewMember(links, kind .. id, now, life)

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

// join returns the heartbeat's command. An empty channel leaves out the echo.
func (l *Link) join(channel string) Command {
	keys := []string{l.fleetKey(), l.processKey(), l.Key("{fleet}:v1:probe")}
	return joinScript.Command(keys, memberFor.Milliseconds(), channel, l.proof(), l.kind, l.id)
}

// leaveFleet lets the others count one fewer without waiting for memberFor.
// A gateway also says that it left on purpose, or the dashboard would show it as silent (internal/summaries).
func (l *Link) leaveFleet() {
	var farewell []Command
	if l.kind == "g" {
		farewell = []Command{{Key: l.fleetKey(), Args: []any{"set", l.Key("{fleet}:v1:left:" + l.id), "", "ex", 120}, Exempt: true}}
	}
	l.DoAll(context.Background(), append(farewell,
		Command{Key: l.fleetKey(), Args: []any{"zrem", l.fleetKey(), l.id}, Exempt: true},
		Command{Key: l.fleetKey(), Args: []any{"zrem", l.processKey(), l.kind + l.id}, Exempt: true})...)
}
