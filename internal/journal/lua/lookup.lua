local id = ARGV[1]
local key, answer = call('HGET', ids, id), call('GET', base .. 'answer:' .. id)
if key == '!' then return {'set-aside', answer or ''} end
if key then return {'waiting', ''} end
if answer or isApplied(id) then return {'applied', answer or ''} end
if call('GET', base .. 'gone:' .. id) == 'dropped' then return {'dropped', ''} end
return {'unknown', ''}
