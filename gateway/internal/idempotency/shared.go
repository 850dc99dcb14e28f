package idempotency

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/redisio"
)

const (
	// claimLasts is how long a key stays taken after its instance has died.
	claimLasts = 5 * time.Second
	// recordsOverhead is about what a write's records cost in Redis besides its answer.
	recordsOverhead = 500
)

// A Redis that runs short of memory first loses the bodies of new answers, which
// keeps each write from running twice for a few hundred bytes. If even those are
// about to fill it, the sources that store the most are refused.
const (
	// Bodies are left out while less than 1/8 of it is free, and for a caller that has 1/2 of it.
	bodiesBelow, callerPart = 8, 2
	// smallBody is not worth leaving out.
	smallBody = 256
	// While less than 1/16 is free, a source is refused if it has stored 1/64 since bodies were left out.
	refuseBelow, sourcePart = 16, 64
)

var (
	// It returns the first record among the keys, or else takes them all. ARGV[3] is
	// an earlier claim of this instance, whose end Redis has missed. Of a large
	// record it returns the head, so that the reply comes in time.
	claimScript = redisio.NewScript(`
for _, key in ipairs(KEYS) do
  local found = redis.call('GET', key)
  if found and found ~= ARGV[1] and found ~= ARGV[3] then
    return #found > 32768 and 'l' .. string.sub(found, 2, 17) or found
  end
end
for _, key in ipairs(KEYS) do redis.call('SET', key, ARGV[1], 'PX', ARGV[2]) end
return ''`)

	// Each key gets its record, from ARGV[5] on, or with none is freed. The first
	// answer stands, even against a claim that was made after this one had lapsed.
	// An ACL may forbid the broadcast.
	endScript = redisio.NewScript(`
for i, key in ipairs(KEYS) do
  local found, record = redis.call('GET', key), ARGV[4 + i]
  if record == '' then
    if found == ARGV[1] then redis.call('DEL', key) end
  elseif not found or string.sub(found, 1, 1) == 'r' then
    redis.call('SET', key, record, 'PX', ARGV[2])
  end
end
if ARGV[4] ~= '' then redis.pcall('PUBLISH', ARGV[3], ARGV[4]) end
return 1`)

	usageScript = redisio.NewScript(`return {tonumber(redis.call('GET', KEYS[1]) or 0), redis.call('PTTL', KEYS[1])}`)

	chargeScript = redisio.NewScript(`
redis.call('INCRBY', KEYS[1], ARGV[1])
if redis.call('PTTL', KEYS[1]) < 0 then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
return 1`)
)

func (s *Store) key(name string) string { return s.link.Key("idempotency:" + name) }

// command is exempt from the link's budget, or a flood would make writes run twice.
func (s *Store) command(script *redisio.Script, names []string, args ...any) redisio.Command {
	keys := make([]string, len(names))
	for i, name := range names {
		keys[i] = s.key(name)
	}
	c := script.Command(keys, args...)
	c.Exempt = true
	return c
}

// A caller has an account for each TTL, since that is when its answers expire.
func (c *Claim) callerAccount() []string {
	return []string{"v2:by:" + c.write.caller + ":" + c.ttl.String()}
}

func (c *Claim) sourceAccount() []string {
	return []string{"v2:from:" + c.write.source + ":" + c.ttl.String()}
}

func (c *Claim) server() redisio.ServerInfo {
	return c.store.link.LastServerInfo(c.store.key(c.write.answer.name))
}

func (c *Claim) hasRoomFor(answer message.Answer) bool {
	server := c.server()
	return len(answer.Body) <= smallBody || server.MaxMemory == 0 || !server.Short(bodiesBelow) && c.stored < server.MaxMemory/callerPart
}

// claims returns the commands that take or renew c's records, and its place in the first format.
func (c *Claim) claims(ended *Claim) []redisio.Command {
	w, stale := &c.write, cmp.Or(ended, c)
	return []redisio.Command{
		c.store.command(claimScript, []string{w.answer.name, w.ran}, c.marker(), claimLasts.Milliseconds(), stale.marker()),
		c.store.command(claimScript, []string{w.v1.name}, w.v1.marker(c.token), claimLasts.Milliseconds(), w.v1.marker(stale.token)),
	}
}

