-- Ends the lease of each run that the token still holds, so it is safe to repeat.
local lane, token, every, now = ARGV[1], ARGV[2], tonumber(ARGV[3]), clock()
local maxReceipts, maxAnswerBytes = tonumber(ARGV[4]), tonumber(ARGV[5])
local sent, onceID, risksFailed, nextRisk = tonumber(ARGV[6]), ARGV[7], ARGV[8], tonumber(ARGV[9])
local firstRun = 10
writeEvenIfFull()

local function extend(key, keep)
  if call('PTTL', key) < keep then call('PEXPIRE', key, whole(keep)) end
end

-- Each item of answers starts with the bytes stored up to it, so the two ends give the total.
local function keepAnswer(e, answer)
  local answers = base .. 'answers'
  local total = tonumber(string.match(call('LINDEX', answers, -1) or '0', '^%d+')) + #answer
  call('SET', base .. 'answer:' .. e.id, answer, 'PX', whole(e.keep))
  local count = call('RPUSH', answers, whole(total) .. ' ' .. e.id)
  extend(answers, e.keep)
  for _ = 1, 64 do
    local before, id = string.match(call('LINDEX', answers, 0), '^(%d+) (.*)$')
    if count <= maxReceipts and total - before <= maxAnswerBytes then break end
    call('LPOP', answers)
    call('DEL', base .. 'answer:' .. id)
    count = count - 1
  end
end

local function applied(entries, answer)
  local names, scored = {}, {}
  for i, e in ipairs(entries) do
    names[i], scored[2 * i - 1], scored[2 * i] = e.id, whole(now + e.keep), e.id
  end
  call('HDEL', ids, unpack(names))
  discount(entries)
  if answer == '' then
    call('ZADD', base .. 'applied', unpack(scored))
    call('ZREMRANGEBYRANK', base .. 'applied', 0, -maxReceipts - 1)
    extend(base .. 'applied', entries[1].keep)
  end
end

local function setAside(key, entries, items, reason, detail)
  for _, e in ipairs(entries) do
    call('HSET', held, e.id, readData(lane, e.at, e.id) or '')
    call('HSET', ids, e.id, '!')
  end
  call('XADD', aside, '*', 'lane', lane, 'key', key, 'reason', reason, 'detail', detail, 'items', table.concat(items, '\n'))
  call('PERSIST', aside)
  add(usage, 'aside ' .. lane, #entries)
end

if head(ARGV[firstRun]) == token then
  if sent > 0 then raise('sent', math.min(sent, recall('begun'))) end
  if risksFailed == '0' then
    call('HDEL', history, 'risk ' .. lane)
  elseif risksFailed ~= '' then
    call('HSET', history, 'risk ' .. lane, risksFailed .. ' ' .. whole(now + nextRisk))
  end
end

-- An entry that is released was not sent, whoever holds its lease by now.
if onceID ~= '' and ARGV[firstRun + 1] == 'release' then
  local mark = call('HGET', sending, onceID)
  if mark == token or mark == token .. '!' then call('HDEL', sending, onceID) end
end

for i = firstRun, #ARGV, 7 do
  local key, verb, length, delay, note, detail, answer = unpack(ARGV, i, i + 6)
  local queue = base .. 'queue:' .. key
  if head(key) == token then
    if verb == 'release' then
      call('HSET', heads, key, ' ' .. length .. ' ' .. note)
      call('ZADD', base .. 'due:' .. lane, whole(now + delay), key)
    else
      local items, entries = call('LRANGE', queue, 0, length - 1), {}
      for n, item in ipairs(items) do entries[n] = parse(item) end
      call('LTRIM', queue, length, -1)
      advance(key, lane, every, tonumber(delay) > 0 and now + delay or 0)
      if #entries > 0 then
        call('HDEL', sending, entries[1].id)
        call('HDEL', unconfirmed, entries[1].id)
        if verb == 'applied' then applied(entries, answer) else setAside(key, entries, items, note, detail) end
        if answer ~= '' then keepAnswer(entries[1], answer) end
        erase(entries)
      end
    end
  end
end
return sighting(lane)
