package changes

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/redislink"
)

const (
	newEntries  = ">"
	streamStart = "0-0"
)

// Scripts give replies one shape under RESP2 and RESP3, and keep repeated fields.
const prelude = `
local stream, group, consumer, lifetime = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local function named(flat)
  local t = {}
  for i = 1, #flat, 2 do t[flat[i]] = flat[i + 1] end
  return t
end
local function exists(id) return redis.call('XRANGE', stream, id, id)[1] ~= nil end
`

// A missing group is made at the stream's start, so that entries added before
// it, or since Redis lost it, are not skipped.
var readScript = redislink.NewScript(prelude + `
local function read(call)
  return call('XREADGROUP', 'GROUP', group, consumer, 'COUNT', ARGV[5], 'STREAMS', stream, ARGV[4])
end
local ok, reply = pcall(read, redis.call)
if not ok then
  redis.pcall('XGROUP', 'CREATE', stream, group, '0', 'MKSTREAM')
  reply = read(redis.call)
  redis.call('PEXPIRE', stream, lifetime)
end
if not reply or not reply[1] then return {} end
return reply[1][2]
`)

// Redis 6.2 claims a deleted entry, returns nil in its place, and leaves it pending.
var reclaimScript = redislink.NewScript(prelude + `
local reply = redis.call('XAUTOCLAIM', stream, group, consumer, ARGV[4], ARGV[5], 'COUNT', ARGV[6])
local claimed = {}
for _, entry in ipairs(reply[2]) do
  if entry then claimed[#claimed + 1] = entry end
end
if #claimed < #reply[2] then
  for _, pending in ipairs(redis.call('XPENDING', stream, group, ARGV[5], '+', 10 * ARGV[6], consumer)) do
    if not exists(pending[1]) then redis.call('XACK', stream, group, pending[1]) end
  end
end
return {reply[1], claimed}
`)

// Trimming stops at the oldest entry that any group, ours or not, still needs.
// It goes in steps, so that a long stream does not hold Redis up.
var tidyScript = redislink.NewScript(prelude + `
redis.call('PEXPIRE', stream, lifetime)
for _, flat in ipairs(redis.call('XINFO', 'CONSUMERS', stream, group)) do
  local c = named(flat)
  if c.pending == 0 and (c.idle or 0) > tonumber(ARGV[4]) then
    redis.call('XGROUP', 'DELCONSUMER', stream, group, c.name)
  end
end

local function sortable(id)
  local ms, seq = string.match(id, '(%d+)-(%d+)')
  return string.rep('0', 20 - #ms) .. ms .. string.rep('0', 20 - #seq) .. seq
end
local function oldestNeeded(g)
  local pending = g.pending > 0 and redis.call('XPENDING', stream, g.name, '-', '+', 100) or {}
  for i, p in ipairs(pending) do
    if i == 100 or exists(p[1]) then return p[1] end
  end
  local unread = redis.call('XRANGE', stream, '(' .. g['last-delivered-id'], '+', 'COUNT', 1)[1]
  return unread and unread[1]
end
local keep
for _, flat in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
  local needs = oldestNeeded(named(flat))
  if needs and (not keep or sortable(needs) < sortable(keep)) then keep = needs end
end
local strategy, threshold = 'MAXLEN', 0
if keep then strategy, threshold = 'MINID', keep end
if redis.call('XLEN', stream) > 10000 then
  return redis.call('XTRIM', stream, strategy, '~', threshold, 'LIMIT', 100000)
end
return redis.call('XTRIM', stream, strategy, threshold)
`)

// Removing a consumer would drop its pending entries, so one that has any stays.
var leaveScript = redislink.NewScript(prelude + `
local pending = redis.call('XPENDING', stream, group, '-', '+', 1, consumer)
if pending and pending[1] then return 0 end
return redis.call('XGROUP', 'DELCONSUMER', stream, group, consumer)
`)

// stream is one consumer's calls to Redis. They carry invalidations, so they
// are exempt from the budget.
type stream struct {
	link                 *redislink.Link
	key, group, consumer string
}

func (s stream) run(ctx context.Context, script *redislink.Script, args ...any) *redis.Cmd {
	call := script.Command([]string{s.key}, append([]any{s.group, s.consumer, keyLifetime.Milliseconds()}, args...)...)
	call.Exempt, call.Bulk = true, script == readScript || script == reclaimScript
	return s.link.Do(ctx, call)
}

// read returns new entries, or from streamStart those pending for this consumer.
func (s stream) read(ctx context.Context, from string, count int) ([]entry, error) {
	reply, err := s.run(ctx, readScript, from, count).Slice()
	return parseEntries(reply), err
}

// reclaim takes over entries that have gone unacknowledged, and says where to go on.
func (s stream) reclaim(ctx context.Context, from string, count int) (entries []entry, next string, err error) {
	reply, err := s.run(ctx, reclaimScript, reclaimAfter.Milliseconds(), from, count).Slice()
	if err != nil {
		return nil, streamStart, err
	}
	if len(reply) != 2 {
		return nil, streamStart, fmt.Errorf("XAUTOCLAIM answered with %d values", len(reply))
	}
	next, _ = reply[0].(string)
	claimed, _ := reply[1].([]any)
	return parseEntries(claimed), next, nil
}

func (s stream) acknowledge(ctx context.Context, entries []entry) error {
	args := []any{"XACK", s.key, s.group}
	for _, e := range entries {
		args = append(args, e.id)
	}
	return s.link.Do(ctx, redislink.Command{Key: s.key, Args: args, Exempt: true}).Err()
}

// tidy renews the stream's expiry, removes dead consumers and trims what is acknowledged.
func (s stream) tidy(ctx context.Context) error {
	return s.run(ctx, tidyScript, removeAfter.Milliseconds()).Err()
}

func (s stream) leave(ctx context.Context) error {
	return s.run(ctx, leaveScript).Err()
}
