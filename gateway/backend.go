package gateway

import (
	"cmp"
	"net/url"

	"github.com/snowshed/snowshed/breaker"
	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/queue"
)

// backend is a Backend made ready to run.
type backend struct {
	Backend
	name   string
	url    *url.URL
	fairBy client.Selector
	load   *admit.Load
	// Routes that are not enforced have gates of their own, so as not to use up the real ones.
	enforced, shadow gates
}

type gates struct {
	*admit.Backend
	rate   *charge.Limit // nil if there is none
	guards *admit.Route
}

func (b builder) backend(name string, cfg Backend, old *backend) (built *backend, err error) {
	if old == nil {
		old = &backend{load: admit.NewLoad(b.policy.gateway.log.With("backend", name))}
	}
	built = &backend{Backend: cfg, name: name, load: old.load}
	built.fairBy = client.ParseSelector(cmp.Or(cmp.Or(cfg.Queue, &Queue{}).FairBy, defaultFairBy))
	if cfg.URL != "" {
		built.url, err = url.Parse(cfg.URL)
		if err != nil {
			return nil, err
		}
	}
	built.enforced, err = b.gates(built, Enforce, old.enforced)
	if err != nil {
		return nil, err
	}
	built.shadow, err = b.gates(built, Shadow, old.shadow)
	return built, err
}

func (b builder) gates(of *backend, mode Mode, old gates) (built gates, err error) {
	g := b.policy.gateway
	cfg := admit.Config{
		Name: of.name, Slots: queue.Config{Slots: of.Concurrency, Adaptive: of.Adaptive != nil},
		Failed: of.Failed, Load: of.load, Log: g.log.With("backend", of.name, "mode", mode),
	}
	if q := of.Queue; q != nil {
		cfg.Slots.Size, cfg.Slots.Wait = q.Size, q.Wait
	}
	if br := of.Breaker; br != nil { // it is not told of Slow, which a route can replace
		cfg.Breaker = &breaker.Config{FailureRatio: br.FailureRatio, MinRequests: br.MinRequests, Window: br.Window, OpenFor: br.OpenFor, Probes: br.Probes}
	}
	if of.Rate.Count > 0 {
		built.rate, err = charge.New(g.limiter, charge.Config{
			ID: "backend#" + of.name, Set: chain.Mode(mode).Buckets(), Key: client.Selector{Kind: "global"}, Rate: of.Rate, Burst: of.Burst,
		})
		if err != nil {
			return built, err
		}
		cfg.Tokens = built.rate.Rule
	}
	built.Backend, err = admit.NewBackend(cfg, old.Backend)
	if err != nil {
		return built, err
	}
	b.later(built.Commit)
	built.guards, err = admit.NewRoute(admit.RouteConfig{
		Backend: built.Backend, Timeout: of.Timeout, Slow: cmp.Or(of.Breaker, &Breaker{}).Slow, Dependency: true, Switches: g.engine.GateSwitches,
	}, old.guards)
	return built, err
}
