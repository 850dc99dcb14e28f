-- Reports on each lane, and tells the fleet what this instance can replay.
local lasts, sent, restarted, watched = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local firstLane, now, offers, report = 5, clock(), base .. 'offers', {}
local stored, counts, anyWaiting = call('HGETALL', lanes), {}, false

if #stored > 0 then
  writeEvenIfFull()
  local lastSeen = math.max(recall('seen'), recall('since'))
  if lastSeen > 0 and lastSeen < restarted then raise('doubt', restarted) end
  checkHistory(sent)
  call('HSETNX', history, 'since', whole(micros()))
  call('HSET', history, 'seen', whole(micros()))
end

-- The lanes in which the caller last saw entries are reported even if they are empty.
for i = firstLane, firstLane + watched - 1 do counts[ARGV[i]] = 0 end
for i = 1, #stored, 2 do counts[stored[i]] = tonumber(stored[i + 1]) end
for lane, count in pairs(counts) do
  local setAside = tonumber(call('HGET', usage, 'aside ' .. lane) or 0)
  local waiting, age, due = count - setAside, 0, 0
  if waiting > 0 then
    local oldest = call('XRANGE', base .. 'log:' .. lane, '-', '+', 'COUNT', 1)[1]
    if oldest then age = math.max(0, now - storedAt({at = oldest[1]})) end
    due, anyWaiting = #call('ZRANGEBYSCORE', base .. 'due:' .. lane, '-inf', whole(now), 'LIMIT', 0, 1), true
  end
  report[#report + 1] = {lane, waiting, setAside, age, due, call('ZCARD', base .. 'due:' .. lane), sighting(lane)}
end
if not anyWaiting then return {report, {}, ''} end

for i = firstLane + watched, #ARGV do renewMember(offers, ARGV[i], now, lasts) end
return {report, call('ZRANGE', offers, 0, -1), call('GET', base .. 'buckets') or ''}
