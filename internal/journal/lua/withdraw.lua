-- Takes back an entry whose sender was told that it had failed, unless its replay has begun.
local id, every = ARGV[1], tonumber(ARGV[2])
call('SET', base .. 'gone:' .. id, 'withdrawn', 'PX', 600000) -- the append may yet arrive
local key = call('HGET', ids, id)
if not key or key == '!' then return 0 end

local queue = base .. 'queue:' .. key
local items = call('LRANGE', queue, -1000, -1)
local before = call('LLEN', queue) - #items
local _, begun = head(key)
for i = #items, 1, -1 do
  local e = string.find(items[i], id, 1, true) and parse(items[i])
  if e and e.id == id and before + i > begun then
    call('LREM', queue, -1, items[i])
    call('HDEL', ids, id)
    erase({e})
    if before + i == 1 then advance(key, e.lane, every) end
    account({e}, -1)
    return 1
  end
end
return 0
