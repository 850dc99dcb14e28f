package store

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redislua"
)

// versionMargin is how long a version outlives what it was read for.
const versionMargin = time.Minute

// stamp is a time on Redis's clock, in microseconds. A tag's stamps only grow.
type stamp int64

// version is a tag's state in Redis, stored as "born:hard:soft": when the key
// was made, and when the tag was last invalidated and expired, or 0.
type version struct {
	born, hard, soft stamp
	// failed is when a write to the tag last failed, or 0, and late is how long
	// after its write the hard invalidation reached Redis, if it had to wait. They
	// have a second key, "failed:hard:late", since the first has exactly three fields in every format.
	failed, late stamp
	read         stamp // Redis's clock when it answered
}

func (v version) latest() stamp { return max(v.born, v.hard, v.soft) }

// ago places one of v's stamps in time without comparing two machines' clocks.
func (v version) ago(s stamp) time.Duration { return time.Duration(v.read-s) * time.Microsecond }

// luaVersion starts every script that touches versions. Stamps stay strings
// where they can, because Lua prints large numbers inexactly. Its keys are
// those of versionKeys.
const luaVersion = redislua.Clock + `
local tags = #KEYS / 2
local now = whole(micros())
local function version(key)
  local found = redis.pcall('GET', key)
  if type(found) == 'string' then return string.match(found, '^(%d+):(%d+):(%d+)$') end
end
local function notes(key, hard)
  local found, failed, of, late = redis.pcall('GET', key)
  if type(found) == 'string' then failed, of, late = string.match(found, '^(%d+):(%d+):(%d+)$') end
  return failed or '0', of == hard and late or '0'
end`

// readVersions returns the time, and six fields for each tag. The last says that it made the key, or gave it a later expiry.
var readVersions = redisio.NewScript(luaVersion + `
local reply = {now}
for i = 1, tags do
  local key, failed, late, extended = KEYS[i], '0', '0', '1'
  local born, hard, soft = version(key)
  if not born then
    born, hard, soft = now, '0', '0'
    redis.call('SET', key, now .. ':0:0', 'PX', ARGV[1])
  elseif redis.call('PTTL', key) < tonumber(ARGV[1]) then
    redis.call('PEXPIRE', key, ARGV[1])
  else
    extended = '0'
  end
  if hard ~= '0' or soft ~= '0' then failed, late = notes(KEYS[tags + i], hard) end
  if failed .. late ~= '00' and redis.call('PTTL', KEYS[tags + i]) < tonumber(ARGV[1]) then
    redis.call('PEXPIRE', KEYS[tags + i], ARGV[1])
  end
  for _, field in ipairs({born, hard, soft, failed, late, extended}) do reply[#reply + 1] = field end
end
return reply`)

var errBadReply = errors.New("unexpected reply from Redis")

type versions map[Tag]version

// readVersions adds the versions of tags to known, making those that are
// missing and keeping all of them for at least life. along travels in the same
// round trip, and its replies are returned whatever the error.
func (s *Store) readVersions(ctx context.Context, known versions, tags []Tag, life time.Duration, along ...redisio.Command) ([]*redis.Cmd, error) {
	groups, commands := map[byte][]Tag{}, along
	for _, t := range tags {
		groups[t.Partition()] = append(groups[t.Partition()], t)
	}
	ordered := slices.Collect(maps.Values(groups))
	for _, group := range ordered {
		commands = append(commands, readVersions.Command(s.versionKeys(group), (life+versionMargin).Milliseconds()))
	}
	replies := s.link.DoAll(ctx, commands...)
	for i, group := range ordered {
		n, err := replies[len(along)+i].Int64Slice()
		if len(n) != 1+6*len(group) {
			return replies, cmp.Or(err, errBadReply)
		}
		for j, t := range group {
			of := n[1+6*j:]
			known[t] = version{read: stamp(n[0]), born: stamp(of[0]), hard: stamp(of[1]), soft: stamp(of[2]), failed: stamp(of[3]), late: stamp(of[4])}
			if extended := of[5] == 1; extended {
				s.ledger.addVersion(t, life)
			}
		}
	}
	return replies, nil
}

// versionKeys lists each tag's version, and then each tag's second key.
func (s *Store) versionKeys(tags []Tag) []string {
	keys := make([]string, 2*len(tags))
	for i, t := range tags {
		keys[i], keys[len(tags)+i] = s.redisKey("v", t), s.redisKey("f", t)
	}
	return keys
}

func (vs versions) stamps(tags []Tag) []stamp {
	asOf := make([]stamp, len(tags))
	for i, t := range tags {
		asOf[i] = vs[t].latest()
	}
	return asOf
}

func (vs versions) missing(tags []Tag) (unread []Tag) {
	for _, t := range tags {
		if _, ok := vs[t]; !ok {
			unread = append(unread, t)
		}
	}
	return unread
}

// check compares the versions that e was filled under with the current ones.
// A version that Redis lost and made anew proves nothing either way.
func (vs versions) check(e *Entry, now moment) (valid, unverified bool) {
	if e.asOf == nil {
		return vs.checkByAge(e, e.tags, e.since, now)
	}
	for i, t := range e.tags {
		v, asOf := vs[t], e.asOf[i]
		wentBack := v.latest() < asOf // a failover to a replica that lags
		if v.hard > asOf || wentBack && v.hard != 0 {
			return false, false
		}
		e.weaken(t, now.add(-v.ago(v.failed)), now.add(-v.ago(v.soft)), v.failed > asOf, v.soft > asOf)
		unverified = unverified || wentBack || v.born > asOf
	}
	return true, unverified
}

// checkByAge is check for tags whose versions were not read before the fill:
// whatever happened to them after since counts against it.
func (vs versions) checkByAge(e *Entry, tags []Tag, since, now moment) (valid, unverified bool) {
	age := now.sub(since)
	for _, t := range tags {
		v := vs[t]
		if v.ago(v.hard-v.late) <= age {
			return false, false
		}
		e.weaken(t, now.add(-v.ago(v.failed)), now.add(-v.ago(v.soft)), v.ago(v.failed) <= age, v.ago(v.soft) <= age)
		unverified = unverified || v.ago(v.born) <= age
	}
	return true, unverified
}

// addTags gives e those of tags that it was stored without, under an older
// policy, and reports whether it is still valid.
func (vs versions) addTags(e *Entry, tags []Tag, now moment) bool {
	lacking := slices.DeleteFunc(slices.Clone(tags), func(t Tag) bool { return slices.Contains(e.tags, t) })
	if len(lacking) == 0 {
		return true
	}
	e.tags, e.asOf = slices.Concat(lacking, e.tags), slices.Concat(vs.stamps(lacking), e.asOf)
	valid, _ := vs.checkByAge(e, lacking, e.filled, now)
	return valid
}
