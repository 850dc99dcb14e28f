-- Records which rate a limit has now, and returns the rates that it had before,
-- each with the milliseconds since it was replaced. With no rate it only reads.
local key, rate, first, life, most = KEYS[1], ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local now = clock()

if rate ~= '' then
  -- The current rate has the score 0, and the others minus the time of their end.
  local current = redis.call('ZRANGEBYSCORE', key, 0, 0)[1] or first
  if current ~= rate and current ~= '' then redis.call('ZADD', key, whole(-now), current) end
  redis.call('ZADD', key, 0, rate)
  local count = redis.call('ZCARD', key)
  if count > most + 1 then redis.call('ZREMRANGEBYRANK', key, most, count - 2) end
  redis.call('PEXPIRE', key, life)
end

local reply = redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')
for i = 2, #reply, 2 do
  local score = tonumber(reply[i])
  reply[i] = whole(score == 0 and 0 or math.max(0, now + score))
end
return reply
