package store

import (
	"context"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/redislink"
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
var bumpVersions = redislink.NewScript(luaVersion + `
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
		changes[i] = change{t, e}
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

func (s *Store) invalidate(ctx context.Context, changes []change) receipt {
	r := receipt{shared: true}
	if len(changes) == 0 {
		return r
	}
	defer signal(s.invalidated)
	if s.link == nil {
		r.at, r.previous = s.local.add(changes, 0)
		return r
	}
	// Log it as pending before applying it locally, or a reader between the
	// two could take the old entry from Redis and keep it.
	serial, overflowed := s.pending.add(changes, s.clock.now())
	if overflowed {
		s.log.Warn("too many invalidations are owed to Redis; the whole cache will be invalidated when it is back", "limit", maxPending)
	}
	r.at, r.previous = s.local.add(changes, 0)
	r.bumps = map[Tag]bump{}
	r.shared = s.send(ctx, changes, nil, serial, r.bumps)
	return r
}

// batch is the changes that one script can make.
type batch struct {
	tags   []Tag
	effect effect
}

func batches(changes []change) (all []batch) {
	type group struct {
		partition byte
		effect    effect
	}
	groups := map[group][]Tag{}
	for _, c := range changes {
		g := group{c.tag.Partition(), c.effect}
		groups[g] = append(groups[g], c.tag)
	}
	for g, tags := range groups {
		for part := range slices.Chunk(tags, tagsPerScript) {
			all = append(all, batch{tags: part, effect: g.effect})
		}
	}
	return all
}

// send gives changes to Redis, and reports whether it took them all. Those that
// it took stop being pending, up to serial; the others are sent again later.
// writtenAt has the times of hard ones that are being sent again.
func (s *Store) send(ctx context.Context, changes []change, writtenAt map[Tag]moment, serial uint64, bumps map[Tag]bump) bool {
	all := true
	for trip := range slices.Chunk(batches(changes), scriptsPerTrip) {
		commands := make([]redislink.Command, len(trip))
		for i, b := range trip {
			commands[i] = s.bumpCommand(b, writtenAt)
		}
		for i, reply := range s.link.DoAll(ctx, commands...) {
			b := trip[i]
			fields, _ := reply.StringSlice()
			stamps, err := parseStamps(fields, 1+len(b.tags))
			if err != nil {
				all = false
				s.pending.postpone(b)
				continue
			}
			// A reader may have seen Redis before this, and check the pending log after it.
			if b.effect == hard {
				s.local.confirm(b.tags, stamps[0])
			} else {
				s.local.add(changesOf(b.tags, b.effect), 0)
			}
			s.pending.confirm(b, serial)
			for j, t := range b.tags {
				bumps[t] = bump{from: stamps[1+j], to: stamps[0]}
			}
		}
	}
	return all
}

func (s *Store) bumpCommand(b batch, writtenAt map[Tag]moment) redislink.Command {
	kind, suffix := "soft", ""
	switch b.effect {
	case hard:
		kind = "hard"
		if writtenAt != nil {
			ages := make([]string, len(b.tags))
			for i, t := range b.tags {
				ages[i] = strconv.FormatInt(s.clock.now().sub(writtenAt[t]).Microseconds(), 10)
			}
			suffix = " ago=" + strings.Join(ages, ",")
		}
	case failed:
		suffix = " failed"
	default:
	}
	var ids []byte
	for _, t := range b.tags {
		ids = hex.AppendEncode(ids, t[:])
	}
	command := bumpVersions.Command(s.versionKeys(b.tags), kind, invalidationLife.Milliseconds(), s.link.Channel("tags"), s.link.ID(), ids, suffix)
	command.Exempt = true
	return command
}

// hear applies another instance's broadcast.
func (s *Store) hear(payload string) {
	fields := strings.Fields(payload)
	if len(fields) < 4 || fields[0] == s.link.ID() {
		return
	}
	stamps, err := parseStamps(fields[2:3], 1)
	ids, hexErr := hex.DecodeString(fields[3])
	if err != nil || hexErr != nil || len(ids)%len(Tag{}) != 0 {
		return
	}
	e := hard
	if fields[1] == "soft" {
		if e = soft; slices.Contains(fields[4:], "failed") {
			e = failed
		}
	}
	var changes []change
	for id := range slices.Chunk(ids, len(Tag{})) {
		changes = append(changes, change{Tag(id), e})
	}
	list, late := strings.CutPrefix(fields[len(fields)-1], "ago=")
	ages, err := parseStamps(strings.Split(list, ","), len(changes))
	if !late || err != nil {
		s.local.add(changes, stamps[0])
		return
	}
	for i, c := range changes {
		s.local.addLate(c.tag, stamps[0], time.Duration(ages[i])*time.Microsecond)
	}
}
