-- Returns a page of what was set aside, each run with its first entry's data and answer if that is asked for.
local page, bytes = {}, 0
for _, record in ipairs(call('XRANGE', aside, ARGV[1], ARGV[2], 'COUNT', 32)) do
  local f = record[2]
  local first = parse(string.match(f[10], '^[^\n]*'))
  local _, breaks = string.gsub(f[10], '\n', '')
  local data = ARGV[3] == '1' and call('HGET', held, first.id) or ''
  local answer = ARGV[3] == '1' and call('GET', base .. 'answer:' .. first.id) or ''
  local retries = tonumber(call('GET', base .. 'retried:' .. first.id) or 0)
  page[#page + 1] = {record[1], f[2], f[6], f[8], breaks + 1, first.at, data, answer, retries}
  bytes = bytes + #data + #answer + #f[10]
  if bytes > 262144 then break end
end
local last = call('XREVRANGE', aside, '+', '-', 'COUNT', 1)[1]
return {last and last[1] or '', page}
