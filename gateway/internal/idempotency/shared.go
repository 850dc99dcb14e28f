package idempotency

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/snowshed/snowshed/redislink"
)

const (
	// claimLasts is how long a key stays taken after its instance has died.
	claimLasts = 5 * time.Second
	renewAfter = time.Second
	syncEvery  = 100 * time.Millisecond
	syncBatch  = 64
	maxUnsent  = 100_000
	// recordOverhead is about what a record costs besides its text.
	recordOverhead = 200
)

var (
	// ARGV[3] is an earlier claim of this instance, whose end Redis has missed.
	// Of a large record it returns the head, so that the reply comes in time.
	claimScript = redislink.NewScript(`
local found = redis.call('GET', KEYS[1])
if found and found ~= ARGV[1] and found ~= ARGV[3] then
  return #found > 32768 and 'l' .. string.sub(found, 2, 17) or found
end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return ''`)

	// The first answer stands, even against a claim that was made after this one had lapsed.
	endScript = redislink.NewScript(`
local found = redis.call('GET', KEYS[1])
if ARGV[2] == '' then
  if found == ARGV[1] then redis.call('DEL', KEYS[1]) end
elseif not found or string.sub(found, 1, 1) == 'r' then
  redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
end
return 1`)

	renewScript = redislink.NewScript(`
local found = redis.call('GET', KEYS[1])
if not found or found == ARGV[1] then redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) end
return 1`)

	// Only for a caller that has stored over 1 MiB is it worth asking how large Redis is.
	usageScript = redislink.NewScript(`
local used, size = tonumber(redis.call('GET', KEYS[1]) or 0), 0
if used > 1048576 then
  local ok, info = pcall(redis.call, 'INFO', 'memory')
  if ok then size = tonumber(string.match(info, '\nmaxmemory:(%d+)') or 0) end
end
return {used, redis.call('PTTL', KEYS[1]), size}`)

	chargeScript = redislink.NewScript(`
redis.call('INCRBY', KEYS[1], ARGV[1])
if redis.call('PTTL', KEYS[1]) < 0 then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
return 1`)
)

// command is exempt from the link's budget, or a flood would make writes run twice.
func (s *Store) command(script *redislink.Script, key string, args ...any) redislink.Command {
	c := script.Command([]string{s.link.Key("idempotency:v1:" + key)}, args...)
	c.Exempt = true
	return c
}

// A caller has an account for each TTL, since that is when its answers expire.
func (c *Claim) account() string { return "by:" + c.caller + ":" + c.ttl.String() }

type usage struct {
	bytes int64
	left  time.Duration
	// maxMemory is Redis's, or 0 if it has none or did not say.
	maxMemory int64
}

// exceeds keeps one caller from evicting everybody's answers from a small Redis, or filling it.
func (u usage) exceeds(maxBytes int64) bool {
	return u.bytes >= maxBytes || u.maxMemory > 0 && u.bytes >= u.maxMemory/4
}

// claimShared returns the record that Redis has, or "" if it has none or is away.
func (s *Store) claimShared(ctx context.Context, c, ended *Claim) (found string, used usage) {
	if s.link == nil {
		return "", used
	}
	stale := ""
	if ended != nil {
		stale = ended.marker
	}
	claim, account := s.command(claimScript, c.id, c.marker, claimLasts.Milliseconds(), stale), s.command(usageScript, c.account())
	replies := s.link.DoAll(ctx, claim, account)
	if replies[0].Err() != nil && s.link.Healthy(claim.Key) { // one late reply is no reason to run a write twice
		replies = s.link.DoAll(context.Background(), claim, account)
	}
	if found, _ = replies[0].Text(); strings.HasPrefix(found, kindLarge) {
		whole := s.link.Do(context.Background(), redislink.Command{Key: claim.Key, Args: []any{"get", claim.Key}, Exempt: true, Bulk: true})
		text, _ := whole.Text()
		found = cmp.Or(text, kindRunning+found[1:]) // the client is told to ask again
	}
	if n, _ := replies[1].Int64Slice(); len(n) == 3 {
		used = usage{n[0], time.Duration(n[1]) * time.Millisecond, n[2]}
	}
	return found, used
}

func (s *Store) ending(c *Claim, record string, left time.Duration) []redislink.Command {
	commands := []redislink.Command{s.command(endScript, c.id, c.marker, record, max(left.Milliseconds(), 1))}
	if record != "" {
		commands = append(commands, s.command(chargeScript, c.account(), len(record)+recordOverhead, max(c.ttl.Milliseconds(), 1)))
	}
	return commands
}

func (s *Store) endShared(ctx context.Context, c *Claim, record string) {
	if s.link == nil || s.link.DoAll(ctx, s.ending(c, record, c.ttl)...)[0].Err() == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.unsent) < maxUnsent {
		s.unsent[c.id] = c
		s.startSync()
	}
}

// startSync runs sync for as long as there is work for it. It needs s.mu.
func (s *Store) startSync() {
	if s.syncing || s.link == nil || s.life.Err() != nil {
		return
	}
	s.syncing = true
	s.finished.Go(func() {
		for more := true; more; {
			select {
			case <-time.After(syncEvery):
			case <-s.life.Done():
			}
			s.renew()
			s.resend()
			s.mu.Lock()
			s.syncing = len(s.running)+len(s.unsent) > 0 && s.life.Err() == nil
			more = s.syncing
			s.mu.Unlock()
		}
	})
}

// renew keeps the keys of long writes taken, also in a Redis that has come back empty.
func (s *Store) renew() {
	var old []*Claim
	var commands []redislink.Command
	s.mu.Lock()
	for _, c := range s.running {
		if time.Since(c.renewedAt) >= renewAfter {
			c.renewedAt = time.Now()
			old, commands = append(old, c), append(commands, s.command(renewScript, c.id, c.marker, claimLasts.Milliseconds()))
		}
	}
	s.mu.Unlock()
	for batch := range slices.Chunk(commands, syncBatch) {
		s.link.DoAll(s.life, batch...)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range old {
		if s.running[c.id] != c && s.unsent[c.id] == nil { // it ended meanwhile, and the renewal may have brought it back
			s.unsent[c.id] = c
		}
	}
}

// resend tells Redis of the writes that ended while it was away.
func (s *Store) resend() {
	for {
		var claims []*Claim
		var commands []redislink.Command
		var firsts []int
		bytes := 0
		s.mu.Lock()
		for _, c := range s.unsent {
			record, left := s.memory.get(c.id)
			claims, firsts, commands = append(claims, c), append(firsts, len(commands)), append(commands, s.ending(c, record, left)...)
			if bytes += len(record); len(claims) == syncBatch || bytes > 1<<20 {
				break
			}
		}
		s.mu.Unlock()

		replies, failed := s.link.DoAll(s.life, commands...), false
		s.mu.Lock()
		for i, c := range claims {
			if replies[firsts[i]].Err() != nil {
				failed = true
			} else if s.unsent[c.id] == c {
				delete(s.unsent, c.id)
			}
		}
		s.mu.Unlock()
		if failed || len(claims) == 0 {
			return
		}
	}
}
