-- Leases due keys, and fixes the run at the front of each: whoever claims it next gets the same entries.
local lane, token, lease = ARGV[1], ARGV[2], tonumber(ARGV[3])
local room, maxKeys, bytes = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local sent, holdFor, grace = tonumber(ARGV[7]), tonumber(ARGV[8]), tonumber(ARGV[9])
local due, now, runs = base .. 'due:' .. lane, clock(), {}
local lookAgainAfter = 20

local keys = call('ZRANGEBYSCORE', due, '-inf', whole(now), 'LIMIT', 0, maxKeys + 8) -- some may be held back
if #keys == 0 then return {} end
writeEvenIfFull()
checkHistory(sent)
local anyUnconfirmed = call('EXISTS', unconfirmed) == 1

local function take(queue, length)
  local entries = {}
  for i, item in ipairs(call('LRANGE', queue, 0, (length > 0 and length or room) - 1)) do
    local e = parse(item)
    if length == 0 and i == 1 and e.run > 0 then return take(queue, e.run) end
    if length == 0 and i > 1 and (e.run > 0 or e.lane ~= lane or bytes <= 0 or anyUnconfirmed and call('HEXISTS', unconfirmed, e.id) == 1) then break end
    entries[i], bytes = e, bytes - e.size
  end
  return entries
end

-- startHolds starts the wait of all a queue's unconfirmed entries, so that those of an instance that has died wait together.
local function startHolds(queue)
  for _, item in ipairs(call('LRANGE', queue, 0, 999)) do
    local id = parse(item).id
    local attempts = string.match(call('HGET', unconfirmed, id) or '', '^0( .*)$')
    if attempts then call('HSET', unconfirmed, id, whole(now + holdFor) .. attempts) end
  end
end

-- holdBack returns how long an entry must wait to hear from the instance that
-- stores it or sends it. Both waits begin at a claim, so no outage of Redis uses them up.
local function holdBack(queue, id, mark)
  if mark and string.sub(mark, -1) ~= '!' then
    call('HSET', sending, id, mark .. '!')
    return grace
  end
  local attempts = anyUnconfirmed and call('HGET', unconfirmed, id)
  if not attempts then return 0 end
  local deadline = tonumber(string.match(attempts, '^%d+'))
  if deadline > 0 then return math.min(deadline - now, lookAgainAfter) end
  startHolds(queue)
  return lookAgainAfter
end

for _, key in ipairs(keys) do
  local holder, length, memo = head(key)
  local alone = memo ~= '' -- it has failed before, and could fail the others
  if #runs == 0 or not alone then
    local queue = base .. 'queue:' .. key
    local entries = take(queue, length)
    if #runs > 0 and #entries > room then break end
    local mark = entries[1] and call('HGET', sending, entries[1].id)
    local wait = entries[1] and holdBack(queue, entries[1].id, mark)
    if #entries == 0 then -- Redis has evicted its queue
      advance(key, lane, 0, 0)
    elseif wait > 0 then
      call('ZADD', due, whole(now + wait), key)
    else
      call('HSET', heads, key, token .. ' ' .. #entries .. ' ' .. memo)
      call('ZADD', due, whole(now + lease), key)
      local run = {key, memo, holder ~= '' and 1 or 0, mark and 1 or 0}
      for _, e in ipairs(entries) do
        run[#run + 1], run[#run + 2], run[#run + 3] = e.at, e.id, whole(e.keep)
      end
      runs[#runs + 1], room = run, room - #entries
      if alone or room <= 0 or bytes <= 0 or #runs >= maxKeys then break end
    end
  end
end
return {now, call('ZCARD', due), runs, whole(recall('doubt'))}
