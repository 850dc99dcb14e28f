package bloom

import (
	_ "embed"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redislua"
)

var (
	//go:embed state.lua
	stateFile string
	stateLua  = redislua.Clock + stateFile

	//go:embed beat.lua
	beatLua string

	beatScript = redisio.NewScript(stateLua + beatLua)
)

// The answers of checkScript.
const (
	answerAbsent = "absent"
	answerLost   = "lost"  // the chunk is gone
	answerMoved  = "moved" // followed by the current generation
)

// checkScript looks for one id. Only a refusal needs the state to be intact.
var checkScript = redisio.NewScript(stateLua + checkLua)

const checkLua = `
local current, safe = unpack(redis.call('HMGET', state, 'current', 'safe'))
if not current then return {'unknown'} end
if current ~= ARGV[4] then return {'moved', current} end
if redis.call('EXISTS', KEYS[2]) == 0 then return {'lost'} end
for bit in string.gmatch(ARGV[5], '%d+') do
  if redis.call('GETBIT', KEYS[2], bit) == 0 then
    if clock() < tonumber(safe) and intact() then return {'absent'} end
    return {'unknown'}
  end
end
return {'maybe'}
`

// The scripts below return the caller's count of writes, or 0 for a refusal.

// addScript never makes a chunk: one that is missing must stay missing, or its
// zeros would be believed.
var addScript = redisio.NewScript(stateLua + `
local current, upcoming = unpack(redis.call('HMGET', state, 'current', 'next'))
if not intact() or (current or '') ~= ARGV[4] or (upcoming or '') ~= ARGV[5] then return 0 end
for i = 2, #KEYS do
  if redis.call('EXISTS', KEYS[i]) == 1 then
    for bit in string.gmatch(ARGV[i + 4], '%d+') do redis.call('SETBIT', KEYS[i], bit, 1) end
  end
end
return wrote()
`)

// claimScript makes the caller the builder.
var claimScript = redisio.NewScript(stateLua + `
local generation, replaces, forced, planned = ARGV[4], ARGV[5], ARGV[6] == '1', ARGV[7] == '1'
local pause, maxPause, now = tonumber(ARGV[8]), tonumber(ARGV[9]), clock()
local s = redis.call('HMGET', state, 'current', 'next', 'rest', 'pause')
local rest = tonumber(s[3] or 0)
if not intact() or s[2] then return 0 end
if not forced and (now < rest or (s[1] or '') ~= replaces) then return 0 end
if not planned and now < rest + maxPause then
  pause = math.min(math.max(pause, 2 * tonumber(s[4] or 0)), maxPause)
end
redis.call('HSET', state, 'next', generation, 'builder', me, 'made', 0, 'pause', pause, 'rest', now + pause)
return wrote()
`)

const builderLua = `
if not intact() or redis.call('HGET', state, 'next') ~= ARGV[4] then return 0 end
`

// allocateScript makes each chunk once, however often or late the call arrives.
var allocateScript = redisio.NewScript(stateLua + builderLua + `
if redis.call('HGET', state, 'made') == ARGV[5] then
  redis.call('SETRANGE', KEYS[2], tonumber(ARGV[6]) - 1, '\0')
  redis.call('PEXPIRE', KEYS[2], ARGV[7])
  redis.call('HINCRBY', state, 'made', 1)
end
return wrote()
`)

// uploadScript merges listed bits with those added since the build began.
var uploadScript = redisio.NewScript(stateLua + builderLua + `
if redis.call('EXISTS', KEYS[2]) == 0 then return 0 end
redis.call('SET', KEYS[3], ARGV[5], 'PX', 1000)
redis.call('BITOP', 'OR', KEYS[2], KEYS[2], KEYS[3])
redis.call('PEXPIRE', KEYS[2], ARGV[6])
redis.call('UNLINK', KEYS[3])
return wrote()
`)

// promoteScript makes the built generation current. It may be repeated.
var promoteScript = redisio.NewScript(stateLua + `
if intact() and redis.call('HGET', state, 'current') == ARGV[4] then return wrote() end
` + builderLua + `
local now = clock()
redis.call('HSET', state, 'current', ARGV[4], 'ids', ARGV[5], 'built', now,
  'rest', now + tonumber(redis.call('HGET', state, 'pause')))
redis.call('HDEL', state, 'next', 'builder')
return wrote()
`)
