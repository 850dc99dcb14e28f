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
  return type(id) == 'string' and id or ''
end`

var (
	readEntry = redislink.NewScript(luaEntryID + `
local id = entryID(KEYS[1])
if id == '' or id == ARGV[1] then return {id} end
return {id, redis.call('GET', KEYS[1]), redis.call('PTTL', KEYS[1])}`)

	// An owner of '' writes whoever holds the lease. UNLINK frees a large old
	// value off Redis's main thread.
	writeEntry = redislink.NewScript(`
if ARGV[1] ~= '' and redis.pcall('GET', KEYS[2]) ~= ARGV[1] then return 0 end
if ARGV[2] ~= '' then redis.call('SET', KEYS[2], '', 'PX', 1000) end -- a full Redis refuses only the first write
redis.call('UNLINK', KEYS[1], KEYS[2])
if ARGV[2] ~= '' then redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return 1`)
)

// sighting is the state of one key just before its source is read.
type sighting struct {
	since moment
	epoch uint64
	// versions are those of the query's tags; nil if Redis did not answer.
	versions versions
	// entryID is what Redis held, and entry is that if it stands and is news.
	entryID string
	entry   *Entry
}

func (s *Store) sightLocally() sighting { return sighting{since: s.clock.tick(), epoch: s.epoch()} }

// sight reads q's versions, and its entry unless that is the one already held.
func (s *Store) sight(ctx context.Context, q *Query, held *Entry) sighting {
	seen := s.sightLocally()
	if s.link == nil {
		return seen
	}
	heldID := ""
	if held != nil && held.Life.SlideUpTo == 0 { // others may have renewed one that slides
		heldID = held.id
	}
	current := versions{}
	replies, err := s.readVersions(ctx, current, q.tags, q.Patience, readEntry.Command([]string{s.redisKey("e", q.slot)}, heldID))
	id, e, ok := s.parseEntry(replies[0])
	if err != nil || !ok {
		return seen
	}
	seen.versions, seen.entryID = current, id
	if e != nil {
		e.place(q, seen)
		if s.vet(ctx, e, current) {
			seen.entry = e
		}
	}
	return seen
}

func (s *Store) parseEntry(reply *redis.Cmd) (id string, e *Entry, ok bool) {
	fields, err := reply.Slice()
	if err != nil || len(fields) == 0 {
		return "", nil, false
	}
	id, _ = fields[0].(string)
	if len(fields) < 3 {
		return id, nil, true
	}
	data, _ := fields[1].(string)
	pttl, _ := fields[2].(int64)
	e, filled := decode([]byte(data))
	if e == nil {
		return id, nil, true
	}
	// The key's expiry carries renewals, and needs no agreement between clocks.
	now, age := s.clock.now(), max(time.Since(filled), 0)
	left := min(time.Duration(pttl)*time.Millisecond, e.Life.longest()-age)
	e.filled = now.add(-age)
	e.freshUntil.Store(int64(now.add(left - e.Life.kept())))
	e.sharedUntil.Store(e.freshUntil.Load())
	return id, e, true
}

func (e *Entry) place(q *Query, seen sighting) {
	e.key, e.slot, e.since = q.Key, q.slot, seen.since
	e.admitted.Store(int64(seen.since))
	e.epoch.Store(seen.epoch)
}

// vet reports whether an entry from Redis stands.
func (s *Store) vet(ctx context.Context, e *Entry, current versions) bool {
	if unread := current.missing(e.tags); len(unread) > 0 {
		if _, err := s.readVersions(ctx, current, unread, e.Life.longest()); err != nil {
			return false
		}
	}
	// Debts come first: one that is settled meanwhile has left its mark by then.
	hard, soft := s.debts.against(e.tags)
	if hard || s.marks.predates(e) {
		return false
	}
	if soft {
		e.expireAt(s.clock.now())
	}
	stands, doubted := current.judge(e, s.clock.now())
	e.doubted.Store(doubted)
	return stands
}

// newEntry makes an entry of what was loaded after seen. If Redis is away,
// the entry has no versions and is good for memory alone.
func (s *Store) newEntry(ctx context.Context, q *Query, seen sighting, v *Value) *Entry {
	e := &Entry{Value: *v, id: newID(), filled: s.clock.now(), tags: slices.Concat(q.tags, v.Tags)}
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
		if stands, _ := seen.versions.judgeByAge(e, late, s.clock.now()); !stands {
			e.admitted.Store(condemned)
			return e
		}
	}
	e.asOf = seen.versions.stamps(e.tags)
	return e
}

// share writes e to Redis and releases owner's lease, if it is still owner's.
// Its tags' versions are made to outlive it.
func (s *Store) share(ctx context.Context, q *Query, e *Entry, owner string) error {
	now := s.clock.now()
	left := e.keptUntil().sub(now)
	if e.asOf == nil || left < time.Millisecond {
		return errNotShared
	}
	data := encode(e, time.Now().Add(-now.sub(e.filled)))
	write := writeEntry.Command(s.entryAndLease(q), owner, data, left.Milliseconds())
	replies, _ := s.readVersions(ctx, versions{}, q.tags, e.Life.longest(), write)
	return replies[0].Err()
}

func (s *Store) entryAndLease(q *Query) []string {
	return []string{s.redisKey("e", q.slot), s.redisKey("l", q.slot)}
}
