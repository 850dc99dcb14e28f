// Package summaries lets the instances of a fleet tell one another how they
// are doing, through Redis.
//
// Each instance publishes a small summary every few seconds, and more often
// while somebody reads them. It publishes its details only while somebody asks
// for them. Everything expires, and nothing here is needed to serve a request.
package summaries

import (
	"context"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redislua"
)

const (
	// MaxInterval is the time between two summaries while nobody reads them.
	MaxInterval = 5 * time.Second
	// watchedRate bounds the whole fleet's summaries a second, until MaxInterval does.
	watchedRate = 40

	keptFor      = 2 * time.Minute // how long an instance that has stopped is still listed
	demandLasts  = 2*MaxInterval + 2*time.Second
	maxInstances = 1000
	// These sizes are after compression.
	maxSummary, maxDetails = 16 << 10, 256 << 10
)

// The keys share a slot with the link's own list of members, so that one script reads both.
const (
	membersKey   = "{fleet}"
	summariesKey = "{fleet}:v1:summaries"
	leftKey      = "{fleet}:v1:left:" // a gateway's link sets it too, when it closes
	timesKey     = "{fleet}:v1:summary-times"
	watchedKey   = "{fleet}:v1:watched"
	wantedKey    = "{fleet}:v1:wanted:"
	detailsKey   = "{fleet}:v1:details:"
)

// publishScript makes room by dropping the oldest, so that a crash loop cannot crowd out those who live.
var publishScript = redisio.NewScript(redislua.Members + `
local summaries, times, watched, wanted = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local id, summary, life, most = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
redis.call('HSET', summaries, id, summary)
redis.call('DEL', KEYS[5])
local gone = renewMember(times, id, clock(), life)
local extra = redis.call('ZCARD', times) - most
if extra > 0 then
  for _, oldest in ipairs(redis.call('ZRANGE', times, 0, extra - 1)) do gone[#gone + 1] = oldest end
  redis.call('ZREMRANGEBYRANK', times, 0, extra - 1)
end
for _, instance in ipairs(gone) do redis.call('HDEL', summaries, instance) end
redis.call('PEXPIRE', summaries, life)
return {redis.call('EXISTS', watched), redis.call('EXISTS', wanted)}`)

// readScript returns the members, and then the id, age and text of each summary, and whether its instance has left.
var readScript = redisio.NewScript(redislua.Clock + `
local members, summaries, times, watched = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
redis.call('SET', watched, '', 'PX', ARGV[1])
local now = clock()
local reply, listed = {redis.call('ZRANGE', members, 0, ARGV[2] - 1)}, redis.call('ZRANGE', times, 0, -1, 'WITHSCORES')
for i = 1, #listed, 2 do
  local summary = redis.call('HGET', summaries, listed[i])
  if summary then reply[#reply + 1] = {listed[i], now - listed[i + 1], summary, redis.call('EXISTS', ARGV[3] .. listed[i])} end
end
return reply`)

// A Board holds a summary S of each instance, and the details D of those that
// are asked for. Both travel as JSON. It is safe for concurrent use.
type Board[S, D any] struct{ link *redisio.Link }

// New does not call Redis.
func New[S, D any](link *redisio.Link) *Board[S, D] { return &Board[S, D]{link: link} }

// Interval is the time between two summaries of one instance while they are being read.
func (b *Board[S, D]) Interval() time.Duration { return interval(b.link.FleetSize()) }

func interval(fleetSize int) time.Duration {
	return min(time.Duration((fleetSize+watchedRate-1)/watchedRate)*time.Second, MaxInterval)
}

// Publish stores this instance's summary, and its details if somebody has
// asked for them. It returns how soon to call it again.
func (b *Board[S, D]) Publish(ctx context.Context, summary S, details func() D) (next time.Duration, err error) {
	id := b.link.ID()
	packed, err := pack(summary, maxSummary)
	if err != nil {
		return MaxInterval, err
	}
	keys := []string{b.link.Key(summariesKey), b.link.Key(timesKey), b.link.Key(watchedKey), b.link.Key(wantedKey + id), b.link.Key(leftKey + id)}
	demand, err := b.link.Do(ctx, publishScript.Command(keys, id, packed, keptFor.Milliseconds(), maxInstances).Exempted()).BoolSlice()
	if err != nil || len(demand) != 2 {
		return MaxInterval, err
	}
	watched, wanted := demand[0], demand[1]
	if wanted {
		err = b.publishDetails(ctx, details())
	}
	if watched || wanted {
		return b.Interval(), err
	}
	return MaxInterval, err
}

func (b *Board[S, D]) publishDetails(ctx context.Context, details D) error {
	packed, err := pack(details, maxDetails)
	if err != nil {
		return err
	}
	key := b.link.Key(detailsKey + b.link.ID())
	return b.link.Do(ctx, command("set", key, packed, "px", demandLasts.Milliseconds())).Err()
}

// Leave says that this instance's summary is its last, if Redis can be reached.
func (b *Board[S, D]) Leave(ctx context.Context) {
	b.link.Do(ctx, command("set", b.link.Key(leftKey+b.link.ID()), "", "px", keptFor.Milliseconds()))
}

// Instance is one that has a heartbeat or a recent summary.
type Instance[S any] struct {
	ID string
	// Alive says that its heartbeat reaches Redis.
	Alive bool
	// Left says that it stopped publishing on purpose.
	Left bool
	// Summary is nil if it publishes none that can be read.
	Summary *S
	// Age is that of the summary, by Redis's clock.
	Age time.Duration
}

// Read returns every instance by its id, and makes them publish at Interval for the next seconds.
func (b *Board[S, D]) Read(ctx context.Context) (map[string]Instance[S], error) {
	keys := []string{b.link.Key(membersKey), b.link.Key(summariesKey), b.link.Key(timesKey), b.link.Key(watchedKey)}
	read := readScript.Command(keys, demandLasts.Milliseconds(), maxInstances, b.link.Key(leftKey)).Exempted()
	read.Bulk = true
	reply, err := b.link.Do(ctx, read).Slice()
	if err != nil || len(reply) == 0 {
		return nil, err
	}
	all := map[string]Instance[S]{}
	members, _ := reply[0].([]any)
	for _, member := range members {
		id, _ := member.(string)
		all[id] = Instance[S]{ID: id, Alive: true}
	}
	for _, entry := range reply[1:] {
		if fields, _ := entry.([]any); len(fields) == 4 {
			id, _ := fields[0].(string)
			age, _ := fields[1].(int64)
			packed, _ := fields[2].(string)
			if summary := new(S); unpack(packed, summary) == nil {
				all[id] = Instance[S]{ID: id, Alive: all[id].Alive, Left: fields[3] == int64(1), Summary: summary, Age: time.Duration(max(age, 0)) * time.Millisecond}
			}
		}
	}
	return all, nil
}

// Details asks an instance to publish its details for the next seconds, and
// returns the latest. There are none until its next summary.
func (b *Board[S, D]) Details(ctx context.Context, id string) (details D, ok bool) {
	get := command("get", b.link.Key(detailsKey+id))
	get.Bulk = true
	packed, err := b.link.DoAll(ctx, command("set", b.link.Key(wantedKey+id), "", "px", demandLasts.Milliseconds()), get)[1].Text()
	ok = err == nil && unpack(packed, &details) == nil
	return details, ok
}

// command is exempt, as all calls here are, to keep the fleet in view during a flood that spends the link's budget.
func command(name, key string, args ...any) redisio.Command {
	return redisio.Command{Key: key, Args: append([]any{name, key}, args...), Exempt: true}
}
