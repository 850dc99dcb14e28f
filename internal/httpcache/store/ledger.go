package store

import (
	"context"
	_ "embed"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redislua"
)

// The cache must never be what fills Redis. A full Redis evicts the coldest keys,
// which are quotas and idempotency answers, or else refuses every write.
//
// So the fleet keeps a ledger in Redis of the entries and versions that it has
// stored, and deletes the oldest itself when they are over a budget. The budget is
// half of what everything else leaves free: if a Redis of 100 MB holds 20 MB of other
// keys, the cache has 40 MB, and if a backlog of writes then takes 40 MB, it has 20 MB.
//
// In a Cluster one script cannot write both an entry and the ledger. Each instance
// reports its keys ten times a second, and stores only so much between two reports.
const (
	// unboundedBudget is the budget in a Redis that has no maxmemory, or does not tell it.
	unboundedBudget = 128 << 20
	// In a Redis that others keep full, the cache may have one part in this many all the same.
	evictingPart = 16
	// keyOverhead is about what a key costs besides its value, with its place in the ledger.
	keyOverhead = 400

	reportEvery = 100 * time.Millisecond
	// ledgerPage bounds the keys that one call adds, and those that it removes.
	ledgerPage    = 128
	maxUnreported = 100_000
	longestLife   = 10 * 365 * 24 * time.Hour
)

var (
	//go:embed ledger.lua
	ledgerSource string
	ledgerScript = redisio.NewScript(redislua.Clock + ledgerSource)

	// A version that records an invalidation stays, or a copy from before it could be served.
	evictKeys = redisio.NewScript(`
for i, key in ipairs(KEYS) do
  if ARGV[i] == 'e' or string.find(tostring(redis.pcall('GET', key)), '^%d+:0:0$') then redis.call('UNLINK', key) end
end
return 0`)
)

// ledgerKey names an entry ("e") or a version ("v"), as Store.redisKey does.
type ledgerKey struct {
	what string
	id   Tag
}

type ledgerLine struct {
	key  ledgerKey
	size int64 // 0 says that the key has been deleted
	life time.Duration
}

// ledger is this instance's part of the fleet's.
type ledger struct {
	mu         sync.Mutex
	unreported map[ledgerKey]ledgerLine
	// writing and written are the bytes of the entries that no room has been made for yet.
	writing, written int64

	total int64 // the fleet's bytes at the last report; only report uses it
}

func (l *ledger) add(line ledgerLine) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unreported == nil {
		l.unreported = map[ledgerKey]ledgerLine{}
	}
	if before, known := l.unreported[line.key]; known || len(l.unreported) < maxUnreported {
		line.life = max(line.life, before.life)
		l.unreported[line.key] = line
	}
}

func (l *ledger) addVersion(t Tag, life time.Duration) {
	l.add(ledgerLine{ledgerKey{"v", t}, keyOverhead, life + versionMargin})
}

// budgetOf returns the bounds of the cache's budget in a server.
func budgetOf(server redisio.ServerInfo) (least, most int64) {
	switch {
	case server.MaxMemory == 0:
		return 0, unboundedBudget
	case server.EvictsAnyKey():
		return server.MaxMemory / 2, server.MaxMemory / 2
	case server.Evicting():
		return server.MaxMemory / evictingPart, server.MaxMemory / 2
	}
	return 0, server.MaxMemory / 2
}

