-- Ends the leases of a claim whose reply was lost, so that its keys need not wait for them to lapse.
local due, token, now = base .. 'due:' .. ARGV[1], ARGV[2], clock()
writeEvenIfFull()
for _, key in ipairs(call('ZREVRANGEBYSCORE', due, whole(now + ARGV[3]), whole(now), 'LIMIT', 0, 1024)) do
  local holder, length, memo = head(key)
  if holder == token then
    call('HSET', heads, key, ' ' .. length .. ' ' .. memo)
    call('ZADD', due, whole(now), key)
  end
end
return 1
