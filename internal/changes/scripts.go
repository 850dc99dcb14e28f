package changes

import "github.com/snowshed/snowshed/internal/redisio"

// Scripts give replies one shape under RESP2 and RESP3, and keep repeated fields.
//
// All instances read as one consumer. Whoever was given an entry, it is applied
// again once it has been pending for too long, so no consumer is ever left to remove.
const prelude = `
local stream, group, consumer = KEYS[1], ARGV[1], 'fleet'
local count, lifetime, reclaimAfter = ARGV[2], ARGV[3], ARGV[4]
`

// readScript returns new entries. A missing group is made at the stream's start,
// so that entries added before it, or since Redis lost it, are not skipped.
var readScript = redisio.NewScript(prelude + `
local function read() return redis.call('XREADGROUP', 'GROUP', group, consumer, 'COUNT', count, 'STREAMS', stream, '>') end
local ok, reply = pcall(read)
if not ok then
  redis.pcall('XGROUP', 'CREATE', stream, group, '0', 'MKSTREAM')
  reply = read()
  redis.call('PEXPIRE', stream, lifetime)
end
return reply and reply[1] and reply[1][2] or {}
`)

// upkeepScript renews the stream's expiry, trims it, and returns abandoned entries.
// Trimming stops at the oldest entry that any group, ours or not, still needs.
// It goes in steps, so that a long stream does not hold Redis up.
var upkeepScript = redisio.NewScript(prelude + `
redis.call('PEXPIRE', stream, lifetime)

local function sortable(id)
  local ms, seq = string.match(id, '(%d+)-(%d+)')
  return string.rep('0', 20 - #ms) .. ms .. string.rep('0', 20 - #seq) .. seq
end
local function oldestNeeded(g)
  for i, p in ipairs(g.pending > 0 and redis.call('XPENDING', stream, g.name, '-', '+', 100) or {}) do
    if i == 100 or redis.call('XRANGE', stream, p[1], p[1])[1] then return p[1] end
    if g.name == group then redis.call('XACK', stream, group, p[1]) end -- Redis 6.2 leaves a deleted entry pending
  end
  local unread = redis.call('XRANGE', stream, '(' .. g['last-delivered-id'], '+', 'COUNT', 1)[1]
  return unread and unread[1]
end
local keep, ours
for _, flat in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
  local g = {}
  for i = 1, #flat, 2 do g[flat[i]] = flat[i + 1] end
  ours = ours or g.name == group
  local needs = oldestNeeded(g)
  if needs and (not keep or sortable(needs) < sortable(keep)) then keep = needs end
end
if not ours then return {} end -- lost since the last read; the next makes it again, and needs every entry
local strategy = keep and 'MINID' or 'MAXLEN'
if redis.call('XLEN', stream) > 10000 then
  redis.call('XTRIM', stream, strategy, '~', keep or 0, 'LIMIT', 100000)
else
  redis.call('XTRIM', stream, strategy, keep or 0)
end

return redis.call('XAUTOCLAIM', stream, group, consumer, reclaimAfter, '0-0', 'COUNT', count)[2]
`)
