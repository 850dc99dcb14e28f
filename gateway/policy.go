package gateway

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/internal/bloom"
	"github.com/snowshed/snowshed/internal/pages"
)

// policy is one Config beside what has been compiled from it. The chain reads only run.
type policy struct {
	gateway  *Gateway
	cfg      Config
	run      *chain.Policy
	backends map[string]*backend
	filters  map[string]*filter
	rooms    map[string]*chain.Room
	limits   map[string]*charge.Limit
	routes   []*route
	byName   map[string]*route

	// onCommit changes what is shared with the old policy, once nothing can fail.
	onCommit []func()
	live     chan struct{} // closed once requests can see it
}

func newPolicy(g *Gateway, cfg Config) *policy {
	run := &chain.Policy{
		Engine: g.engine, Mode: chain.Mode(cfg.Mode), Credentials: message.Credentials(cfg.Credentials), MinimalHeaders: cfg.MinimalHeaders,
		ReceiptPath: cmp.Or(cfg.ReceiptPath, defaultReceiptPath), Logging: cfg.AccessLog.compile(),
		Filters: map[string]*bloom.Filter{}, Backends: map[string]*chain.Backend{},
	}
	set, _ := pages.New(pages.Config(cfg.Pages), cfg.Busy.Message) // the resolver has checked it
	run.Pages = &respond.Pages{Set: set, CORS: (*respond.CORS)(cfg.CORS)}
	if render := cfg.Render; render != nil {
		run.Pages.Render = func(w http.ResponseWriter, r *http.Request, p pages.Page, message string) {
			render(w, r, Refusal{Status: p.StatusCode(), Message: message, Reason: Reason(p.Reason), RetryAfter: p.RetryAfter})
		}
	}
	return &policy{
		gateway: g, cfg: cfg, run: run, live: make(chan struct{}),
		backends: map[string]*backend{}, filters: map[string]*filter{}, limits: map[string]*charge.Limit{}, byName: map[string]*route{},
	}
}

func (p *policy) build(old *policy) error {
	if err := p.buildClients(); err != nil {
		return err
	}
	b := builder{policy: p, later: func(change func()) { p.onCommit = append(p.onCommit, change) }}
	for name, cfg := range p.cfg.Backends {
		built, err := b.backend(name, cfg, old.backends[name])
		if err != nil {
			return fmt.Errorf("backends.%s: %w", name, err)
		}
		p.backends[name] = built
		p.run.Backends[name] = &chain.Backend{Timeout: cfg.Timeout, FairBy: built.fairBy, Enforced: built.enforced.guards, Shadow: built.shadow.guards}
	}
	if err := p.buildIdentity(); err != nil {
		return fmt.Errorf("identity: %w", err)
	}
	for name, cfg := range p.cfg.Filters {
		built, err := b.filter(name, cfg, old.filters[name])
		if err != nil {
			return fmt.Errorf("filters.%s: %w", name, err)
		}
		p.filters[name], p.run.Filters[name] = built, built.Filter
	}
	if err := b.rooms(old); err != nil {
		return err
	}
	for i, cfg := range p.cfg.Routes {
		built, err := b.route(cfg, old.byName[cfg.Name])
		if err == nil {
			err = p.add(built)
		}
		if err != nil {
			return fmt.Errorf("routes[%d]: %w", i, err)
		}
	}
	return nil
}

func (p *policy) add(rt *route) error {
	p.routes = append(p.routes, rt)
	p.byName[rt.Name] = rt
	for _, l := range rt.limits {
		if p.limits[l.ID] == nil || l.Set == charge.Real {
			p.limits[l.ID] = l
		}
	}
	return p.run.Add(rt.run)
}

func (p *policy) commit() {
	for _, change := range p.onCommit {
		change()
	}
	p.onCommit = nil

	var lag time.Duration
	for _, b := range p.cfg.Backends {
		lag = max(lag, b.ReplicaLag) // a write cannot know which backends its readers use
	}
	p.gateway.cache.SetReplicaLag(lag)
}

// builder makes the parts of a policy. Each of its methods takes the part's
// predecessor, which may be nil.
type builder struct {
	policy *policy
	later  func(change func())
}
