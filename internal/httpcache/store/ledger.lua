-- Notes keys in the cache's ledger, and names the oldest while it is over its budget.
-- They stay, first in the order, until a caller reports them deleted, with a size of 0.
-- A member of ends is scored by its expiry in seconds and, in the low bits, its size.
-- The member '' holds the sum of the sizes, negated. Sizes are in units of 64 bytes.
local ends, order = KEYS[1], KEYS[2]
local least, most, maxMemory, page = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local unit, sizes = 64, 2097152
local now = clock()
local second = math.floor(now / 1000)
local total = -tonumber(redis.call('ZSCORE', ends, '') or 0)

local function scoreOf(member) return tonumber(redis.call('ZSCORE', ends, member) or 0) end
local function remove(member)
  total = total - scoreOf(member) % sizes
  redis.call('ZREM', ends, member)
  redis.call('ZREM', order, member)
end

local longest = 0
for i = 5, #ARGV, 3 do
  local member, size, life = ARGV[i], math.ceil(ARGV[i + 1] / unit), tonumber(ARGV[i + 2])
  if size > 0 then
    local before = scoreOf(member)
    total, longest = total + size - before % sizes, math.max(longest, life)
    redis.call('ZADD', ends, whole(math.max(math.floor(before / sizes), second + life) * sizes + size), member)
    -- A version goes after the entries that were stored with it.
    redis.call('ZADD', order, whole(string.sub(member, 1, 1) == 'v' and now + 1 or now), member)
  elseif tonumber(redis.call('ZSCORE', order, member) or 0) == 0 then -- or else it has been stored again
    remove(member)
  end
end

local expired = redis.call('ZRANGEBYSCORE', ends, '(0', whole(second * sizes), 'LIMIT', 0, page)
for _, member in ipairs(expired) do remove(member) end

local budget = most
if maxMemory > 0 then
  local info = redis.pcall('INFO', 'memory')
  local used = type(info) == 'string' and tonumber(string.match(info, 'used_memory:(%d+)')) or 0
  budget = math.max(least, math.min(most, (maxMemory - used + total * unit) / 2))
end

local victims, excess = {}, total * unit - budget
if #expired < page and excess > 0 then
  local oldest = redis.call('ZRANGE', order, 0, page - 1)
  if #oldest == 0 then oldest = redis.call('ZRANGEBYSCORE', ends, '(0', '+inf', 'LIMIT', 0, page) end -- order was evicted
  for _, member in ipairs(oldest) do
    if excess <= 0 then break end
    excess = excess - scoreOf(member) % sizes * unit
    redis.call('ZADD', order, 'XX', 0, member)
    victims[#victims + 1] = member
  end
end

if total > 0 then redis.call('ZADD', ends, whole(-total), '') else redis.call('ZREM', ends, '') end
for _, key in ipairs(KEYS) do
  if longest > 0 and redis.call('TTL', key) <= longest then redis.call('EXPIRE', key, whole(longest + 1)) end
end
return {total * unit, #expired == page and 1 or 0, victims}
