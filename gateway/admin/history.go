package admin

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

const (
	historyLength = 120 // samples, one a second
	// recentLength is how many samples make up "now", so that a figure can be read while it moves.
	recentLength = 5
)

var outcomes = [...]gateway.Outcome{
	gateway.OutcomeFresh, gateway.OutcomeServed, gateway.OutcomeStale, gateway.OutcomeFallback, gateway.OutcomeLimited,
	gateway.OutcomeRejected, gateway.OutcomeBusy, gateway.OutcomeFailed, gateway.OutcomeGone, gateway.OutcomeDeferred, gateway.OutcomeRepeated,
	gateway.OutcomeWaiting,
}

// traffic is requests a second, in the order of outcomes.
type traffic [len(outcomes)]float32

func (t traffic) total() (sum float32) {
	for _, rate := range t {
		sum += rate
	}
	return sum
}

func (t traffic) of(wanted ...gateway.Outcome) (sum float32) {
	for _, outcome := range wanted {
		sum += t[slices.Index(outcomes[:], outcome)]
	}
	return sum
}

func (t traffic) plus(other traffic, weight float32) traffic {
	for i, rate := range other {
		t[i] += weight * rate
	}
	return t
}

// degraded are the outcomes of a request that its backend may have let down.
var degraded = []gateway.Outcome{gateway.OutcomeStale, gateway.OutcomeFallback, gateway.OutcomeDeferred, gateway.OutcomeBusy, gateway.OutcomeFailed}

// origin says where degraded requests come from.
type origin struct {
	route, backend string
	reason         gateway.Reason
}

// sample is one second. It does not change once it is in the history.
type sample struct {
	all         traffic            // what clients really got, in shadow too
	routes      map[string]traffic // only those that had a request; in shadow, what they would have got
	degraded    map[origin]traffic
	hits        map[string]map[hit]float32 // by route
	backends    map[string]backendSample
	redis       redisSample
	lookups     lookups
	lookupsFail bool
}

type backendSample struct {
	Calls    float32 `json:"calls"`
	Failures float32 `json:"failures"`
	Timeouts float32 `json:"-"`
	// Shed is the calls that found its queue full or its rate spent.
	Shed float32 `json:"-"`
	// LastFailed says that most calls failed in the latest second that had any.
	LastFailed bool    `json:"-"`
	InFlight   int     `json:"in_flight"`
	Waiting    int     `json:"waiting"`
	MeanMS     float32 `json:"mean_ms"`
	P99MS      float32 `json:"p99_ms"`
	Breaker    string  `json:"breaker"`
}

type redisSample struct {
	Calls float32 `json:"calls"`
	Down  bool    `json:"down"`
}

// history keeps the last samples, oldest first.
type history struct {
	samples atomic.Pointer[[]*sample] // replaced, never changed
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func startHistory(t *tally) *history {
	ctx, cancel := context.WithCancel(context.Background())
	h := &history{cancel: cancel}
	h.samples.Store(new([]*sample))
	last := read(t)
	h.running.Go(func() {
		tick := time.NewTicker(time.Second)
		defer tick.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-tick.C:
			}
			now, kept := read(t), h.all()
			kept = kept[max(0, len(kept)-historyLength+1):]
			h.samples.Store(new(append(slices.Clip(kept), now.since(last, kept))))
			last = now
		}
	})
	return h
}

func (h *history) all() []*sample { return *h.samples.Load() }

func (h *history) close() {
	h.cancel()
	h.running.Wait()
}

// reading is every running total at one moment.
type reading struct {
	at     time.Time
	status gateway.Status
	counts map[*series]routeCount
}

type routeCount struct {
	route string
	count uint64
}

func read(t *tally) reading {
	r := reading{status: t.sweep(), at: time.Now(), counts: map[*series]routeCount{}}
	for name, rt := range t.routes.Range {
		for _, s := range rt.all() {
			r.counts[s] = routeCount{name, s.count.Load()}
		}
	}
	return r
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
	over := interval(r.at.Sub(last.at))
	s := &sample{routes: map[string]traffic{}, degraded: map[origin]traffic{}, hits: map[string]map[hit]float32{}, backends: map[string]backendSample{}}
	for one, now := range r.counts {
		if rate := over.rate(now.count, last.counts[one].count); rate > 0 && slices.Contains(outcomes[:], one.outcome) {
			s.add(now.route, one.labels, rate)
		}
	}
	before := map[string]gateway.BackendStatus{}
	for _, b := range last.status.Backends {
		before[b.Name] = b
	}
	for _, b := range r.status.Backends {
		one := sampleBackend(b, before[b.Name], over)
		if one.Calls+one.Failures > 0 {
			one.LastFailed = one.Failures > one.Calls/2
		} else if len(earlier) > 0 {
			one.LastFailed = earlier[len(earlier)-1].backends[b.Name].LastFailed
		}
		s.backends[b.Name] = one
	}
	s.lookups = sampleLookups(r.status.Identity, last.status.Identity, over)
	s.lookupsFail = lookupsFail(s.lookups, earlier)
	if redis := r.status.Redis; redis != nil {
		s.redis = redisSample{Calls: over.rate(redis.Calls, last.status.Redis.Calls), Down: !redis.Healthy}
	}
	return s
}

func (s *sample) add(route string, l labels, rate float32) {
	only := func(outcome gateway.Outcome) (t traffic) {
		t[slices.Index(outcomes[:], outcome)] = 1
		return t
	}
	s.routes[route] = s.routes[route].plus(only(l.outcome), rate)
	got, from := l.got(), origin{route, l.backend, l.reason}
	s.all = s.all.plus(only(got), rate)
	for _, h := range l.hits() {
		addHit(s.hits, route, h, rate)
	}
	if l.shadow { // the reason is that of a prediction
		from.reason = ""
	}
	if slices.Contains(degraded, got) {
		s.degraded[from] = s.degraded[from].plus(only(got), rate)
	}
}

func sampleBackend(now, before gateway.BackendStatus, over interval) backendSample {
	s := backendSample{
		Calls: over.rate(now.Calls, before.Calls), Failures: over.rate(now.Failures, before.Failures), Timeouts: over.rate(now.Timeouts, before.Timeouts),
		Shed: over.rate(now.Shed, before.Shed), InFlight: now.InFlight, Waiting: now.Waiting, Breaker: now.Breaker,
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
