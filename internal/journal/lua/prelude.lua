-- The keys of one journal share a hash tag, and so a Cluster slot.
--
--   lanes        hash    lane -> entries stored, waiting or set aside
--   usage        hash    counts and bytes, for the bounds
--   log:LANE     stream  the waiting entries
--   queue:KEY    list    one item for each waiting entry of a key, oldest first
--   due:LANE     zset    key -> when it may next be claimed, in the lane of its first entry
--   heads        hash    key -> "token length memo" of the run at the front of its queue
--   ids          hash    entry -> its key, or "!" once it is set aside
--   buckets      bitmap  which buckets of keys have a backlog
--   aside        stream  one record for each run that was set aside
--   held         hash    entry -> its data, while it is set aside
--   offers       zset    what the fleet's instances can replay -> when one last said so
--   applied, answers, answer:ID, gone:ID    receipts, which expire
local lanes = KEYS[1]
local base = string.sub(lanes, 1, -6)
local usage, heads, ids, aside, held = base .. 'usage', base .. 'heads', base .. 'ids', base .. 'aside', base .. 'held'
local call = redis.call

local function whole(n) return string.format('%.0f', n) end

local function clock()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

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

-- account adds entries of one lane to the totals, or with a sign of -1 takes them off.
local function account(entries, sign)
  local lane, bytes = entries[1].lane, 0
  for _, e in ipairs(entries) do
    bytes = bytes + e.size
    if e.owner ~= '' then
      add(usage, 'entries ' .. e.owner .. ' ' .. lane, sign)
      add(usage, 'bytes ' .. e.owner .. ' ' .. lane, sign * e.size)
    end
  end
  add(lanes, lane, sign * #entries)
  add(usage, 'bytes  ' .. lane, sign * bytes)
  if add(usage, 'bytes', sign * bytes) <= 0 then call('DEL', base .. 'buckets') end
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
local function advance(key, lane, every)
  call('HDEL', heads, key)
  call('ZREM', base .. 'due:' .. lane, key)
  local first = call('LINDEX', base .. 'queue:' .. key, 0)
  if first then schedule(key, parse(first), 0, every) else markBucket(key, -1) end
end

local function isApplied(id)
  return tonumber(call('ZSCORE', base .. 'applied', id) or 0) > clock()
end

