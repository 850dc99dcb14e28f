package store

import (
	"context"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
)

// luaEntryID reads the id with which every entry starts. It is empty if there is none.
const luaEntryID = `
local function entryID(key)
  local id = redis.pcall('GETRANGE', key, 0, 15)
  if type(id) == 'table' and not string.find(id.err, 'WRONGTYPE') then error(id) end
  return type(id) == 'string' and id or ''
end`

var (
	// It returns the id under the first key. The first entry among the keys
	// follows, with its expiry and position, unless its id is ARGV[1].
	// For a large entry it returns 0, unless ARGV[2] is "bulk".
	readEntry = redisio.NewScript(luaEntryID + `
for i, key in ipairs(KEYS) do
  local id = entryID(key)
  if id ~= '' then
    local first = i == 1 and id or ''
    if id == ARGV[1] then return {first} end
    if ARGV[2] ~= 'bulk' and redis.call('GETRANGE', key, 32768, 32768) ~= '' then return 0 end
    return {first, redis.call('GET', key), redis.call('PTTL', key), i - 1}
  end
end
return {''}`)

	// An owner of '' writes whoever holds the lock. UNLINK frees a large old
	// value off Redis's main thread.
	writeEntry = redisio.NewScript(`
if ARGV[1] ~= '' and redis.pcall('GET', KEYS[2]) ~= ARGV[1] then return 0 end
if ARGV[2] ~= '' then redis.call('SET', KEYS[2], '', 'PX', 1000) end -- a full Redis refuses only the first write
redis.call('UNLINK', KEYS[1], KEYS[2])
if ARGV[2] ~= '' then redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return 1`)
)

// snapshot is the state of one key just before its source is read.
type snapshot struct {
	since moment
	epoch uint64
	// versions are those of the query's tags; nil if Redis did not answer.
	versions versions
	// entryID is what Redis held, and entry is that if it is valid and not held already.
	entryID string
	entry   *Entry
}

func (s *Store) localSnapshot() snapshot { return snapshot{since: s.clock.tick(), epoch: s.epoch()} }

// takeSnapshot reads q's versions, and its entry unless that is the one already held.
func (s *Store) takeSnapshot(ctx context.Context, q *Query, held *Entry) snapshot {
	seen := s.localSnapshot()
	if s.link == nil {
		return seen
	}
	heldID := ""
	if held != nil && held.Life.SlideUpTo == 0 { // others may have renewed one that slides
		heldID = held.id
	}
	current, keys := versions{}, make([]string, len(q.slots))
	for i, slot := range q.slots {
		keys[i] = s.redisKey("e", slot)
	}
	replies, err := s.readVersions(ctx, current, q.tags, q.Patience, readEntry.Command(keys, heldID))
	if replies[0].Val() == int64(0) { // a large entry would hold up the small calls behind it
		read := readEntry.Command(keys, heldID, "bulk")
		read.Bulk = true
		replies, err = s.readVersions(ctx, current, q.tags, q.Patience, read)
	}
	reply, _ := replies[0].Slice()
	if err != nil || len(reply) == 0 {
		return seen
	}
	seen.versions = current
	seen.entryID, _ = reply[0].(string)
	if e := s.parseEntry(q, seen, reply); e != nil && current.addTags(e, q.tags, s.clock.now()) && s.verify(ctx, e, current) {
		seen.entry = e
	}
	return seen
}

// parseEntry returns the entry in a reply of readEntry, or nil.
func (s *Store) parseEntry(q *Query, seen snapshot, reply []any) *Entry {
	if len(reply) < 4 {
		return nil
	}
	data, _ := reply[1].(string)
	pttl, _ := reply[2].(int64)
	position, _ := reply[3].(int64)
	e, filled := decode([]byte(data))
	if e == nil || position < 0 || position >= int64(len(q.slots)) {
		return nil
	}
	// The key's expiry carries renewals, and needs no agreement between clocks.
	now, age := s.clock.now(), max(time.Since(filled), 0)
	left := min(time.Duration(pttl)*time.Millisecond, e.Life.longest()-age)
	e.slot, e.filled = q.slots[position], now.add(-age)
	e.place(q, seen, now.add(left-e.Life.kept()))
	return e
}

// place makes e the entry of q's key, as of a snapshot.
func (e *Entry) place(q *Query, seen snapshot, freshUntil moment) {
	e.key, e.since = q.Key, seen.since
	e.appliedUntil.Store(int64(seen.since))
	e.epoch.Store(seen.epoch)
	e.freshUntil.Store(int64(freshUntil))
	e.sharedUntil.Store(int64(freshUntil))
}

// verify reports whether an entry from Redis is valid.
func (s *Store) verify(ctx context.Context, e *Entry, current versions) bool {
	if unread := current.missing(e.tags); len(unread) > 0 {
		if _, err := s.readVersions(ctx, current, unread, e.Life.longest()); err != nil {
			return false
		}
	}
	// Check the pending log first: what leaves it meanwhile is in the local record by then.
	pending := s.pending.against(e.tags)
	if pending[hard] || s.local.predates(e) {
		return false
	}
	if e.filled < 0 && s.roster.unsettled.Load() { // the store's clock starts at 0
		e.sweep()
	}
	if pending[failed] {
		e.demote(s.clock.now())
	}
	if pending[soft] {
		e.expireAt(s.clock.now())
	}
	valid, unverified := current.check(e, s.clock.now())
	e.unverified.Store(unverified)
	return valid
}

// share writes e to Redis and releases owner's lock, if it is still owner's.
// Its tags' versions are made to outlive it. It reports whether Redis answered.
func (s *Store) share(ctx context.Context, q *Query, e *Entry, owner string) bool {
	now := s.clock.now()
	left := e.keptUntil().sub(now)
	if e.asOf == nil || left < time.Millisecond {
		return false
	}
	data := encode(e, time.Now().Add(-now.sub(e.filled)))
	done, ok := s.admit(e, len(data))
	if !ok {
		return false
	}
	defer done()
	write := writeEntry.Command(s.entryAndLock(q), owner, data, left.Milliseconds())
	replies, _ := s.readVersions(ctx, versions{}, q.tags, e.Life.longest(), write)
	return replies[0].Err() == nil
}

func (s *Store) entryAndLock(q *Query) []string {
	return []string{s.redisKey("e", q.slots[0]), s.redisKey("l", q.slots[0])}
}
