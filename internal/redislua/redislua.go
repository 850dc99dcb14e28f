// Package redislua holds the Lua functions that several of our Redis scripts
// need. A script gets them by starting with one of the two constants:
//
//	redisio.NewScript(redislua.Clock + `return whole(clock())`)
package redislua

// Clock reads Redis's time, the one clock that all instances share.
//
//	clock()     whole milliseconds since 1970
//	micros()    microseconds since 1970, which a Lua number holds exactly
//	whole(n)    n in decimal digits; Lua's own conversion keeps only 14 of them
const Clock = `
local function micros()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end
local function clock() return math.floor(micros() / 1000) end
local function whole(n) return string.format('%.0f', n) end
`

// Members is Clock, and the functions that keep a list of live members, such
// as instances. The list is a sorted set, scored by each member's last
// heartbeat. Times are in milliseconds, and now is a reading of clock().
//
//	renewMember(list, member, now, life)
//
// records a heartbeat. It removes the members that have been silent for life,
// and returns them. The list expires once all its members are that silent.
//
//	silentMembers(list, now, age)
//
// returns the members whose last heartbeat is at least age old.
const Members = Clock + `
local function silentMembers(list, now, age)
  return redis.call('ZRANGEBYSCORE', list, '-inf', whole(now - age))
end
local function renewMember(list, member, now, life)
  redis.call('ZADD', list, whole(now), member)
  redis.call('PEXPIRE', list, life)
  local gone = silentMembers(list, now, life)
  if #gone > 0 then redis.call('ZREMRANGEBYSCORE', list, '-inf', whole(now - life)) end
  return gone
end
`
