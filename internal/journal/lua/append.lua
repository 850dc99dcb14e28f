-- Stores an entry as unconfirmed. Returns the outcome and Redis's time, and for
-- a new entry its number in its lane and how many the lane holds.
local key, data, attempt, deadline = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local e = {id = ARGV[5], lane = ARGV[6], owner = ARGV[7], size = tonumber(ARGV[8]), keep = tonumber(ARGV[9]), run = 0}
local delay, every = tonumber(ARGV[10]), tonumber(ARGV[11])
local maxEntries, maxBytes, budget = tonumber(ARGV[12]), tonumber(ARGV[13]), tonumber(ARGV[14])
local firstNeighbour, now = 15, micros()

if now > deadline or call('EXISTS', base .. 'gone:' .. attempt) == 1 then return {'late', whole(now)} end
if call('HEXISTS', ids, e.id) == 1 then
  local attempts = call('HGET', unconfirmed, e.id)
  if attempts and not string.find(attempts, attempt, 1, true) then call('HSET', unconfirmed, e.id, attempts .. ' ' .. attempt) end
  return {'stored', whole(now)}
end
if call('EXISTS', base .. 'answer:' .. e.id) == 1 or isApplied(e.id) then return {'stored', whole(now)} end

local used = call('HMGET', usage, 'bytes', 'bytes  ' .. e.lane, 'entries ' .. e.owner .. ' ' .. e.lane, 'bytes ' .. e.owner .. ' ' .. e.lane)
local freeEntries = maxEntries - tonumber(call('HGET', lanes, e.lane) or 0)
local freeBytes = maxBytes - tonumber(used[2] or 0)
if budget > 0 then
  -- Reading a journal on another shard fails, and it takes none of this server's memory.
  for i = firstNeighbour, #ARGV do
    local bytes = redis.pcall('HGET', ARGV[i], 'bytes')
    if type(bytes) == 'string' then budget = budget - bytes end
  end
  if #ARGV >= firstNeighbour then budget = 0.8 * budget end -- so that they still find room
  freeBytes = math.min(freeBytes, budget - tonumber(used[1] or 0))
end
if freeEntries < 1 or freeBytes < e.size then return {'full', whole(now)} end

-- An owner that holds more than a little stops at four times what is left, so others still find room.
if e.owner ~= '' then
  local entries, bytes = tonumber(used[3] or 0), tonumber(used[4] or 0)
  if entries >= math.max(50, 4 * freeEntries) or bytes > 0 and bytes >= 4 * (freeBytes - e.size) then return {'full', whole(now)} end
end

enqueue(key, e, data, delay, every)
account({e}, 1)
call('HSET', unconfirmed, e.id, '0 ' .. attempt)
local number = call('HINCRBY', history, 'stored ' .. e.lane, 1)
if number == 1 then call('HSETNX', history, 'since', whole(now)) end
return {'stored', whole(now), number, maxEntries - freeEntries + 1}
