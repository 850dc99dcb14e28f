-- Charges many buckets in one call, each as redis_rate's AllowN would and in its
-- format: the time at which the bucket is full, in seconds since 2017.
-- A bucket has two arguments: the charge, and the most that it may lack
-- afterwards. Its reply is what it lacks now, or if refused -1 minus that.
-- All three are in nanoseconds of refill.
local keys, args, call, format, ceil = KEYS, ARGV, redis.call, string.format, math.ceil
local declared = #keys
local count = (declared + #args) / 3
local read = count > 1 and redis.pcall or call -- one bad key must not fail the others
local now = (micros() - 1483228800000000) / 1000000

local replies, at = {}, count - declared
local written, full, life -- formatting is costly, and quiet keys mostly store the same
for i = 1, count do
  local key = keys[i] or args[i - declared]
  local stored, lacks = read('GET', key), 0
  if type(stored) == 'table' then
    replies[i] = false
  else
    if stored then lacks = math.min(math.max(0, (tonumber(stored) or 0) - now) * 1e9, 8e18) end
    local after = lacks + args[at + 1]
    if after > tonumber(args[at + 2]) then
      replies[i] = -1 - lacks
    elseif after <= 0 then
      replies[i] = 0
    else
      if after ~= written then
        written, full, life = after, format('%.9f', now + after / 1e9), format('%d', ceil(after / 1e9))
      end
      call('SET', key, full, 'EX', life)
      replies[i] = after
    end
  end
  at = at + 2
end
return replies
