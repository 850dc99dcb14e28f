-- Stores an entry as unconfirmed. Returns the outcome and Redis's time, and for
-- a new entry its number in its lane and how many the lane holds.
local key, data, attempt, deadline = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local e = {id = ARGV[5], lane = ARGV[6], owner = ARGV[7], size = tonumber(ARGV[8]), keep = tonumber(ARGV[9]), run = 0}
local delay, every = tonumber(ARGV[10]), tonumber(ARGV[11])
local maxEntries, maxBytes, budget = tonumber(ARGV[12]), tonumber(ARGV[13]), tonumber(ARGV[14])
local firstNeighbour, now = 15, micros()

local function reply(outcome, number, count) return {outcome, whole(now), number, count} end

local gone = base .. 'gone:' .. attempt
local ended = call('EXISTS', gone, base .. 'answer:' .. e.id) > 0
if now > deadline or ended and call('EXISTS', gone) == 1 then return reply('late') end
if call('HEXISTS', ids, e.id) == 1 then
  local attempts = call('HGET', unconfirmed, e.id)
  if attempts and not string.find(attempts, attempt, 1, true) then call('HSET', unconfirmed, e.id, attempts .. ' ' .. attempt) end
  return reply('stored')
end
if ended or isApplied(e.id) then return reply('stored') end

local laneField, ownerEntriesField, ownerBytesField = 'bytes  ' .. e.lane, 'entries ' .. e.owner .. ' ' .. e.lane, 'bytes ' .. e.owner .. ' ' .. e.lane
local used = call('HMGET', usage, 'bytes', laneField, ownerEntriesField, ownerBytesField)
local allBytes, laneBytes = tonumber(used[1] or 0), tonumber(used[2] or 0)
local ownerEntries, ownerBytes = tonumber(used[3] or 0), tonumber(used[4] or 0)
local count = tonumber(call('HGET', lanes, e.lane) or 0)
local freeEntries, freeBytes = maxEntries - count, maxBytes - laneBytes
if budget > 0 then
  -- Reading a journal on another shard fails, and it takes none of this server's memory.
  for i = firstNeighbour, #ARGV do
    local bytes = redis.pcall('HGET', ARGV[i], 'bytes')
    if type(bytes) == 'string' then budget = budget - tonumber(bytes) end
  end
  if #ARGV >= firstNeighbour then budget = 0.8 * budget end -- so that they still find room
  freeBytes = math.min(freeBytes, budget - allBytes)
end
if freeEntries < 1 or freeBytes < e.size then return reply('full') end

-- An owner that holds more than a little stops at four times what is left, so others still find room.
if e.owner ~= '' and (ownerEntries >= math.max(50, 4 * freeEntries) or ownerBytes > 0 and ownerBytes >= 4 * (freeBytes - e.size)) then
  return reply('full')
end

enqueue(key, e, data, delay, every)
call('HSET', unconfirmed, e.id, '0 ' .. attempt)
call('HINCRBY', lanes, e.lane, '1')
local totals = {'bytes', whole(allBytes + e.size), laneField, whole(laneBytes + e.size), ownerEntriesField, whole(ownerEntries + 1), ownerBytesField, whole(ownerBytes + e.size)}
call('HSET', usage, unpack(totals, 1, e.owner == '' and 4 or 8))
local number = call('HINCRBY', history, 'stored ' .. e.lane, '1')
if allBytes == 0 then call('PERSIST', history) end
if number == 1 then call('HSETNX', history, 'since', whole(now)) end
return reply('stored', number, count + 1)
