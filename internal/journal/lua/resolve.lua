-- Retries or drops a run that was set aside, and returns how many entries it had.
local id, verb, fixed = ARGV[1], ARGV[2], ARGV[3] == '1'
local record = call('XRANGE', aside, id, id)[1]
if not record or record[2][2] ~= ARGV[4] then return 0 end
writeEvenIfFull()

local lane, key, entries = record[2][2], record[2][4], {}
for item in string.gmatch(record[2][10], '[^\n]+') do entries[#entries + 1] = parse(item) end
for i, e in ipairs(entries) do
  if verb == 'retry' then
    e.run = fixed and i == 1 and #entries or 0
    enqueue(key, e, call('HGET', held, e.id) or '', 0, 0)
  else
    call('HDEL', ids, e.id)
    call('SET', base .. 'gone:' .. e.id, 'dropped', 'PX', whole(e.keep))
  end
  call('HDEL', held, e.id)
  call('DEL', base .. 'answer:' .. e.id)
end
if verb == 'retry' then
  call('INCRBY', base .. 'retried:' .. entries[1].id, '1')
  call('PEXPIRE', base .. 'retried:' .. entries[1].id, whole(entries[1].keep))
else
  discount(entries)
end
add(usage, 'aside ' .. lane, -#entries)
call('XDEL', aside, id)
-- The empty stream stays for a day, so that a new record cannot get the ID of an old one.
if call('XLEN', aside) == 0 then call('PEXPIRE', aside, 86400000) end
return #entries
