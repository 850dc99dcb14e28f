-- Reports on each lane, and tells the fleet what this instance can replay.
local now, offers, report = clock(), base .. 'offers', {}
local stored, anyWaiting = call('HGETALL', lanes), false
for i = 1, #stored, 2 do
  local lane = stored[i]
  local setAside = tonumber(call('HGET', usage, 'aside ' .. lane) or 0)
  local waiting, age, due = stored[i + 1] - setAside, 0, 0
  if waiting > 0 then
    local oldest = call('XRANGE', base .. 'log:' .. lane, '-', '+', 'COUNT', 1)[1]
    if oldest then age = math.max(0, now - storedAt({at = oldest[1]})) end
    due, anyWaiting = #call('ZRANGEBYSCORE', base .. 'due:' .. lane, '-inf', whole(now), 'LIMIT', 0, 1), true
  end
  report[#report + 1] = {lane, waiting, setAside, age, due}
end
if not anyWaiting then return {report, {}, ''} end

local lasts = tonumber(ARGV[1])
for i = 2, #ARGV do call('ZADD', offers, whole(now), ARGV[i]) end
call('ZREMRANGEBYSCORE', offers, '-inf', whole(now - lasts))
call('PEXPIRE', offers, lasts)
return {report, call('ZRANGE', offers, 0, -1), call('GET', base .. 'buckets') or ''}
