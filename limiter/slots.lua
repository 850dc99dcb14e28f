-- The slots that each instance holds for one key. An instance states its whole
-- number each time, so a call may be repeated or lost, and Redis may be emptied.
local key, instance = KEYS[1], ARGV[1]
local inUse, wanted, limit, life = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local now = clock()
local function hold(holder, count) redis.call('HSET', key, holder, string.format('%.0f %.0f', count, now + life)) end

local others, holders = 0, redis.call('HGETALL', key)
for i = 1, #holders, 2 do
  local count, ends = string.match(holders[i + 1], '^(%d+) (%d+)$')
  if not count or tonumber(ends) <= now then
    redis.call('HDEL', key, holders[i])
  elseif holders[i] ~= instance then
    others = others + count
    if tonumber(ends) > now + life then hold(holders[i], tonumber(count)) end -- the clock has stepped back
  end
end

local held = math.max(inUse, math.min(wanted, limit - others))
if held > 0 then
  hold(instance, held)
  redis.call('PEXPIRE', key, life)
else
  redis.call('HDEL', key, instance)
end
return {held, others}
