-- Records that a run is about to be sent, and returns the time of that and how many
-- risked writes have failed in a row. Returns nothing if it must not be sent now.
local lane, token, key, onceID, riskFor = ARGV[1], ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])
local now, failed = clock(), 0
if head(key) ~= token then return {} end
writeEvenIfFull()

if riskFor > 0 then
  local count, free = string.match(call('HGET', history, 'risk ' .. lane) or '0 0', '^(%d+) (%d+)$')
  if now < tonumber(free) then return {} end
  if now - free < 600000 then failed = tonumber(count) end -- or else that was another outage
  call('HSET', history, 'risk ' .. lane, failed .. ' ' .. whole(now + riskFor))
end
if onceID ~= '' then call('HSET', sending, onceID, token) end
local at = math.max(micros(), recall('begun') + 1)
call('HSET', history, 'begun', whole(at))
return {whole(at), failed}
