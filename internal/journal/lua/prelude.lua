-- The keys of one journal share a hash tag, and so a Cluster slot.
--
--   lanes        hash    lane -> entries stored, waiting or set aside
--   usage        hash    counts and bytes, for the bounds
--   log:LANE     stream  the waiting entries
--   queue:KEY    list    one item for each waiting entry of a key, oldest first
--   due:LANE     zset    key -> when it may next be claimed, in the lane of its first entry
--   heads        hash    key -> "token length memo" of the run at the front of its queue
--   ids          hash    entry -> its key, or "!" once it is set aside
--   unconfirmed  hash    entry -> "deadline attempt...", until a sender has been told that it is stored
--   sending      hash    entry -> the token under which it is being sent, if it cannot be repeated
--   history      hash    what shows that Redis has lost data; see history.go
--   buckets      bitmap  which buckets of keys have a backlog
--   aside        stream  one record for each run that was set aside
--   held         hash    entry -> its data, while it is set aside
--   offers       zset    what the fleet's instances can replay -> when one last said so
--   applied, answers, answer:ID, gone:ID    receipts, which expire
--   retried:ID                              how often an operator has put it back; it expires
--   gone:ATTEMPT                            an append that was withdrawn, and may yet arrive
--   absent               never exists; see Journal.run
local lanes = KEYS[1]
local base = string.sub(lanes, 1, -6)
local usage, heads, ids, aside, held = base .. 'usage', base .. 'heads', base .. 'ids', base .. 'aside', base .. 'held'
local unconfirmed, sending, history = base .. 'unconfirmed', base .. 'sending', base .. 'history'
local call = redis.call

-- A full Redis refuses a script's first write, unless that frees memory, and then allows the rest.
local function writeEvenIfFull() call('DEL', KEYS[2]) end

local function add(hash, field, n)
  local total = call('HINCRBY', hash, field, whole(n))
  if total <= 0 then call('HDEL', hash, field) end
  return total
end

-- run is the length of a run that starts here and must stay as it was, or 0.
local function format(e)
  return table.concat({e.at, e.id, whole(e.size), whole(e.keep), whole(e.run), e.owner, e.lane}, ' ')
end

local function parse(item)
  local at, id, size, keep, run, owner, lane = string.match(item, '^(%S+) (%S+) (%d+) (%d+) (%d+) (%S*) (.*)$')
  return {at = at, id = id, size = tonumber(size), keep = tonumber(keep), run = tonumber(run), owner = owner, lane = lane}
end

local function storedAt(e) return tonumber(string.match(e.at, '^%d+')) end

local function head(key)
  local token, length, memo = string.match(call('HGET', heads, key) or ' 0 ', '^(%S*) (%d+) (.*)$')
  return token, tonumber(length), memo
end

-- discount takes entries of one lane off the totals that append.lua has added them to.
local function discount(entries)
  local lane, bytes = entries[1].lane, 0
  for _, e in ipairs(entries) do
    bytes = bytes + e.size
    if e.owner ~= '' then
      add(usage, 'entries ' .. e.owner .. ' ' .. lane, -1)
      add(usage, 'bytes ' .. e.owner .. ' ' .. lane, -e.size)
    end
  end
  add(lanes, lane, -#entries)
  add(usage, 'bytes  ' .. lane, -bytes)
  if add(usage, 'bytes', -bytes) <= 0 then
    call('DEL', base .. 'buckets', unconfirmed, sending)
    call('PEXPIRE', history, 7 * 86400000)
  end
end

local function markBucket(key, change)
  local bucket = tonumber(string.sub(key, 1, 4), 16) % 16384
  call('SETBIT', base .. 'buckets', bucket, add(usage, 'bucket ' .. bucket, change) > 0 and 1 or 0)
end

-- Keys come due together at multiples of every, which makes for large batches.
local function schedule(key, e, delay, every)
  local due = storedAt(e) + delay
  if every > 0 then due = due - due % every + every end
  call('ZADD', base .. 'due:' .. e.lane, whole(math.max(due, clock())), key) -- keys take turns
end

local function enqueue(key, e, data, delay, every)
  e.at = call('XADD', base .. 'log:' .. e.lane, '*', 'id', e.id, 'data', data)
  call('HSET', ids, e.id, key)
  if call('RPUSH', base .. 'queue:' .. key, format(e)) == 1 then
    schedule(key, e, delay, every)
    markBucket(key, 1)
  end
end

local function readData(lane, at, id)
  local found = call('XRANGE', base .. 'log:' .. lane, at, at)[1]
  return found and found[2][2] == id and found[2][4]
end

local function erase(entries)
  local log, positions = base .. 'log:' .. entries[1].lane, {}
  for i, e in ipairs(entries) do positions[i] = e.at end
  call('XDEL', log, unpack(positions))
  if call('XLEN', log) == 0 then call('DEL', log) end
end

-- advance follows a change at the front of a key's queue.
local function advance(key, lane, every, notBefore)
  call('HDEL', heads, key)
  call('ZREM', base .. 'due:' .. lane, key)
  local first = call('LINDEX', base .. 'queue:' .. key, 0)
  if not first then return markBucket(key, -1) end
  local e = parse(first)
  schedule(key, e, math.max(0, notBefore - storedAt(e)), every)
end

local function isApplied(id)
  local ends = call('ZSCORE', base .. 'applied', id)
  return ends and tonumber(ends) > clock()
end

local function recall(field) return tonumber(call('HGET', history, field) or 0) end

local function raise(field, n)
  if n > recall(field) then call('HSET', history, field, whole(n)) end
end

-- checkHistory takes the latest send that the caller knows of. If Redis does not, it has gone back in time.
local function checkHistory(sent)
  if recall('begun') < sent then
    raise('begun', sent)
    raise('doubt', sent)
  end
end

local function sighting(lane)
  local h = call('HMGET', history, 'since', 'stored ' .. lane, 'accepted ' .. lane, 'sent')
  return {whole(micros()), h[1] or '', h[2] or 0, h[3] or 0, h[4] or 0, call('HGET', lanes, lane) or 0}
end

