package store

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/redislink"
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
	readEntry = redislink.NewScript(luaEntryID + `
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
	writeEntry = redislink.NewScript(`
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
	if s.link == nil || q.MemoryOnly {
		return seen
	}
	heldID := ""
	if held != nil && held.Life.SlideUpTo == 0 { // others may have renewed one that slides
		heldID = held.id
	}
	current, slots := versions{}, q.slots()
	replies, err := s.readVersions(ctx, current, q.tags, q.Patience, readEntry.Command(s.entryKeys(slots), heldID))
	if replies[0].Val() == int64(0) { // a large entry would hold up the small calls behind it
		read := readEntry.Command(s.entryKeys(slots), heldID, "bulk")
		read.Bulk = true
		replies, err = s.readVersions(ctx, current, q.tags, q.Patience, read)
	}
	id, e, ok := s.parseEntry(replies[0], slots)
	if err != nil || !ok {
		return seen
	}
	seen.versions, seen.entryID = current, id
	if e != nil {
		e.place(q, seen)
		if current.addTags(e, q.tags, s.clock.now()) && s.verify(ctx, e, current) {
			seen.entry = e
		}
	}
	return seen
}

func (s *Store) parseEntry(reply *redis.Cmd, slots []Tag) (id string, e *Entry, ok bool) {
	fields, err := reply.Slice()
	if err != nil || len(fields) == 0 {
		return "", nil, false
	}
	id, _ = fields[0].(string)
	if len(fields) < 4 {
		return id, nil, true
	}
	data, _ := fields[1].(string)
	pttl, _ := fields[2].(int64)
	e, filled := decode([]byte(data))
	position, _ := fields[3].(int64)
	if e == nil || position < 0 || position >= int64(len(slots)) {
		return id, nil, true
	}
	e.slot = slots[position]
	// The key's expiry carries renewals, and needs no agreement between clocks.
	now, age := s.clock.now(), max(time.Since(filled), 0)
	left := min(time.Duration(pttl)*time.Millisecond, e.Life.longest()-age)
	e.filled = now.add(-age)
	e.freshUntil.Store(int64(now.add(left - e.Life.kept())))
	e.sharedUntil.Store(e.freshUntil.Load())
	return id, e, true
}

func (e *Entry) place(q *Query, seen snapshot) {
	e.key, e.since = q.Key, seen.since
	e.appliedUntil.Store(int64(seen.since))
	e.epoch.Store(seen.epoch)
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

// newEntry makes an entry of what was loaded after seen. If Redis is away,
// the entry has no versions and is good for memory alone.
func (s *Store) newEntry(ctx context.Context, q *Query, seen snapshot, v *Value) *Entry {
	e := &Entry{Value: *v, slot: q.slot, id: newID(), filled: s.clock.now(), tags: slices.Concat(q.tags, v.Tags)}
	e.place(q, seen)
	e.freshUntil.Store(int64(e.filled.add(v.Life.Fresh)))
	e.sharedUntil.Store(e.freshUntil.Load())
	if seen.versions == nil {
		return e
	}
	if late := seen.versions.missing(v.Tags); len(late) > 0 {
		if _, err := s.readVersions(ctx, seen.versions, late, v.Life.longest()); err != nil {
			return e
		}
		if valid, _ := seen.versions.checkByAge(e, late, e.since, s.clock.now()); !valid {
			e.appliedUntil.Store(invalid)
			return e
		}
	}
	e.asOf = seen.versions.stamps(e.tags)
	return e
}

// share writes e to Redis and releases owner's lock, if it is still owner's.
// Its tags' versions are made to outlive it.
func (s *Store) share(ctx context.Context, q *Query, e *Entry, owner string) error {
	now := s.clock.now()
	left := e.keptUntil().sub(now)
	if e.asOf == nil || left < time.Millisecond {
		return errNotShared
	}
	data := encode(e, time.Now().Add(-now.sub(e.filled)))
	done, ok := s.admit(e, len(data))
	if !ok {
		return errNotShared
	}
	defer done()
	write := writeEntry.Command(s.entryAndLock(q), owner, data, left.Milliseconds())
	replies, _ := s.readVersions(ctx, versions{}, q.tags, e.Life.longest(), write)
	return replies[0].Err()
}

func (s *Store) entryKeys(slots []Tag) []string {
	keys := make([]string, len(slots))
	for i, slot := range slots {
		keys[i] = s.redisKey("e", slot)
	}
	return keys
}

func (s *Store) entryAndLock(q *Query) []string {
	return []string{s.redisKey("e", q.slot), s.redisKey("l", q.slot)}
}
