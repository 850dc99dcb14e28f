local key, data = ARGV[1], ARGV[2]
local e = {id = ARGV[3], lane = ARGV[4], owner = ARGV[5], size = tonumber(ARGV[6]), keep = tonumber(ARGV[7]), run = 0}
local delay, every = tonumber(ARGV[8]), tonumber(ARGV[9])
local maxEntries, maxBytes, maxTotal = tonumber(ARGV[10]), tonumber(ARGV[11]), tonumber(ARGV[12])

if call('HEXISTS', ids, e.id) == 1 or call('EXISTS', base .. 'answer:' .. e.id) == 1 or isApplied(e.id) then return 'stored' end
if call('GET', base .. 'gone:' .. e.id) == 'withdrawn' then return 'withdrawn' end

local used = call('HMGET', usage, 'bytes', 'bytes  ' .. e.lane, 'entries ' .. e.owner .. ' ' .. e.lane, 'bytes ' .. e.owner .. ' ' .. e.lane)
local freeEntries = maxEntries - tonumber(call('HGET', lanes, e.lane) or 0)
local freeBytes = maxBytes - tonumber(used[2] or 0)
if maxTotal > 0 then freeBytes = math.min(freeBytes, maxTotal - tonumber(used[1] or 0)) end
if freeEntries < 1 or freeBytes < e.size then return 'full' end

-- An owner that holds more than a little stops at four times what is left, so others still find room.
if e.owner ~= '' then
  local entries, bytes = tonumber(used[3] or 0), tonumber(used[4] or 0)
  if entries >= math.max(50, 4 * freeEntries) or bytes > 0 and bytes >= 4 * (freeBytes - e.size) then return 'full' end
end

enqueue(key, e, data, delay, every)
account({e}, 1)
return 'stored'
