package gateway

import (
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/internal/pattern"
)

// policy is one Config made ready to run. Requests only read it.
type policy struct {
	gateway  *Gateway
	cfg      Config
	proxies  *client.Proxies
	clients  charge.Clients
	backends map[string]*backend
	filters  map[string]*filter
	limits   map[string]*charge.Limit
	pages    *respond.Pages

	routes     []*route
	byName     map[string]*route
	byTemplate map[string][]*route
	byPath     pattern.Router[*route]
	catchAlls  pattern.Router[*route]

	// onCommit changes what is shared with the old policy, once nothing can fail.
	onCommit []func()
	live     chan struct{} // closed once requests can see it
	checked  atomic.Bool   // the server's routes have been compared with these
}

func newPolicy(g *Gateway, cfg Config) *policy {
	return &policy{
		gateway:    g,
		cfg:        cfg,
		live:       make(chan struct{}),
		backends:   map[string]*backend{},
		filters:    map[string]*filter{},
		limits:     map[string]*charge.Limit{},
		pages:      newPages(cfg),
		byName:     map[string]*route{},
		byTemplate: map[string][]*route{},
	}
}

// newPages prepares the refusals that a flood asks for.
func newPages(cfg Config) *respond.Pages {
	pages := &respond.Pages{CORS: (*respond.CORS)(cfg.CORS)}
	if render := cfg.Render; render != nil {
		pages.Render = func(w http.ResponseWriter, r *http.Request, refusal respond.Refusal) {
			render(w, r, Refusal{Status: refusal.Status, Message: refusal.Message, Reason: Reason(refusal.Reason), RetryAfter: refusal.RetryAfter})
		}
	}
	pages.Prepare(http.StatusServiceUnavailable, cfg.Busy.Message)
	pages.Prepare(http.StatusTooManyRequests, limitedMessage)
	pages.Prepare(http.StatusNotFound, notFoundMessage)
	return pages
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
	}
	for name, cfg := range p.cfg.Filters {
		built, err := b.filter(name, cfg, old.filters[name])
		if err != nil {
			return fmt.Errorf("filters.%s: %w", name, err)
		}
		p.filters[name] = built
	}
	for i, cfg := range p.cfg.Routes {
		built, err := b.route(cfg, old.byName[cfg.Name])
		if err != nil {
			return fmt.Errorf("routes[%d]: %w", i, err)
		}
		p.add(built)
	}
	return nil
}

func (p *policy) add(rt *route) {
	p.routes = append(p.routes, rt)
	p.byName[rt.Name] = rt
	p.byTemplate[rt.match.Path] = append(p.byTemplate[rt.match.Path], rt)
	p.byPath.Add(rt.match, rt)
	for _, l := range rt.limits {
		if p.limits[l.ID] == nil || l.Set == charge.Real {
			p.limits[l.ID] = l
		}
	}
	if rt.catchesAll() {
		p.catchAlls.Add(rt.match, rt)
	}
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

// forTemplate finds the route written for a template that a framework matched.
func (p *policy) forTemplate(method, template string) *route {
	routes := p.byTemplate[template]
	for _, wanted := range pattern.MethodsFor(method) {
		if i := slices.IndexFunc(routes, func(rt *route) bool { return rt.match.Method == wanted }); i >= 0 {
			return routes[i]
		}
	}
	return nil
}

// builder makes the parts of a policy. Each of its methods takes the part's
// predecessor, which may be nil.
type builder struct {
	policy *policy
	later  func(change func())
}
