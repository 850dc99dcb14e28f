package redislink

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	beatEvery = 200 * time.Millisecond
	// memberFor is how long an instance counts after its last heartbeat.
	memberFor = 3 * time.Second
	// After an outage the instances rejoin one by one, so a smaller count is
	// believed only once it has stood for this long.
	shrinkAfter = 2 * time.Second
	// The configured size is only a guess, and gives way sooner.
	dropGuessAfter = 500 * time.Millisecond
)

// Both scripts write first, because a full Redis refuses only a script's first
// write. Both end with an echo, by which the bus knows that it still hears.
// An ACL may forbid the echo, which must not cost the use of keys.
var (
	joinScript = NewScript(`
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZADD', KEYS[1], now, ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - ARGV[2])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
redis.pcall('PUBLISH', ARGV[3], '')
return redis.call('ZCARD', KEYS[1])`)

	probeScript = NewScript(`
redis.call('SET', KEYS[1], '', 'PX', ARGV[1])
redis.pcall('PUBLISH', ARGV[2], '')
return 1`)
)

// fleet is the number of live instances. Only the heartbeat changes it.
type fleet struct {
	size         atomic.Int64
	shrinkAfter  time.Duration
	smallerSince time.Time // zero unless the last heartbeat counted fewer
}

func newFleet(guess int) *fleet {
	f := &fleet{shrinkAfter: dropGuessAfter}
	f.size.Store(int64(guess))
	return f
}

// observe takes one heartbeat's count and reports whether the size changed.
func (f *fleet) observe(count int64) bool {
	if count < f.size.Load() {
		if f.smallerSince.IsZero() {
			f.smallerSince = time.Now()
		}
		if time.Since(f.smallerSince) < f.shrinkAfter {
			return false
		}
	}
	f.shrinkAfter, f.smallerSince = shrinkAfter, time.Time{}
	return f.size.Swap(count) != count
}

func (l *Link) fleetKey() string { return l.Key("{fleet}") }

func (l *Link) heartbeat() {
	tick := time.NewTicker(beatEvery)
	defer tick.Stop()
	for {
		l.servers.refresh(l.life)
		l.beat()
		select {
		case <-tick.C:
		case <-l.beatSoon:
		case <-l.life.Done():
			return
		}
	}
}

func (l *Link) beatNow() {
	select {
	case l.beatSoon <- struct{}{}:
	default:
	}
}

// beat writes to every server in use.
func (l *Link) beat() {
	home := l.servers.forKey(l.fleetKey())
	beats := []Command{joinScript.Command([]string{l.fleetKey()}, l.id, memberFor.Milliseconds(), l.bus.echo)}
	for _, s := range l.servers.all() {
		if s != home {
			beats = append(beats, probeScript.Command([]string{s.probeKey}, memberFor.Milliseconds(), l.bus.echo))
		}
	}
	for i := range beats {
		beats[i].Exempt, beats[i].probe = true, true
	}

	count, err := l.DoAll(l.life, beats...)[0].Int64()
	if err != nil {
		l.fleet.smallerSince = time.Time{}
		return
	}
	if l.fleet.observe(count) {
		l.budget.divide(int(count))
		l.log.Info("fleet size changed", "instances", count)
	}
	if !l.bus.hearing.Load() {
		l.bus.epoch.Add(1) // others can broadcast, and we would not know
	}
}

func (l *Link) leaveFleet() {
	l.Do(context.Background(), Command{Key: l.fleetKey(), Args: []any{"zrem", l.fleetKey(), l.id}, Exempt: true})
}
