package limiter

import (
	"context"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/internal/redislua"
	"github.com/snowshed/snowshed/redislink"
)

const (
	trafficWindow = 500 * time.Millisecond
	// trafficDecay is the weight that older windows keep as each new one ends.
	trafficDecay = 0.5
	// minTraffic is the weighted count of requests below which a limit is idle.
	minTraffic = 2
	// settleWindows are ignored after an outage, while the fleet is still coming back.
	settleWindows = 3
)

// trafficScript adds an instance's requests to the current window, and returns
// the time and the totals of the window before. Two hashes take turns.
// ARGV is the window in milliseconds, then pairs of field and count.
var trafficScript = redislink.NewScript(redislua.Clock + `
redis.replicate_commands()
local now = clock()
local window = math.floor(now / ARGV[1])
local current, before = KEYS[window % 2 + 1], KEYS[(window + 1) % 2 + 1]
local label = whole(window)
if redis.call('HGET', current, 'window') ~= label then
  redis.call('DEL', current)
  redis.call('HSET', current, 'window', label)
  redis.call('PEXPIRE', current, ARGV[1] * 4)
end
for i = 2, #ARGV, 2 do
  redis.call('HINCRBY', current, ARGV[i], ARGV[i + 1])
end
local reply = redis.call('HGETALL', before)
table.insert(reply, 'now')
table.insert(reply, whole(now))
return reply
`)

// limitField starts the hash fields that hold a limit's count, before its name.
const limitField = "limit:"

// traffic counts a limit's recent requests: about a second's worth. Every
// instance weighs the same windows in the same way, so their own add up to fleet.
type traffic struct{ own, fleet float64 }

// lastReport is what one report leaves for the next.
type lastReport struct {
	window   int64            // the window that reported went into
	reported map[string]int64 // by hash field
	skip     int              // windows still to ignore
}

// followTraffic makes at most two Redis calls a window, however many limits and clients there are.
// An idle instance calls too: it must learn that the others are busy.
func (l *Limiter) followTraffic() {
	var c lastReport
	timer := time.NewTimer(trafficWindow / 2)
	defer timer.Stop()
	for {
		select {
		case <-l.closed:
			return
		case <-timer.C:
		}
		pause := trafficWindow
		if l.hasGlobal.Load() || l.fleet() > 1 {
			pause = l.reportTraffic(&c)
		}
		timer.Reset(pause)
	}
}

// reportTraffic returns the time until the middle of the next window, by Redis's clock.
func (l *Limiter) reportTraffic(c *lastReport) time.Duration {
	counts := map[string]int64{}
	l.global.each(func(b *bucket) {
		if tokens := b.rule.unreported.Swap(0); tokens > 0 {
			counts[limitField+b.rule.limit.Name] += tokens
		}
	})
	if c.skip == 0 {
		addVotes(counts, l.reportSpreads())
	}
	totals, err := l.exchangeTraffic(counts)
	if err != nil {
		c.skip = settleWindows
		return trafficWindow
	}

	l.noteRedisReached()
	now := time.Duration(totals["now"]) * time.Millisecond
	window := int64(now / trafficWindow)
	if c.skip > 0 {
		c.skip--
	} else if c.window == window-1 && totals["window"] == c.window {
		l.traffic.Store(weigh(*l.traffic.Load(), c.reported, totals))
		l.balancer.Store(l.balancer.Load().after(totals))
	}
	c.window, c.reported = window, counts
	return trafficWindow*3/2 - now%trafficWindow
}

func (l *Limiter) exchangeTraffic(counts map[string]int64) (map[string]int64, error) {
	args := []any{trafficWindow.Milliseconds()}
	for field, count := range counts {
		args = append(args, field, count)
	}
	stem := l.link.Key(keyspace + "{traffic}:")
	command := trafficScript.Command([]string{stem + "0", stem + "1"}, args...)
	command.Exempt = true
	reply, err := l.link.Do(context.Background(), command).StringSlice()
	if err != nil {
		return nil, err
	}
	totals := make(map[string]int64, len(reply)/2)
	for i := 1; i < len(reply); i += 2 {
		totals[reply[i-1]], err = strconv.ParseInt(reply[i], 10, 64)
		if err != nil {
			return nil, err
		}
	}
	return totals, nil
}

// weigh adds a finished window to the recent traffic.
func weigh(recent map[string]traffic, own, fleet map[string]int64) *map[string]traffic {
	next := make(map[string]traffic, len(recent))
	for name, t := range recent {
		next[name] = traffic{own: t.own * trafficDecay, fleet: t.fleet * trafficDecay}
	}
	for field, total := range fleet {
		if name, isLimit := strings.CutPrefix(field, limitField); isLimit {
			t := next[name]
			next[name] = traffic{own: t.own + float64(min(total, own[field])), fleet: t.fleet + float64(total)}
		}
	}
	maps.DeleteFunc(next, func(_ string, t traffic) bool { return t.fleet < minTraffic })
	return &next
}
