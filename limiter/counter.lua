-- One key's use of a quota in one period: what was taken, less what was returned.
-- Both only grow, so the larger of two readings is always the newer.
--
-- Redis may lose the key, and may later go back to a backup of it. Each time that
-- the key is made anew it starts a generation, and a caller's history says what was
-- counted in each, as "A:60:0 B:5:0". The key takes the larger count for each
-- generation, and holds their sum. So a backup of A at 50 becomes 65, not 115.
local key, operation, fresh, life = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local function whole(n) return string.format('%.0f', n) end
if operation == 'reset' then
  redis.call('DEL', key)
  redis.call('HSET', key, 'generation', fresh, 'reset', 1)
  redis.call('PEXPIRE', key, life)
  return {}
end

local history, mayCreate = ARGV[4], ARGV[5] == '1'
local owed, least, most, quota, unconfirmed = tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8]), tonumber(ARGV[9]), ARGV[10]
local stored = redis.call('HMGET', key, 'generation', 'taken', 'returned', 'oldTaken', 'oldReturned', 'reset', 'calls', 'earlier')
if not stored[1] and not mayCreate then return {'', '0', '0', 'no room'} end
local generation, calls = stored[1] or fresh, stored[7] or ''
local taken, returned = tonumber(stored[2] or 0), tonumber(stored[3] or 0)
local takenBefore, returnedBefore = taken, returned
local function add(tokens)
  if tokens > 0 then taken = taken + tokens else returned = math.min(taken, returned - tokens) end
end

-- The old counts are the part that came from earlier generations. The latest 16 of those
-- are kept by name. Any more is the "rest" of a history, which may overlap another's names.
local oldTaken, oldReturned = tonumber(stored[4] or 0), tonumber(stored[5] or 0)
local ownTaken, ownReturned = taken - oldTaken, returned - oldReturned
local names, counts = {}, {}
local function raiseOld(t, r) oldTaken, oldReturned = math.max(oldTaken, t), math.max(oldReturned, r) end
local function merge(text)
  local allTaken, allReturned = 0, 0
  for name, t, r in string.gmatch(text, '(%w+):(%d+):(%d+)') do
    t, r = tonumber(t), tonumber(r)
    if name == generation then
      ownTaken, ownReturned = math.max(ownTaken, t), math.max(ownReturned, r)
    else
      allTaken, allReturned = allTaken + t, allReturned + r
      if counts[name] then
        counts[name] = {math.max(counts[name][1], t), math.max(counts[name][2], r)}
      elseif name ~= 'rest' and t + r > 0 then
        names[#names + 1], counts[name] = name, {t, r}
      end
    end
  end
  raiseOld(allTaken, allReturned)
end
local function sum(from)
  local t, r = 0, 0
  for i = from, #names do t, r = t + counts[names[i]][1], r + counts[names[i]][2] end
  return t, r
end
local function entry(name, t, r) return name .. ':' .. whole(t) .. ':' .. whole(r) .. ' ' end

merge(stored[8] or '')
if not stored[6] or string.find(history, generation .. ':', 1, true) then
  merge(history)
elseif history ~= '' then
  owed = 0 -- it is from before the reset
end
raiseOld(sum(1))
taken, returned = ownTaken + oldTaken, ownReturned + oldReturned

local earlier, first = '', math.max(1, #names - 15)
for i = first, #names do earlier = earlier .. entry(names[i], unpack(counts[names[i]])) end
local namedTaken, namedReturned = sum(first)
local rest = oldTaken + oldReturned > namedTaken + namedReturned and entry('rest', oldTaken - namedTaken, oldReturned - namedReturned) or ''

-- The caller has counted its calls that timed out as not run. Undo those that did run.
local kept = {}
for id, tokens in string.gmatch(calls, '(%w+):(%-?%d+)') do
  if string.find(unconfirmed, id, 1, true) then add(-tonumber(tokens)) else table.insert(kept, id .. ':' .. tokens) end
end

add(owed)
local granted = math.min(most, quota - taken + returned)
if granted < math.max(least, 1) then granted = 0 end
add(granted)

history = rest .. earlier .. entry(generation, taken - oldTaken, returned - oldReturned)
if taken == takenBefore and returned == returnedBefore then
  return {stored[1] and history or '', whole(taken - returned), '0', ''}
end
table.insert(kept, fresh .. ':' .. whole(owed + granted))
redis.call('HSET', key, 'generation', generation, 'taken', whole(taken), 'returned', whole(returned), 'oldTaken', whole(oldTaken),
  'oldReturned', whole(oldReturned), 'earlier', earlier, 'calls', table.concat(kept, ' ', math.max(1, #kept - 7)))
redis.call('PEXPIRE', key, life)
return {history, whole(taken - returned), whole(granted), stored[1] and '' or 'created'}
