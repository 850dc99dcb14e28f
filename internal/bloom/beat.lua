-- A member's heartbeat: renews its lease, reports its doubts, clears up after
-- the dead, and returns the state. ARGV[12] onwards is the roster it last saw.
local renewTo, lease, lifetime = tonumber(ARGV[4]), tonumber(ARGV[5]), ARGV[6]
local forgetAfter, building, lost = tonumber(ARGV[7]), ARGV[8], ARGV[9]
local void, leaving = ARGV[10] == '1', ARGV[11] == '1'
local now, serverNow = clock(), server()

local s, leases = {}, {}
local flat = redis.call('HGETALL', state)
for i = 1, #flat, 2 do
  local member = string.match(flat[i], '^m:(.+)')
  if member then leases[member] = tonumber(flat[i + 1]) else s[flat[i]] = flat[i + 1] end
end

local function set(field, value)
  s[field] = value
  redis.call('HSET', state, field, value)
end
local function setLease(member, ends)
  leases[member] = ends
  redis.call('HSET', state, 'm:' .. member, ends)
end
local function drop(field)
  s[field] = nil
  redis.call('HDEL', state, field)
end

-- The first write is one that a full Redis refuses, so that nothing is half done.
local counted = tonumber(s['w:' .. me] or 0)
local count = wrote()
redis.call('PEXPIRE', state, lifetime)

local known, stored = tonumber(era) or 0, tonumber(s.era or 0)
if stored == 0 or s.server ~= serverNow or known > stored or (known == stored and counted < writes) then
  set('era', whole(math.max(now, known + 1, stored + 1)))
  set('server', serverNow)
  for member, ends in pairs(leases) do setLease(member, math.min(ends, now)) end
  void = true
end
if s.era ~= era then
  -- The caller's reading of the clock is from another era, and Redis may have
  -- lost members that are cut off and cannot speak for themselves.
  renewTo = 0
  for i = 12, #ARGV, 2 do
    local ends, has = math.min(tonumber(ARGV[i + 1]), now), leases[ARGV[i]]
    if not has or (has > 0 and has < ends) then setLease(ARGV[i], ends) end
  end
end

-- Nobody has reported additions since the last member left.
local attended = false
for _, ends in pairs(leases) do attended = attended or ends > 0 end
if not attended then void = true end

if leaving then
  setLease(me, -now)
elseif (leases[me] or 0) >= 0 then
  setLease(me, math.max(leases[me] or 0, math.min(renewTo, now + lease), now))
end

local safe, roster = now + lease, {}
for member, ends in pairs(leases) do
  local dead = ends > 0 and forgetAfter > 0 and ends < now - forgetAfter
  if dead or (ends < 0 and -ends < now - 3 * lease) then
    redis.call('HDEL', state, 'm:' .. member, 'w:' .. member)
    void = void or dead -- it took what it owed with it
  elseif ends > 0 then
    safe = math.min(safe, ends)
    table.insert(roster, member)
    table.insert(roster, whole(ends))
  end
end
set('safe', safe)

if s.current and (void or s.current == lost) then drop('current') end
if s.next then
  local abandoned = s.builder == me and s.next ~= building
  if void or abandoned or (leases[s.builder] or 0) < now - 2 * lease then
    drop('next')
    set('rest', now + tonumber(s.pause))
  end
end

return {
  whole(now), whole(count), s.era, s.current or '', s.next or '',
  s.ids or '0', s.built or '0', whole(tonumber(s.rest or 0)), unpack(roster),
}
