-- Changes a bucket in the ways that redis_rate cannot. The bucket keeps that
-- library's format: the time at which it is full, in seconds since 2017.
-- Every amount is in seconds of refill. A second key holds notes on the bucket.
local bucket, notebook, operation = KEYS[1], KEYS[2], ARGV[1]
-- An empty bucket takes depth to fill. Leases and lines can take slack more.
local depth, slack = tonumber(ARGV[2]), tonumber(ARGV[3])
local function arg(i) return tonumber(ARGV[i + 3]) end
local function text(n) return string.format('%.9f', n) end

local now = (micros() - 1483228800000000) / 1000000
local stored = tonumber(redis.call('GET', bucket) or '0')
local before = math.max(stored, now)
local full = before

local names, notes, changes = {'refunded', 'reset', 'debt', 'debtAt', 'counted'}, {}, {}
for i, value in ipairs(redis.call('HMGET', notebook, unpack(names))) do notes[names[i]] = tonumber(value or '0') end
local function note(name, value)
  notes[name] = value
  table.insert(changes, name)
  table.insert(changes, text(value))
end

-- Raises the bucket to what a mirror holds, unless the mirror missed a reset,
-- or a refund that explains the difference.
local function restore(spent, counted, age, despiteRefunds)
  if notes.reset > now - age then return end
  if now + counted > math.max(notes.counted, now) + 0.1 then note('counted', now + counted) end
  if despiteRefunds or notes.refunded <= now - age then full = math.max(full, now + spent) end
end

-- Deeper than any line or debt explains: the clock has stepped back.
local debt = notes.debt - math.max(now, notes.debtAt)
if full - now > math.max(depth, debt) + slack and operation ~= 'read' then
  full = now + (debt > depth and debt or operation == 'repair' and arg(1) or depth)
  if notes.counted > full then note('counted', full) end
end

local life, carried = 0, '0'
if operation == 'restore' then
  restore(arg(1), arg(2), arg(3), arg(4) == 1)
elseif operation == 'carry' then
  -- Takes over what was spent at another rate, once for each value of that rate's bucket.
  local spent, age, lasts, source, stamp = arg(1), arg(2), arg(3), 'from:' .. ARGV[7], ARGV[8]
  if redis.call('HGET', notebook, source) ~= stamp then
    restore(spent, 0, age, true)
    table.insert(changes, source)
    table.insert(changes, stamp)
    life, carried = lasts, '1'
  end
elseif operation == 'settle' then
  restore(stored == 0 and arg(1) or 0, arg(2), arg(3), false)
  local owed, counted, deepest = arg(4), arg(5), now + depth + arg(6)
  if owed < 0 then note('refunded', now) end
  if counted > 0 then note('counted', math.min(deepest, math.max(notes.counted, now) + counted)) end
  life = full - now
  full = math.min(full + owed, math.max(full, deepest))
elseif operation == 'reset' then
  full, life = now, math.max(before - now, depth) + 60
  note('reset', now)
  note('counted', 0)
end

if full ~= before and (full > now + depth + slack or debt > depth) then
  note('debt', full)
  note('debtAt', now)
end
if full <= now then
  if stored ~= 0 then redis.call('DEL', bucket) end
elseif full ~= before then
  redis.call('SET', bucket, text(full), 'EX', whole(math.ceil(full - now)))
end
if #changes > 0 then
  life = math.max(life, full - now, notes.counted - now, redis.call('TTL', notebook), 1)
  redis.call('HSET', notebook, unpack(changes))
  redis.call('EXPIRE', notebook, whole(math.ceil(life)))
end
return {text(math.max(0, full - now)), text(math.max(0, notes.counted - now)), text(math.max(0, notes.debt - now - depth)), text(stored), carried}
