-- Takes back an append whose sender was told that it had failed. The entry
-- goes with the last of its attempts, unless its replay has begun.
local id, attempt, every = ARGV[1], ARGV[2], tonumber(ARGV[3])
writeEvenIfFull()
call('SET', base .. 'gone:' .. attempt, '', 'PX', 60000)
local key, attempts = call('HGET', ids, id), call('HGET', unconfirmed, id)
if not key or key == '!' or not attempts then return 0 end
attempts = string.gsub(attempts, ' ' .. attempt, '')
if string.find(attempts, ' ') then
  call('HSET', unconfirmed, id, attempts)
  return 0
end

local queue = base .. 'queue:' .. key
local items = call('LRANGE', queue, -1000, -1)
local before = call('LLEN', queue) - #items
local holder, begun, memo = head(key)
if holder == '' and begun == 1 and memo == '' then begun = 0 end -- it was claimed, and put off unsent
for i = #items, 1, -1 do
  local e = string.find(items[i], id, 1, true) and parse(items[i])
  if e and e.id == id and before + i > begun then
    call('LREM', queue, -1, items[i])
    call('HDEL', ids, id)
    call('HDEL', unconfirmed, id)
    erase({e})
    if before + i == 1 then advance(key, e.lane, every, 0) end
    discount({e})
    return 1
  end
end
return 0
