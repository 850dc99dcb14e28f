package store

import (
	"context"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/wait"
)

const (
	// These two keep one round trip well inside the link's timeout.
	scriptsPerTrip = 16
	tagsPerScript  = 32
	// An invalidation is remembered this long at least, for loads under way
	// and for instances that were cut off.
	invalidationLife = 10 * time.Minute
)

// bumpVersions gives its versions one new stamp, later than any they have, and
// broadcasts "sender kind stamp tags". It returns the stamp, then each version's
// latest one before. An ACL may forbid the broadcast; nobody relies on it then.
//
// A failed write is a soft invalidation with a fifth field, "failed", and its
// stamp goes into a second key too. A reader that knows no fifth field sees the soft part.
// For a hard one that had to wait, the fifth field says how many microseconds
// ago each tag's write was, as "ago=1,2".
var bumpVersions = redisio.NewScript(luaVersion + `
local found, reply, latest = {}, {}, 0
for i = 1, tags do
  local born, hard, soft = version(KEYS[i])
  found[i] = {born, hard or '0', soft or '0'}
  local before = born and math.max(tonumber(born), tonumber(hard), tonumber(soft)) or 0
  reply[i + 1] = string.format('%.0f', before)
  latest = math.max(latest, before)
end
local ago = {}
for age in string.gmatch(ARGV[6], '%d+') do ago[#ago + 1] = tonumber(age) end
local stamp = string.format('%.0f', math.max(tonumber(now), latest + 1))
for i = 1, tags do
  local v = found[i]
  local failed, late = '0', '0'
  if ARGV[6] ~= '' then failed, late = notes(KEYS[tags + i], v[2]) end
  if ago[i] then
    late = string.format('%.0f', tonumber(stamp) - math.max(tonumber(v[2]) - tonumber(late), tonumber(now) - ago[i]))
  else
    failed = stamp
  end
  v[ARGV[1] == 'soft' and 3 or 2] = stamp
  local life = string.format('%.0f', math.max(redis.call('PTTL', KEYS[i]), tonumber(ARGV[2])))
  redis.call('SET', KEYS[i], (v[1] or stamp) .. ':' .. v[2] .. ':' .. v[3], 'PX', life)
  if ARGV[6] ~= '' then redis.call('SET', KEYS[tags + i], failed .. ':' .. v[2] .. ':' .. late, 'PX', life) end
end
redis.pcall('PUBLISH', ARGV[3], ARGV[4] .. ' ' .. ARGV[1] .. ' ' .. stamp .. ' ' .. ARGV[5] .. ARGV[6])
reply[1] = stamp
return reply`)

// Invalidation is what one write changed.
type Invalidation struct {
	// Hard tags' copies are never served again; Soft tags' copies become stale.
	Hard, Soft []Tag
	// Failed tags' copies become stale, and only stand in for a load that fails.
	Failed []Tag
	// Again repeats it after each of these delays that is positive.
	Again []time.Duration
}

// Invalidate takes effect in this process at once. It reports whether the
// fleet has been told as well; if not, it is told when Redis is back.
func (s *Store) Invalidate(ctx context.Context, inv Invalidation) (shared bool) {
	return s.invalidate(ctx, s.schedule(inv)).shared
}

func (s *Store) schedule(inv Invalidation) []change {
	changes := slices.Concat(changesOf(inv.Hard, hard), changesOf(inv.Soft, soft), changesOf(inv.Failed, failed))
	for _, delay := range inv.Again {
		if delay > 0 {
			s.repeats.add(changes, s.clock.now().add(delay))
		}
	}
	return changes
}

func changesOf(tags []Tag, e effect) []change {
	changes := make([]change, len(tags))
	for i, t := range tags {
		changes[i] = change{tag: t, effect: e}
	}
	return changes
}

// receipt tells a writer whether others wrote at the same time.
type receipt struct {
	at, previous moment
	shared       bool
	bumps        map[Tag]bump
}

type bump struct{ from, to stamp }

