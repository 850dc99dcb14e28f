-- Takes an instance's new records, and returns those that it has not seen.
-- A record is an id, a version, the milliseconds left and a text.
-- records holds each id's version and text, log orders the ids by their last change, and ends by their end.
-- The head is the score of the log's latest change, and the cursor that of the last one the caller has read.
local records, log, ends = KEYS[1], KEYS[2], KEYS[3]
local generation, cursor, fresh = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local size, page, channel, notice = tonumber(ARGV[4]), ARGV[5], ARGV[6], ARGV[7]
-- With room records or more, a new entry is not taken.
local room, now = tonumber(ARGV[8]), clock()

local function drop(ids)
  for _, id in ipairs(ids) do
    redis.call('HDEL', records, id)
    redis.call('ZREM', log, id)
    redis.call('ZREM', ends, id)
  end
end

-- If one of the three keys was evicted, start again: the instances write back.
local state = redis.call('HMGET', records, 'generation', 'head')
local count = redis.call('ZCARD', log)
if count ~= redis.call('ZCARD', ends) or count ~= math.max(0, redis.call('HLEN', records) - 2) then
  redis.call('DEL', records, log, ends)
  state = {}
end
local current, head = state[1] or '', tonumber(state[2] or 0)
-- A head behind the cursor means a replica that missed writes.
local lost = current ~= generation or head < cursor
if lost then cursor = 0 end

if #ARGV > 8 then drop(redis.call('ZRANGEBYSCORE', ends, whole(-now), whole(now), 'LIMIT', 0, page)) end
local before = head
for i = 9, #ARGV, 4 do
  local id = ARGV[i]
  local stored = redis.call('HGET', records, id)
  local fits = not stored and (ARGV[i + 3] == '-' or redis.call('ZCARD', ends) < room)
  if fits or stored and tonumber(string.match(stored, '^%d+')) < tonumber(ARGV[i + 1]) then
    head = math.max(head + 1, now * 1000)
    redis.call('HSET', records, id, ARGV[i + 1] .. ' ' .. ARGV[i + 3])
    redis.call('ZADD', log, whole(head), id)
    -- Removals sort first, so that a full list drops them before any entry.
    local finish = now + ARGV[i + 2]
    redis.call('ZADD', ends, whole(ARGV[i + 3] == '-' and -finish or finish), id)
  end
end
if head ~= before then
  if current == '' then current = fresh end
  redis.call('HSET', records, 'generation', current, 'head', whole(head))
  local life = redis.call('PTTL', records)
  for i = 11, #ARGV, 4 do life = math.max(life, tonumber(ARGV[i])) end
  local excess = redis.call('ZCARD', ends) - size
  if excess > 0 then drop(redis.call('ZRANGE', ends, 0, excess - 1)) end
  for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, whole(life)) end
  redis.pcall('PUBLISH', channel, notice)
end

local reply = {current, lost and 'lost' or '', whole(cursor), whole(head), whole(micros())}
local changes = redis.call('ZRANGEBYSCORE', log, '(' .. whole(cursor), '+inf', 'WITHSCORES', 'LIMIT', 0, page)
for i = 1, #changes, 2 do
  local id = changes[i]
  local version, text = string.match(redis.call('HGET', records, id), '^(%d+) (.*)$')
  reply[3] = whole(tonumber(changes[i + 1]))
  for _, field in ipairs({id, version, whole(math.abs(tonumber(redis.call('ZSCORE', ends, id))) - now), text}) do
    table.insert(reply, field)
  end
end
if #changes < 2 * page then reply[3] = whole(head) end
return reply
