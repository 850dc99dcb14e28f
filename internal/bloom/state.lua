-- Starts every script. KEYS[1] is the filter's state, a hash; times are in ms.
--
--   era            changes whenever Redis may have lost writes
--   server         the replication history in which the era began
--   current, next  the generation that answers, and the one being built
--   ids, built     current's count of ids, and when it was finished
--   builder, made  who builds next, and how many of its chunks exist
--   pause, rest    the pause after a build, and when it ends
--   safe           when the first lease ends
--   m:ID           when a member's lease ends; if negative, when it left
--   w:ID           how many writes the member has made
local state, me, era, writes = KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3])

-- The replication id changes at every restart and promotion, which is how a
-- reader learns of another's lost write before the writer does.
local function server()
  local ok, info = pcall(redis.call, 'INFO', 'replication')
  if not ok or type(info) ~= 'string' then return '' end
  return (string.match(info, 'role:(%a+)') or '') .. (string.match(info, 'master_replid:(%x+)') or '')
end

-- Whether the state is the one that the caller knows, with all its writes.
local function intact()
  local s = redis.call('HMGET', state, 'era', 'server', 'w:' .. me)
  return s[1] == era and s[2] == server() and tonumber(s[3] or 0) >= writes
end

local function wrote()
  return redis.call('HINCRBY', state, 'w:' .. me, 1)
end
