package admin

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/wait"
)

const (
	historyLength = 120 // samples, one a second
	// recentLength is how many samples make up "now", so that a figure can be read while it moves.
	recentLength = 5
)

// outcomes are in the order in which instances share their traffic.
var outcomes = [...]gateway.Outcome{
	gateway.OutcomeFresh, gateway.OutcomeServed, gateway.OutcomeStale, gateway.OutcomeFallback, gateway.OutcomeLimited,
	gateway.OutcomeRejected, gateway.OutcomeBusy, gateway.OutcomeFailed, gateway.OutcomeGone, gateway.OutcomeDeferred, gateway.OutcomeRepeated,
	gateway.OutcomeWaiting,
}

// traffic is requests a second, in the order of outcomes.
type traffic [len(outcomes)]float32

func only(outcome gateway.Outcome, rate float32) (t traffic) {
	if i := slices.Index(outcomes[:], outcome); i >= 0 {
		t[i] = rate
	}
	return t
}

func (t traffic) of(outcome gateway.Outcome) float32 { return t[slices.Index(outcomes[:], outcome)] }

func (t traffic) total() (sum float32) {
	for _, rate := range t {
		sum += rate
	}
	return sum
}

func (t traffic) plus(other traffic) traffic {
	for i, rate := range other {
		t[i] += rate
	}
	return t
}

// share is the part of t that a rate makes up.
func (t traffic) share(rate float32) float32 {
	if rate == 0 {
		return 0
	}
	return rate / max(rate, t.total())
}

// sample is one second. It does not change once it is in the history.
type sample struct {
	requests map[*series]float32
	all      traffic            // what clients really got, in shadow too
	routes   map[string]traffic // only those that had a request; in shadow, what they would have got
	backends map[string]backendSample
	redis    redisSample
	lookups  map[string]float32 // as in lookupCounts
	// lookupsFail is the verdict of the latest second in which a user had to be identified.
	lookupsFail bool
}

type backendSample struct {
	Calls    float32 `json:"calls"`
	Failures float32 `json:"failures"`
	InFlight int     `json:"in_flight"`
	Waiting  int     `json:"waiting"`
	MeanMS   float32 `json:"mean_ms"`
	P99MS    float32 `json:"p99_ms"`
	Breaker  string  `json:"breaker"`

	timeouts float32
	shed     float32 // calls that found its queue full or its rate spent
	// lastFailed says that most calls failed in the latest second that had any.
	lastFailed bool
}

type redisSample struct {
	Calls float32 `json:"calls"`
	Down  bool    `json:"down"`
}

// keepHistory adds a sample each second, until ctx ends.
func (h *Handler) keepHistory(ctx context.Context, last reading) {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for wait.For(ctx, tick.C) {
		now, kept := h.collector.read(), lastOf(*h.history.Load(), historyLength-1)
		h.history.Store(new(append(slices.Clip(kept), now.since(last, kept))))
		last = now
	}
}

// interval turns running totals into rates. A late tick makes it other than a second.
type interval time.Duration

func (i interval) rate(now, before uint64) float32 {
	if now <= before {
		return 0
	}
	return float32(math.Round(10*float64(now-before)/max(time.Duration(i).Seconds(), 0.1)) / 10)
}

func (r reading) since(last reading, earlier []*sample) *sample {
	over, previous := interval(r.at.Sub(last.at)), &sample{}
	if len(earlier) > 0 {
		previous = earlier[len(earlier)-1]
	}
	s := &sample{requests: map[*series]float32{}, routes: map[string]traffic{}, backends: map[string]backendSample{}, lookups: map[string]float32{}}
	for one, count := range r.requests {
		if rate := over.rate(count, last.requests[one]); rate > 0 {
			s.requests[one] = rate
			s.all = s.all.plus(only(one.got(), rate))
			s.routes[one.route] = s.routes[one.route].plus(only(one.outcome, rate))
		}
	}
	before := map[string]gateway.BackendStatus{}
	for _, b := range last.Backends {
		before[b.Name] = b
	}
	for _, b := range r.Backends {
		s.backends[b.Name] = sampleBackend(b, before[b.Name], over, previous.backends[b.Name].lastFailed)
	}
	if r.Redis != nil {
		s.redis = redisSample{Calls: over.rate(r.Redis.Calls, last.Redis.Calls), Down: !r.Redis.Healthy}
	}
	for result, count := range lookupCounts(r.Identity) {
		s.lookups[result] = over.rate(count, lookupCounts(last.Identity)[result])
	}
	s.lookupsFail = previous.lookupsFail
	// A remembered answer counts as a sign of life, since another instance may make all the lookups
	// after an outage. A refused token does not: it may never have reached the database.
	if asked, unanswered := lookupsIn(s); asked+unanswered+s.lookups["remembered"] > 0 {
		answered, failed := lookupsIn(slices.Concat(lastOf(earlier, recentLength-1), []*sample{s})...)
		s.lookupsFail = failed > 0 && answered == 0 || isFlaky(failed, answered+failed)
	}
	return s
}

// lookupCounts is empty if the gateway makes no lookups.
func lookupCounts(s *gateway.IdentityStatus) map[string]uint64 {
	if s == nil {
		return nil
	}
	return map[string]uint64{"asked": s.Asked, "remembered": s.Remembered, "stale": s.Stale, "refused": s.Refused, "failed": s.Failed}
}

func lookupsIn(samples ...*sample) (answered, unanswered float32) {
	for _, s := range samples {
		answered, unanswered = answered+s.lookups["asked"], unanswered+s.lookups["stale"]+s.lookups["failed"]
	}
	return answered, unanswered
}

func sampleBackend(now, before gateway.BackendStatus, over interval, lastFailed bool) backendSample {
	s := backendSample{
		Calls: over.rate(now.Calls, before.Calls), Failures: over.rate(now.Failures, before.Failures), timeouts: over.rate(now.Timeouts, before.Timeouts),
		shed: over.rate(now.Shed, before.Shed), InFlight: now.InFlight, Waiting: now.Waiting, Breaker: now.Breaker, lastFailed: lastFailed,
	}
	if s.Calls+s.Failures > 0 {
		s.lastFailed = s.Failures > s.Calls/2
	}
	if now.Calls > before.Calls {
		mean := (now.Spent - before.Spent) / time.Duration(now.Calls-before.Calls)
		s.MeanMS, s.P99MS = milliseconds(mean), milliseconds(max(mean, percentile99(now, before)))
	}
	return s
}

// percentile99 interpolates within a bucket, as Prometheus does, and stops at the last bound.
func percentile99(now, before gateway.BackendStatus) time.Duration {
	rank := 0.99 * float64(now.Calls-before.Calls)
	var lower time.Duration
	var below float64
	for _, bound := range slices.Sorted(maps.Keys(now.Within)) {
		within := float64(now.Within[bound] - before.Within[bound])
		if within >= rank {
			return lower + time.Duration(float64(bound-lower)*(rank-below)/(within-below))
		}
		lower, below = bound, within
	}
	return lower
}

func milliseconds(d time.Duration) float32 { return float32(d.Microseconds()) / 1000 }
