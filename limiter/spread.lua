-- Counts each client's requests over the whole fleet. ARGV holds the instance,
-- the size of a hash, and then pairs of a client and its new requests here.
-- For each client it returns the count before, then the milliseconds since
-- another instance added to it, or -1 if the last to add was this one or nobody.
--
-- A field holds the count, the last instance to add and the time. Two hashes
-- take turns: when one is full the other is emptied, which forgets idle clients.
local instance, size = ARGV[1], tonumber(ARGV[2])
local life, wrap = 3600000, 2 ^ 32
local now = clock()
local current, older = KEYS[1], KEYS[2]
if redis.call('HLEN', current) >= size then current, older = older, current end

local clients = {}
for i = 3, #ARGV, 2 do table.insert(clients, ARGV[i]) end
local recent, earlier = redis.call('HMGET', current, unpack(clients)), redis.call('HMGET', older, unpack(clients))

local reply, changes = {}, {}
for i, client in ipairs(clients) do
  local count, last, at = string.match(recent[i] or earlier[i] or '', '^(%d+) (%S+) (%d+)$')
  count = tonumber(count or 0)
  table.insert(reply, count)
  table.insert(reply, last and last ~= instance and math.max(0, now - at) or -1)
  local added = tonumber(ARGV[2 * i + 2])
  if added > 0 then
    table.insert(changes, client)
    table.insert(changes, whole((count + added) % wrap) .. ' ' .. instance .. ' ' .. whole(now))
  end
end
if #changes > 0 then
  redis.call('HSET', current, unpack(changes))
  redis.call('PEXPIRE', current, life)
  if redis.call('HLEN', current) >= size then redis.call('DEL', older) end
end
return reply