// shared is what Redis knows of a write. It is the zero value if Redis is away.
type shared struct {
	record, v1Record string
	callerBytes      int64
	callerLeft       time.Duration
	// sourceFills says that Redis is nearly full, in good part from this source.
	sourceFills bool
}

func (s *Store) claimShared(ctx context.Context, c, ended *Claim) (found shared) {
	if s.link == nil {
		return found
	}
	s.startUpkeep.Do(func() { s.upkeep.Go(s.keepRedisCurrent) })
	s.latest.Store(c)
	commands := append(c.claims(ended), s.command(usageScript, c.callerAccount()))
	server := c.server()
	if server.Short(refuseBelow) {
		commands = append(commands, s.command(usageScript, c.sourceAccount()))
	}
	replies := s.link.DoAll(ctx, commands...)
	late := func(i int) bool { return replies[i].Err() != nil && s.link.Healthy(commands[i].Key) }
	if late(0) || late(1) { // one late reply is no reason to run a write twice
		replies = s.link.DoAll(context.Background(), commands...)
	}
	found.record, found.v1Record = s.recordIn(replies[0], commands[0].Key), s.recordIn(replies[1], commands[1].Key)
	found.callerBytes, found.callerLeft = usageIn(replies[2])
	if len(replies) > 3 {
		bytes, _ := usageIn(replies[3])
		found.sourceFills = bytes >= server.MaxMemory/sourcePart
	}
	return found
}

// recordIn reads a reply of claimScript.
func (s *Store) recordIn(reply *redis.Cmd, key string) string {
	record, _ := reply.Text()
	if kindOf(record) != kindTooLarge {
		return record
	}
	whole, _ := s.link.Do(context.Background(), redisio.Command{Key: key, Args: []any{"get", key}, Exempt: true, Bulk: true}).Text()
	return cmp.Or(whole, kindRunning+record[1:]) // the client is told to ask again
}

func usageIn(reply *redis.Cmd) (bytes int64, left time.Duration) {
	if n, _ := reply.Int64Slice(); len(n) == 2 {
		return n[0], time.Duration(n[1]) * time.Millisecond
	}
	return 0, 0
}

// records returns the commands that store e, or free c's records if e is nil.
func (c *Claim) records(e *ending) []redisio.Command {
	s, w := c.store, &c.write
	e = cmp.Or(e, &ending{})
	left, announcement := max(time.Until(e.until), time.Millisecond), ""
	if e.ran != "" {
		announcement = notice(w.ran, left)
	}
	return []redisio.Command{
		s.command(endScript, []string{w.answer.name, w.ran}, c.marker(), left.Milliseconds(), s.link.Channel(topic), announcement, e.shared, e.ran),
		s.command(endScript, []string{w.v1.name}, w.v1.marker(c.token), left.Milliseconds(), "", "", e.v1),
	}
}

// charges returns the commands that count e against its caller.
func (c *Claim) charges(e *ending) (commands []redisio.Command) {
	if e == nil {
		return nil
	}
	charge := func(account []string) {
		commands = append(commands, c.store.command(chargeScript, account, len(e.shared)+len(e.v1)+recordsOverhead, max(c.ttl.Milliseconds(), 1)))
	}
	charge(c.callerAccount())
	if c.server().Short(bodiesBelow) {
		charge(c.sourceAccount())
	}
	return commands
}

// endShared tells Redis how c ended, now or when it is back.
func (s *Store) endShared(ctx context.Context, c *Claim, e *ending) {
	if s.link == nil {
		return
	}
	replies := s.link.DoAll(ctx, append(c.records(e), c.charges(e)...)...)
	if errors.Join(replies[0].Err(), replies[1].Err()) == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sendLater(c)
}
