package store

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/snowshed/snowshed/redislink"
)

// A rebuild lock is short and its owner renews it, so a dead owner holds nobody up for long.
const minLockTerm, maxLockTerm = 300 * time.Millisecond, time.Second

var errNotShared = errors.New("the entry is for memory alone")

var (
	// A lock reads "generation:owner". One taken before the latest
	// invalidation can only yield a dead entry, so it is taken over.
	takeLock = redislink.NewScript(luaEntryID + `
local held = redis.pcall('GET', KEYS[2])
if ARGV[4] ~= 'force' then
  if entryID(KEYS[1]) ~= ARGV[2] then return 'filled' end
  local generation = type(held) == 'string' and tonumber(string.match(held, '^%d+') or '')
  if generation and generation >= tonumber(string.match(ARGV[1], '^%d+')) then return 'held ' .. held end
end
redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[3])
return held == 'failed' and 'taken failed' or 'taken'`)

	// It frees the lock, and tells whoever takes it next why.
	failLock = redislink.NewScript(`
if redis.pcall('GET', KEYS[1]) == ARGV[1] then redis.call('SET', KEYS[1], 'failed', 'PX', ARGV[2]) end
return 0`)

	// An expiry of 0 releases it.
	extendLock = redislink.NewScript(`
if redis.pcall('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])`)
)

type lockAnswer string

const (
	lockHeld   lockAnswer = "held"   // another instance is loading
	lockFilled lockAnswer = "filled" // another instance has loaded since the snapshot
	lockTaken  lockAnswer = "taken"
)

// failedHolder stands in a lock whose owner's load has just failed.
const failedHolder = "failed"

// rebuildLock is the right to rebuild one key for the fleet. A nil one does nothing.
type rebuildLock struct {
	store *Store
	query *Query
	owner string

	mu      sync.Mutex
	renewal *time.Timer // nil once it has ended
}

func newID() string { return rand.Text()[:idLen] }

// tryLock returns no lock and no answer if Redis is away. holder is whose
// lock it is, or failedHolder.
func (s *Store) tryLock(ctx context.Context, q *Query, seen snapshot) (l *rebuildLock, answer lockAnswer, holder string) {
	if seen.versions == nil {
		return nil, "", ""
	}
	var generation stamp
	for _, t := range q.tags {
		generation = max(generation, seen.versions[t].hard)
	}
	l = &rebuildLock{store: s, query: q, owner: strconv.FormatInt(int64(generation), 10) + ":" + newID()}
	term, force := min(max(q.Patience/2, minLockTerm), maxLockTerm), ""
	if q.Reload {
		force = "force"
	}
	text, _ := s.link.Do(ctx, takeLock.Command(s.entryAndLock(q), l.owner, seen.entryID, term.Milliseconds(), force)).Text()
	if text, holder, _ = strings.Cut(text, " "); lockAnswer(text) != lockTaken {
		return nil, lockAnswer(text), holder
	}
	l.renew(term, time.Now().Add(q.Patience))
	return l, lockTaken, holder
}

func (l *rebuildLock) renew(term time.Duration, until time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.renewal = time.AfterFunc(term/3, func() {
		l.extend(context.Background(), term)
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.renewal != nil && time.Now().Before(until) {
			l.renewal.Reset(term / 3)
		}
	})
}

func (l *rebuildLock) extend(ctx context.Context, term time.Duration) {
	command := extendLock.Command([]string{l.store.redisKey("l", l.query.slot)}, l.owner, term.Milliseconds())
	command.Exempt = term == 0 // others wait for it
	l.store.link.Do(ctx, command)
}

// end stops the renewals, and reports whether this call was the one that did.
func (l *rebuildLock) end() bool {
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.renewal == nil {
		return false
	}
	l.renewal.Stop()
	l.renewal = nil
	return true
}

// release leaves the key as it was.
func (l *rebuildLock) release(ctx context.Context) {
	if l.end() {
		l.extend(ctx, 0)
	}
}

// fail is release after a load that failed.
func (l *rebuildLock) fail(ctx context.Context) {
	if l.end() {
		command := failLock.Command([]string{l.store.redisKey("l", l.query.slot)}, l.owner, maxLockTerm.Milliseconds())
		command.Exempt = true // others wait for it
		l.store.link.Do(ctx, command)
	}
}

// fill stores e and releases the lock.
func (l *rebuildLock) fill(ctx context.Context, e *Entry) {
	if l.end() && l.store.share(ctx, l.query, e, l.owner) != nil {
		l.extend(ctx, 0)
	}
}

// clear removes the key's entry and releases the lock.
func (l *rebuildLock) clear(ctx context.Context) {
	if l.end() {
		l.store.link.Do(ctx, writeEntry.Command(l.store.entryAndLock(l.query), l.owner, "", 0))
	}
}
