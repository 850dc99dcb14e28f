package gateway

import (
	"cmp"
	"net/url"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/breaker"
)

// backend is a Backend made ready to run.
type backend struct {
	Backend
	url *url.URL
	gates
	// shadow are the gates of routes in shadow, which must not use up the real ones.
	shadow gates
	load   *backendLoad
}

func (b builder) backend(name string, cfg Backend, old *backend) (built *backend, err error) {
	old = cmp.Or(old, &backend{load: &backendLoad{}})
	built = &backend{Backend: cfg, load: old.load}
	if cfg.URL != "" {
		if built.url, err = url.Parse(cfg.URL); err != nil {
			return nil, err
		}
	}
	if built.gates, err = b.gates(name, Enforce, cfg, old.gates); err != nil {
		return nil, err
	}
	// In shadow nobody waits, so those who would have are in flight instead.
	if cfg.Queue != nil && cfg.Concurrency > 0 {
		cfg.Concurrency += cfg.Queue.Size
	}
	cfg.Queue = nil
	built.shadow, err = b.gates(name, Shadow, cfg, old.shadow)
	return built, err
}

func (b builder) gates(name string, mode Mode, cfg Backend, old gates) (g gates, err error) {
	g = gates{name: name, breakerCfg: cfg.Breaker, breaker: old.breaker, lined: cmp.Or(old.lined, new(atomic.Int32))}
	if cfg.Queue != nil {
		g.wait = cfg.Queue.Wait
	}
	if g.slots, err = b.line(cfg.Concurrency, cfg.Queue, old.slots); err != nil {
		return g, err
	}
	if cfg.Rate.Count > 0 {
		if g.rate, err = b.limit(Limit{Rate: cfg.Rate, Burst: cfg.Burst}, mode, "backend#"+name, "", selector{kind: "global"}); err != nil {
			return g, err
		}
		if cfg.Queue != nil {
			if g.turnstile, err = b.line(1, cfg.Queue, old.turnstile); err != nil {
				return g, err
			}
		}
	}
	if !reflect.DeepEqual(cfg.Breaker, old.breakerCfg) {
		g.breaker, err = b.breaker(name, mode, cfg.Breaker)
	}
	return g, err
}

// breaker is not told of Slow, which a route can replace.
func (b builder) breaker(name string, mode Mode, cfg *Breaker) (*breaker.Breaker, error) {
	if cfg == nil {
		return nil, nil
	}
	log := b.policy.gateway.log
	return breaker.New(breaker.Config{
		FailureRatio: cfg.FailureRatio, MinRequests: cfg.MinRequests, Window: cfg.Window, OpenFor: cfg.OpenFor, Probes: cfg.Probes,
		OnChange: func(from, to breaker.State) {
			report := log.Info
			if from == breaker.Closed {
				report = log.Warn
			}
			report("breaker is "+to.String(), "backend", name, "mode", mode)
		},
	})
}

// latencyBounds are the upper ends of a backend's latency buckets.
var latencyBounds = [...]time.Duration{
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond,
	50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second,
}

// backendLoad counts the calls that reached a backend. It outlives reloads.
type backendLoad struct {
	inFlight atomic.Int64
	failures atomic.Uint64
	spent    atomic.Int64
	within   [len(latencyBounds) + 1]atomic.Uint64
}

func (l *backendLoad) record(took time.Duration, outcome breaker.Outcome) {
	l.inFlight.Add(-1)
	l.spent.Add(int64(took))
	bucket := 0
	for bucket < len(latencyBounds) && took > latencyBounds[bucket] {
		bucket++
	}
	l.within[bucket].Add(1)
	if outcome == breaker.Failure {
		l.failures.Add(1)
	}
}
