package store

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
)

// A rebuild lock is short and its owner renews it, so a dead owner holds nobody up for long.
const minLockTerm, maxLockTerm = 300 * time.Millisecond, time.Second

var (
	// A lock reads "generation:owner". One taken before the latest
	// invalidation can only yield a dead entry, so it is taken over.
	takeLock = redisio.NewScript(luaEntryID + `
local held = redis.pcall('GET', KEYS[2])
if ARGV[4] ~= '1' then
  if entryID(KEYS[1]) ~= ARGV[2] then return 'filled' end
  local generation = type(held) == 'string' and tonumber(string.match(held, '^%d+') or '')
  if generation and generation >= tonumber(string.match(ARGV[1], '^%d+')) then return 'held ' .. held end
end
redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[3])
return held == 'failed' and 'taken failed' or 'taken'`)

	replaceLock = redisio.NewScript(`
if redis.pcall('GET', KEYS[1]) ~= ARGV[1] then return 0 end
if ARGV[2] == '' then return redis.call('DEL', KEYS[1]) end
return redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])`)
)

// The answers of takeLock.
const (
	lockHeld   = "held"   // another instance is loading
	lockFilled = "filled" // another instance has loaded since the snapshot
	lockTaken  = "taken"
)

// failedHolder stands in a lock whose owner's load has just failed. It holds nobody back.
const failedHolder = "failed"

// rebuildLock is the right to store one key for the fleet. A writer's has no owner, and overrides any other.
type rebuildLock struct {
	store *Store
	slot  Tag
	owner string
	ended atomic.Bool
}

func newID() string { return rand.Text()[:idLen] }

// tryLock returns no lock and no answer if Redis is away. holder is whose lock it is, or failedHolder.
func (s *Store) tryLock(ctx context.Context, q *Query, seen snapshot) (l *rebuildLock, answer, holder string) {
	if seen.versions == nil {
		return nil, "", ""
	}
	var generation stamp
	for _, t := range q.tags {
		generation = max(generation, seen.versions[t].hard)
	}
	l = &rebuildLock{store: s, slot: q.slots[0], owner: strconv.FormatInt(int64(generation), 10) + ":" + newID()}
	term := min(max(q.Patience/2, minLockTerm), maxLockTerm)
	text, _ := s.link.Do(ctx, takeLock.Command(s.entryAndLock(q), l.owner, seen.entryID, term.Milliseconds(), q.Reload)).Text()
	if answer, holder, _ = strings.Cut(text, " "); answer != lockTaken {
		return nil, answer, holder
	}
	l.renewUntil(time.Now().Add(q.Patience), term)
	return l, answer, holder
}

func (l *rebuildLock) renewUntil(until time.Time, term time.Duration) {
	time.AfterFunc(term/3, func() {
		if !l.ended.Load() && time.Now().Before(until) {
			l.replace(context.Background(), l.owner, term)
			l.renewUntil(until, term)
		}
	})
}

// replace puts holder into the lock for a term, or frees it if holder is empty. It leaves another owner's lock alone.
func (l *rebuildLock) replace(ctx context.Context, holder string, term time.Duration) {
	command := replaceLock.Command([]string{l.store.redisKey("l", l.slot)}, l.owner, holder, term.Milliseconds())
	command.Exempt = holder != l.owner // others wait for it
	l.store.link.Do(ctx, command)
}

// end stops the renewals, and reports whether this call was the one that did. l may be nil.
func (l *rebuildLock) end() bool { return l != nil && !l.ended.Swap(true) }