func (s *Store) invalidate(ctx context.Context, changes []change) (r receipt) {
	if len(changes) == 0 {
		return receipt{shared: true}
	}
	defer wait.Wake(s.invalidated)
	if s.link == nil {
		r.at, r.previous = s.local.add(changes, 0)
		r.shared = true
		return r
	}
	// Log it as pending before applying it locally, or a reader between the
	// two could take the old entry from Redis and keep it.
	logged, overflowed := s.pending.add(changes)
	if overflowed {
		s.log.Warn("too many invalidations are owed to Redis; the whole cache will be invalidated when it is back", "limit", maxPending)
	}
	r.at, r.previous = s.local.add(changes, 0)
	r.bumps, r.shared = s.send(ctx, changes, logged)
	return r
}

// batches groups changes for scripts, each of which takes one partition and one effect.
func batches(changes []change) (all [][]change) {
	groups := map[[2]byte][]change{}
	for _, c := range changes {
		g := [2]byte{c.tag.Partition(), byte(c.effect)}
		groups[g] = append(groups[g], c)
	}
	for _, group := range groups {
		all = slices.AppendSeq(all, slices.Chunk(group, tagsPerScript))
	}
	return all
}

// send gives changes to Redis, and reports whether it took them all. Those that it
// took stop being pending, unless they were logged again later. The others are overdue.
func (s *Store) send(ctx context.Context, changes []change, logged moment) (bumps map[Tag]bump, all bool) {
	bumps, all = map[Tag]bump{}, true
	for trip := range slices.Chunk(batches(changes), scriptsPerTrip) {
		commands := make([]redisio.Command, len(trip))
		for i, batch := range trip {
			commands[i] = s.bumpCommand(batch)
		}
		for i, reply := range s.link.DoAll(ctx, commands...) {
			batch := trip[i]
			stamps, _ := reply.Int64Slice()
			if len(stamps) != 1+len(batch) {
				all = false
				s.pending.postpone(batch)
				continue
			}
			// A reader may have seen Redis before this, and check the pending log after it.
			if batch[0].effect == hard {
				s.local.confirm(batch, stamp(stamps[0]))
			} else {
				s.local.add(batch, 0)
			}
			s.pending.confirm(batch, logged)
			for j, c := range batch {
				bumps[c.tag] = bump{from: stamp(stamps[1+j]), to: stamp(stamps[0])}
			}
		}
	}
	return bumps, all
}

func (s *Store) bumpCommand(batch []change) redisio.Command {
	var tags []Tag
	var ids []byte
	var ages []string
	for _, c := range batch {
		tags, ids = append(tags, c.tag), hex.AppendEncode(ids, c.tag[:])
		ages = append(ages, strconv.FormatInt(c.ago.Microseconds(), 10))
	}
	kind, suffix := "soft", ""
	switch c := batch[0]; {
	case c.effect == failed:
		suffix = " failed"
	case c.effect == hard && c.ago > 0:
		kind, suffix = "hard", " ago="+strings.Join(ages, ",")
	case c.effect == hard:
		kind = "hard"
	}
	command := bumpVersions.Command(s.versionKeys(tags), kind, invalidationLife.Milliseconds(), s.link.Channel("tags"), s.link.ID(), ids, suffix)
	command.Exempt = true
	return command
}

// hear applies another instance's broadcast.
func (s *Store) hear(payload string) {
	fields := strings.Fields(payload)
	if len(fields) < 4 || fields[0] == s.link.ID() {
		return
	}
	version, err := strconv.ParseInt(fields[2], 10, 64)
	ids, hexErr := hex.DecodeString(fields[3])
	if err != nil || hexErr != nil || len(ids)%len(Tag{}) != 0 {
		return
	}
	c, last := change{effect: hard}, fields[len(fields)-1]
	if fields[1] == "soft" && last == "failed" {
		c.effect = failed
	} else if fields[1] == "soft" {
		c.effect = soft
	}
	_, ages, _ := strings.Cut(last, "ago=")
	var changes []change
	for id := range slices.Chunk(ids, len(Tag{})) {
		var age string
		age, ages, _ = strings.Cut(ages, ",")
		micros, _ := strconv.ParseUint(age, 10, 50) // 0 if there is none
		c.tag, c.ago = Tag(id), time.Duration(micros)*time.Microsecond
		changes = append(changes, c)
	}
	s.local.add(changes, stamp(version))
}
