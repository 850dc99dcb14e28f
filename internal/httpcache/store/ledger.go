package store

import (
	"context"
	_ "embed"
	"slices"
	"sync"
	"time"

	"github.com/snowshed/snowshed/internal/redislua"
	"github.com/snowshed/snowshed/redislink"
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
	updateLedger = redislink.NewScript(redislua.Clock + ledgerSource)

	// A version that records an invalidation stays, or a copy from before it could be served.
	evictKeys = redislink.NewScript(`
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
	size int64
	life time.Duration
}

// ledger is this instance's part of the fleet's.
type ledger struct {
	mu         sync.Mutex
	unreported map[ledgerKey]ledgerLine
	// inFlight is the bytes of the entries that no room has been made for yet.
	inFlight int64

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
func budgetOf(server redislink.ServerInfo) (least, most int64) {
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

// admit reports whether Redis has room for e, which takes bytes there, and if so puts it in the ledger.
func (s *Store) admit(e *Entry, bytes int) bool {
	server := s.link.ServerInfo(s.redisKey("e", e.slot))
	least, room := budgetOf(server)
	if server.MaxMemory > 0 {
		room = max(least, min(room, server.Free()))
	}
	size := int64(bytes+bytes/8) + keyOverhead // Redis's allocator rounds up

	l := &s.ledger
	l.mu.Lock()
	fits := l.inFlight+size <= room/int64(2*s.link.FleetSize()) || l.inFlight == 0 && size <= room/4
	if fits {
		l.inFlight += size
	}
	l.mu.Unlock()
	if !fits {
		return false
	}
	l.add(ledgerLine{ledgerKey{"e", e.slot}, size, e.Life.longest()})
	for _, t := range e.tags {
		l.addVersion(t, e.Life.longest())
	}
	return true
}

// report tells the ledger what this instance has stored, and makes room for it.
func (s *Store) report(ctx context.Context) {
	l, keys := &s.ledger, []string{s.link.Key("c1:{ledger}:ends"), s.link.Key("c1:{ledger}:order")}
	// In a Cluster, the other shards go on storing while the ledger's is down.
	reachable := s.link.Healthy(keys[0])
	var lines []ledgerLine
	l.mu.Lock()
	covered := l.inFlight
	if reachable {
		for _, line := range l.unreported {
			lines = append(lines, line)
		}
		l.unreported = nil
	}
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.inFlight -= covered
	}()
	if !reachable || len(lines) == 0 && !s.isCrowdedOut(keys[0]) {
		return
	}

	// Entries come first, so that no version is older in the ledger than its entries.
	slices.SortFunc(lines, func(a, b ledgerLine) int { return int(a.key.what[0]) - int(b.key.what[0]) })
	for more := true; more || len(lines) > 0; {
		n, ok := min(len(lines), ledgerPage), false
		if more, ok = s.reportPage(ctx, keys, lines[:n]); !ok {
			for _, line := range lines {
				l.add(line)
			}
			return
		}
		lines = lines[n:]
	}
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

// reportPage reports whether the ledger is still over its budget, and whether Redis answered.
func (s *Store) reportPage(ctx context.Context, keys []string, lines []ledgerLine) (more, ok bool) {
	server := s.link.ServerInfo(keys[0])
	least, most := budgetOf(server)
	args := []any{least, most, server.MaxMemory, ledgerPage}
	for _, line := range lines {
		args = append(args, line.key.what+string(line.key.id[:]), line.size, int64(min(line.life, longestLife)/time.Second)+1)
	}
	command := updateLedger.Command(keys, args...)
	command.Exempt = true
	reply, err := s.link.Do(ctx, command).Slice()
	if err != nil || len(reply) != 3 {
		return false, false
	}
	s.ledger.total, _ = reply[0].(int64)
	victims, _ := reply[2].([]any)
	s.evict(ctx, victims)
	return reply[1] == int64(1), true
}

// evict deletes the keys that the ledger has named. One that it fails to delete is left to expire.
func (s *Store) evict(ctx context.Context, victims []any) {
	keys, kinds := map[byte][]string{}, map[byte][]any{}
	for _, victim := range victims {
		if member, _ := victim.(string); len(member) == 1+len(Tag{}) {
			what, id := member[:1], Tag([]byte(member[1:]))
			p := id.Partition()
			keys[p], kinds[p] = append(keys[p], s.redisKey(what, id)), append(kinds[p], what)
		}
	}
	var commands []redislink.Command
	for p := range keys {
		command := evictKeys.Command(keys[p], kinds[p]...)
		command.Exempt = true
		commands = append(commands, command)
	}
	if len(commands) > 0 {
		s.link.DoAll(ctx, commands...)
	}
}
