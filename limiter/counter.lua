-- One key's use of a quota in one period: what was taken, less what was returned.
-- Both only grow, so the larger of two readings is always the newer.
local key, operation, fresh, life = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local function whole(n) return string.format('%.0f', n) end
if operation == 'reset' then
  redis.call('DEL', key)
  redis.call('HSET', key, 'generation', fresh, 'reset', 1)
  redis.call('PEXPIRE', key, life)
  return {}
end

local seen, seenTaken, seenReturned = ARGV[4], tonumber(ARGV[5]), tonumber(ARGV[6])
local owed, least, most, quota, unconfirmed = tonumber(ARGV[7]), tonumber(ARGV[8]), tonumber(ARGV[9]), tonumber(ARGV[10]), ARGV[11]
local stored = redis.call('HMGET', key, 'generation', 'taken', 'returned', 'oldTaken', 'oldReturned', 'reset', 'calls')
local generation, calls = stored[1] or fresh, stored[7] or ''
local taken, returned = tonumber(stored[2] or 0), tonumber(stored[3] or 0)
local oldTaken, oldReturned = tonumber(stored[4] or 0), tonumber(stored[5] or 0)
local takenBefore, returnedBefore = taken, returned
local function add(tokens)
  if tokens > 0 then taken = taken + tokens else returned = math.min(taken, returned - tokens) end
end

if seen == generation then
  -- A promoted replica may have missed the last writes.
  taken, returned = math.max(taken, seenTaken), math.max(returned, seenReturned)
elseif not stored[6] then
  -- Redis lost the key. Each instance adds only what it saw beyond the others.
  taken, oldTaken = taken + math.max(0, seenTaken - oldTaken), math.max(oldTaken, seenTaken)
  returned, oldReturned = returned + math.max(0, seenReturned - oldReturned), math.max(oldReturned, seenReturned)
elseif seen ~= '' then
  owed = 0 -- it is from before the reset
end

-- The caller has counted its calls that timed out as not run. Undo those that did run.
local kept = {}
for id, tokens in string.gmatch(calls, '(%w+):(%-?%d+)') do
  if string.find(unconfirmed, id, 1, true) then add(-tonumber(tokens)) else table.insert(kept, id .. ':' .. tokens) end
end

add(owed)
local granted = math.min(most, quota - taken + returned)
if granted < math.max(least, 1) then granted = 0 end
add(granted)

if taken == takenBefore and returned == returnedBefore then
  return {stored[1] or '', whole(taken), whole(returned), '0'}
end
table.insert(kept, fresh .. ':' .. whole(owed + granted))
redis.call('HSET', key, 'generation', generation, 'taken', whole(taken), 'returned', whole(returned),
  'oldTaken', whole(oldTaken), 'oldReturned', whole(oldReturned), 'calls', table.concat(kept, ' ', math.max(1, #kept - 7)))
redis.call('PEXPIRE', key, life)
return {generation, whole(taken), whole(returned), whole(granted)}
