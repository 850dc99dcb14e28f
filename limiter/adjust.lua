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

-- Deeper than any line or debt explains: the clock has stepped back. Instances that write back
-- or report at once can overdraw by up to a burst, and such a bucket is empty. Any deeper, and
-- the caller's mirror is the better guess.
local debt = notes.debt - math.max(now, notes.debtAt)
if full - now > math.max(depth, debt) + slack and operation ~= 'read' then
  full = now + (debt > depth and debt or operation == 'exchange' and full - now > 2 * depth + slack and arg(8) or depth)
  if notes.counted > full then note('counted', full) end
end

local life, carried = 0, '0'
if operation == 'exchange' then
  -- The mirror is written back 'always', if the bucket was 'lost', or only if its key is 'missing'.
  local writeBack, owed, counted, deepest = ARGV[4], arg(5), arg(6), now + depth + arg(7)
  restore((writeBack ~= 'missing' or stored == 0) and arg(2) or 0, arg(3), arg(4), writeBack == 'always')
  if owed < 0 then note('refunded', now) end
  if counted > 0 then note('counted', math.min(deepest, math.max(notes.counted, now) + counted)) end
  life = full - now
  full = math.min(full + owed, math.max(full, deepest))
elseif operation == 'carry' then
  -- Takes over what was spent at other rates, once for each value of such a rate's bucket.
  for i = 0, #ARGV - 8, 5 do
    local spent, age, lasts, source, stamp = arg(i + 1), arg(i + 2), arg(i + 3), 'from:' .. ARGV[i + 7], ARGV[i + 8]
    if redis.call('HGET', notebook, source) ~= stamp then
      restore(spent, 0, age, true)
      table.insert(changes, source)
      table.insert(changes, stamp)
      life, carried = math.max(life, lasts), '1'
    end
  end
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