// admit reports whether Redis has room for e, which is bytes long. If so, done must be called after the write.
func (s *Store) admit(e *Entry, bytes int) (done func(), ok bool) {
	server := s.link.ServerInfo(s.redisKey("e", e.slot))
	least, room := budgetOf(server)
	largest := room / 4
	if server.MaxMemory > 0 {
		// On its way in, an entry takes several times its size in Redis's buffers.
		room = max(least, min(room, server.Free()))
		largest = room / 16
	}
	size := int64(bytes+bytes/4) + keyOverhead // Redis's allocator rounds up

	l := &s.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if ahead := l.writing + l.written; ahead+size > room/int64(4*s.link.FleetSize()) && (ahead > 0 || size > largest) {
		return nil, false
	}
	l.writing += size
	// A key that got into the ledger before it got into Redis could be deleted too early, and then stay.
	return func() {
		l.add(ledgerLine{ledgerKey{"e", e.slot}, size, e.Life.longest()})
		for _, t := range e.tags {
			l.addVersion(t, e.Life.longest())
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.writing, l.written = l.writing-size, l.written+size
	}, true
}

func (s *Store) ledgerKeys() []string {
	return []string{s.link.Key("c1:{ledger}:ends"), s.link.Key("c1:{ledger}:order")}
}

// report tells the ledger what this instance has stored, and makes room for it.
func (s *Store) report(ctx context.Context) {
	l, keys := &s.ledger, s.ledgerKeys()
	l.mu.Lock()
	if !s.link.Healthy(keys[0]) {
		l.written = 0 // in a Cluster, the other shards go on storing
		l.mu.Unlock()
		return
	}
	lines, covered := slices.Collect(maps.Values(l.unreported)), l.written
	l.unreported = nil
	l.mu.Unlock()

	// Entries come first, so that no version is older in the ledger than its entries.
	slices.SortFunc(lines, func(a, b ledgerLine) int { return strings.Compare(a.key.what, b.key.what) })
	var deleted []ledgerLine
	for more := covered > 0 || s.isCrowdedOut(keys[0]); more || len(lines)+len(deleted) > 0; {
		n := min(len(lines), ledgerPage)
		victims, expiredLeft, ok := s.updateLedger(ctx, keys, append(deleted, lines[:n]...))
		if ok {
			deleted, ok = s.evict(ctx, victims)
		}
		if !ok {
			for _, line := range lines {
				l.add(line)
			}
			return
		}
		lines, more = lines[n:], expiredLeft
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.written -= covered
}

// isCrowdedOut reports whether other keys have grown so that the cache must shrink, though it stores nothing new.
func (s *Store) isCrowdedOut(key string) bool {
	if s.ledger.total == 0 || s.link.LastServerInfo(key).MaxMemory == 0 {
		return false
	}
	server := s.link.ServerInfo(key)
	least, _ := budgetOf(server)
	return s.ledger.total > max(least, server.Free())
}

// updateLedger returns the keys to delete, and whether the ledger has more expired lines to clear first.
func (s *Store) updateLedger(ctx context.Context, keys []string, lines []ledgerLine) (victims []ledgerKey, expiredLeft, ok bool) {
	server := s.link.ServerInfo(keys[0])
	least, most := budgetOf(server)
	args := []any{least, most, server.MaxMemory, ledgerPage}
	for _, line := range lines {
		args = append(args, line.key.what+string(line.key.id[:]), line.size, int64(min(line.life, longestLife)/time.Second)+1)
	}
	command := ledgerScript.Command(keys, args...)
	command.Exempt = true
	reply, err := s.link.Do(ctx, command).Slice()
	if err != nil || len(reply) != 3 {
		return nil, false, false
	}
	s.ledger.total, _ = reply[0].(int64)
	members, _ := reply[2].([]any)
	for _, member := range members {
		if text, _ := member.(string); len(text) == 1+len(Tag{}) {
			victims = append(victims, ledgerKey{text[:1], Tag([]byte(text[1:]))})
		}
	}
	return victims, reply[1] == int64(1), true
}

// evict deletes keys, and returns the lines that say so. Those on a shard that is
// down are left to expire, or they would stand first in the ledger for as long as it is.
func (s *Store) evict(ctx context.Context, victims []ledgerKey) (deleted []ledgerLine, ok bool) {
	if len(victims) == 0 {
		return nil, true
	}
	keys, kinds := map[byte][]string{}, map[byte][]any{}
	for _, v := range victims {
		p := v.id.Partition()
		keys[p], kinds[p] = append(keys[p], s.redisKey(v.what, v.id)), append(kinds[p], v.what)
		deleted = append(deleted, ledgerLine{key: v})
	}
	var commands []redisio.Command
	for p := range keys {
		command := evictKeys.Command(keys[p], kinds[p]...)
		command.Exempt = true
		if s.link.Healthy(command.Key) {
			commands = append(commands, command)
		}
	}
	failed := slices.ContainsFunc(s.link.DoAll(ctx, commands...), func(reply *redis.Cmd) bool { return reply.Err() != nil })
	return deleted, !failed && s.link.Healthy(s.ledgerKeys()[0])
}
