-- Leases due keys, and fixes the run at the front of each: whoever claims it next gets the same entries.
local lane, token, lease = ARGV[1], ARGV[2], tonumber(ARGV[3])
local room, maxKeys, bytes = tonumber(ARGV[4]), ARGV[5], tonumber(ARGV[6])
local due, now, runs = base .. 'due:' .. lane, clock(), {}

local function take(queue, length)
  local entries = {}
  for i, item in ipairs(call('LRANGE', queue, 0, (length > 0 and length or room) - 1)) do
    local e = parse(item)
    if length == 0 and i == 1 and e.run > 0 then return take(queue, e.run) end
    if length == 0 and i > 1 and (e.run > 0 or e.lane ~= lane or bytes <= 0) then break end
    entries[i], bytes = e, bytes - e.size
  end
  return entries
end

for _, key in ipairs(call('ZRANGEBYSCORE', due, '-inf', whole(now), 'LIMIT', 0, maxKeys)) do
  local _, length, memo = head(key)
  local alone = memo ~= '' -- it has failed before, and could fail the others
  if #runs == 0 or not alone then
    local entries = take(base .. 'queue:' .. key, length)
    if #runs > 0 and #entries > room then break end
    if #entries == 0 then -- Redis has evicted its queue
      advance(key, lane, 0)
    else
      call('HSET', heads, key, token .. ' ' .. #entries .. ' ' .. memo)
      call('ZADD', due, whole(now + lease), key)
      local run = {key, memo}
      for _, e in ipairs(entries) do
        run[#run + 1], run[#run + 2], run[#run + 3] = e.at, e.id, whole(e.keep)
      end
      runs[#runs + 1], room = run, room - #entries
      if alone or room <= 0 or bytes <= 0 then break end
    end
  end
end
return {now, call('ZCARD', due), runs}
