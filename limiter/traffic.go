package limiter

import (
	"context"
	"strconv"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/redislua"
)

// Twice a second, each instance adds some counts to a window in Redis, and reads the fleet's
// totals for the window before. From those it learns its share of each global rate, and how the
// fleet has voted on its load balancer: see spread.go.

const (
	trafficWindow = 500 * time.Millisecond
	// trafficDecay is the weight that older windows keep as each new one ends.
	trafficDecay = 0.5
	// minTraffic is the weighted count of requests below which a limit is idle.
	minTraffic = 2
	// settleWindows are ignored after an outage, while the fleet is still coming back.
	settleWindows = 3

	// These start the fields of a window, before a limit's name.
	limitField, stickyField, spreadField = "limit:", "sticky:", "spread:"
	// reportingField counts the instances that report their clients.
	reportingField = "reporting"
	// voteUnit is a whole vote, since the fields hold integers.
	voteUnit = 1000
)

// trafficScript adds an instance's requests to the current window, and returns
// the time and the totals of the window before. Two hashes take turns.
// ARGV is the window in milliseconds, then pairs of field and count.
var trafficScript = redisio.NewScript(redislua.Clock + `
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

// window holds counts by field.
type window map[string]int64

func (w window) addVotes(limit string, v votes) {
	if v.total() > 0 {
		w[stickyField+limit] += int64(v.sticky * voteUnit)
		w[spreadField+limit] += int64(v.spread * voteUnit)
	}
}

// outlook is what the fleet has lately seen of one limit. It is never changed once stored.
type outlook struct {
	// own and fleet are about a second's requests for a global rate. Every
	// instance weighs the same windows in the same way, so their own add up to fleet.
	own, fleet float64
	votes      votes
}

// followTraffic makes at most two Redis calls a window, however many limits and clients there are.
// An idle instance calls too: it must learn that the others are busy.
func (l *Limiter) followTraffic() {
	var last window      // what this instance last reported
	var lastNumber int64 // the window that it went into
	skip := 0            // windows still to ignore
	for pause := trafficWindow / 2; ; {
		select {
		case <-l.closed:
			return
		case <-time.After(pause):
		}
		pause = trafficWindow
		counts, hasGlobal := l.countTraffic()
		if !hasGlobal && l.fleet() == 1 {
			continue
		}
		if skip == 0 {
			l.reportSpreads(counts)
		}
		totals, err := l.exchangeTraffic(counts)
		if err != nil {
			skip = settleWindows
			continue
		}

		l.noteRedisReached()
		now := time.Duration(totals["now"]) * time.Millisecond
		number := int64(now / trafficWindow)
		if skip == 0 && lastNumber == number-1 && totals["window"] == lastNumber {
			l.learnTraffic(last, totals)
		}
		last, lastNumber, skip = counts, number, max(0, skip-1)
		pause = trafficWindow*3/2 - now%trafficWindow // until the middle of the next window, by Redis's clock
	}
}

func (l *Limiter) countTraffic() (counts window, hasGlobal bool) {
	l.familiesMu.Lock()
	defer l.familiesMu.Unlock()
	counts = window{}
	for _, f := range l.families {
		if tokens := f.asked.Swap(0); tokens > 0 {
			counts[limitField+f.name] = tokens
		}
		hasGlobal = hasGlobal || f.global
	}
	return counts, hasGlobal
}

func (l *Limiter) exchangeTraffic(counts window) (totals window, err error) {
	args := []any{trafficWindow.Milliseconds()}
	for field, count := range counts {
		args = append(args, field, count)
	}
	stem := l.link.Key(keyspace + "{traffic}:")
	reply, err := l.link.Do(context.Background(), trafficScript.Command([]string{stem + "0", stem + "1"}, args...).Exempted()).StringSlice()
	totals = window{}
	for i := 1; err == nil && i < len(reply); i += 2 {
		totals[reply[i-1]], err = strconv.ParseInt(reply[i], 10, 64)
	}
	return totals, err
}

// learnTraffic takes in a finished window: this instance's counts, and the fleet's.
func (l *Limiter) learnTraffic(own, totals window) {
	l.familiesMu.Lock()
	defer l.familiesMu.Unlock()
	var all votes
	for _, f := range l.families {
		o := *f.outlook.Load()
		if f.global {
			total := totals[limitField+f.name]
			o.own, o.fleet = o.own*trafficDecay+float64(min(total, own[limitField+f.name])), o.fleet*trafficDecay+float64(total)
			if o.fleet < minTraffic {
				o = outlook{}
			}
		} else {
			v := votes{float64(totals[stickyField+f.name]) / voteUnit, float64(totals[spreadField+f.name]) / voteUnit}
			o.votes, all = o.votes.plus(v), votes{all.sticky + v.sticky, all.spread + v.spread}
		}
		f.outlook.Store(&o)
	}
	b := l.balancer.Load()
	l.balancer.Store(&balancer{b.all.plus(all), [4]int64{totals[reportingField], b.reporters[0], b.reporters[1], b.reporters[2]}})
}
