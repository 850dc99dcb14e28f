package gateway

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/snowshed/snowshed/breaker"
	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/deferred"
	"github.com/snowshed/snowshed/gateway/internal/identify"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/bloom"
	"github.com/snowshed/snowshed/queue"
	"github.com/snowshed/snowshed/room"
)

// policy is one Config beside what has been compiled from it. The methods that build a part take its predecessor, which may be nil.
type policy struct {
	*chain.Policy
	gateway *Gateway
	cfg     Config
}

// apply makes cfg the policy in force, taking over what it can from old.
func (g *Gateway) apply(cfg Config, old *chain.Policy) error {
	p := &policy{Policy: g.engine.NewPolicy(), gateway: g, cfg: cfg}
	if err := p.build(old); err != nil {
		p.Retire(old)
		return err
	}
	p.Commit()
	g.policy.Store(p)
	g.engine.Use(p.Policy)
	return nil
}

func (p *policy) build(old *chain.Policy) (err error) {
	cfg := &p.cfg
	p.Mode, p.Credentials, p.MinimalHeaders = chain.Mode(cfg.Mode), message.Credentials(cfg.Credentials), cfg.MinimalHeaders
	p.ReceiptPath, p.Logging, p.Pages = cmp.Or(cfg.ReceiptPath, defaultReceiptPath), cfg.AccessLog.compile(), cfg.compilePages()
	if len(cfg.Secret) > 0 {
		p.Keys = deferred.NewKeys(cfg.Secret...)
	}
	if err := p.buildClients(); err != nil {
		return err
	}
	var lag time.Duration
	for name, b := range cfg.Backends {
		p.Backends[name], err = p.backend(name, b, old.Backends[name])
		if err != nil {
			return fmt.Errorf("backends.%s: %w", name, err)
		}
		lag = max(lag, b.ReplicaLag) // a write cannot know which backends its readers use
	}
	p.OnCommit(func() { p.Engine.Cache.SetReplicaLag(lag) })
	if err := p.buildIdentity(); err != nil {
		return fmt.Errorf("identity: %w", err)
	}
	for name, f := range cfg.Filters {
		filter := bloom.Config{Name: name, Capacity: f.Capacity, FalsePositives: f.FalsePositives, RebuildEvery: f.RebuildEvery, IDs: f.IDs}
		if err := p.AddFilter(filter, f.URL, old.Filters[name]); err != nil {
			return fmt.Errorf("filters.%s: %w", name, err)
		}
	}
	for name, r := range cfg.Rooms {
		line := room.Config{Name: name, Rate: charge.PerSecond(r.Rate), Burst: r.Burst, Session: r.Session, PerAddress: r.PerAddress, Secrets: cfg.Secret}
		if err := p.AddRoom(line, old.Rooms[name]); err != nil {
			return fmt.Errorf("rooms.%s: %w", name, err)
		}
	}
	for i, route := range cfg.Routes {
		built, err := p.route(route, old.Route(route.Name))
		if err == nil {
			err = p.Add(built)
		}
		if err != nil {
			return fmt.Errorf("routes[%d]: %w", i, err)
		}
	}
	return nil
}

// buildClients compiles what holds for clients on every route.
func (p *policy) buildClients() (err error) {
	cfg := p.cfg
	p.Proxies, err = client.NewProxies(cfg.TrustedProxies, cfg.ClientIPHeader, p.Engine.Log)
	if err != nil {
		return fmt.Errorf("trusted_proxies: %w", err)
	}
	p.Clients = charge.Clients{Blocks: p.gateway.blocks, Top: p.Engine.Top}
	p.Clients.Exempt, err = client.ParseRanges(cfg.Exempt)
	if err != nil {
		return fmt.Errorf("exempt: %w", err)
	}
	// A blocked credential is refused also on the routes that do not count by it.
	var keys []string
	for _, rt := range cfg.Routes {
		for _, l := range rt.Limits {
			keys = append(keys, l.Key)
		}
	}
	for _, b := range cfg.Backends {
		keys = append(keys, cmp.Or(b.Queue, &Queue{}).FairBy)
	}
	for _, name := range cfg.Credentials.Headers {
		keys = append(keys, "header:"+name)
	}
	for _, name := range cfg.Credentials.Cookies {
		keys = append(keys, "cookie:"+name)
	}
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if s := client.ParseSelector(key); s.Name != "" && s.Kind != "param" {
			p.Clients.Keys = append(p.Clients.Keys, s)
		}
	}
	return nil
}

func (p *policy) buildIdentity() (err error) {
	s, e := p.cfg.Identity, p.Engine
	credentials := p.Credentials
	if s != nil && s.JWT != nil { // a token is remembered by its request's credentials, so it must be among them
		credentials = credentials.With(client.ParseSelector(s.JWT.From))
	}
	p.Reader = credentials.Reader()
	if s == nil {
		return nil
	}
	cfg := identify.Config{
		Fields: identify.Fields{ID: cmp.Or(s.Header, s.ID), Plan: s.Plan, Priority: s.Priority}, TTL: s.TTL, StaleIfError: s.StaleIfError,
		Credentials: p.Reader, Cache: e.Cache, Counts: p.gateway.lookups, Go: e.Background, Log: e.Log,
	}
	switch {
	case s.Header != "":
		p.Identity = &identify.Header{Config: cfg}
	case s.JWT != nil:
		verify := func(token string, keys []byte) ([]byte, error) {
			return p.cfg.VerifyJWT(token, keys, s.JWT.Issuer, s.JWT.Audience)
		}
		p.Identity = identify.NewJWT(s.JWT.Keys, client.ParseSelector(s.JWT.From), verify, cfg)
	default:
		p.Identity = identify.NewRemembered(s.Ask+" "+s.ID, cfg)
		p.Lookups = chain.Lookups{Fields: cfg.Fields, Backend: p.Backends[s.Backend], Patience: defaultTimeout}
		if b := p.Lookups.Backend; b != nil {
			p.Lookups.Patience = b.Enforced.Wait() + b.Timeout
		}
		if find := p.cfg.Identify; find != nil {
			p.Lookups.Func = func(r *http.Request) (client.Identity, error) {
				who, err := find(r)
				return client.Identity(who), err
			}
		} else {
			p.Lookups.Ask, err = url.ParseRequestURI(s.Ask)
		}
	}
	return err
}

func (p *policy) backend(name string, cfg Backend, old *chain.Backend) (b *chain.Backend, err error) {
	if old == nil {
		old = &chain.Backend{Load: admit.NewLoad(p.Engine.Log.With("backend", name))}
	}
	b = &chain.Backend{
		Name: name, Health: cfg.Health, Timeout: cfg.Timeout, OpenFor: cmp.Or(cfg.Breaker, &Breaker{}).OpenFor, Concurrency: cfg.Concurrency,
		FairBy: client.ParseSelector(cmp.Or(cmp.Or(cfg.Queue, &Queue{}).FairBy, defaultFairBy)), Load: old.Load,
	}
	if cfg.URL != "" {
		b.URL, _ = url.Parse(cfg.URL) // the resolver has parsed it
	}
	b.Enforced, err = p.gates(b, cfg, chain.Enforce, old.Enforced)
	if err == nil {
		b.Shadow, err = p.gates(b, cfg, chain.Shadow, old.Shadow)
	}
	return b, err
}

func (p *policy) gates(b *chain.Backend, of Backend, mode chain.Mode, old chain.Gates) (built chain.Gates, err error) {
	cfg := admit.Config{
		Name: b.Name, Slots: queue.Config{Slots: of.Concurrency, Adaptive: of.Adaptive != nil},
		Failed: of.Failed, Load: b.Load, Log: p.Engine.Log.With("backend", b.Name, "mode", mode),
	}
	if q := of.Queue; q != nil {
		cfg.Slots.Size, cfg.Slots.Wait = q.Size, q.Wait
	}
	if br := of.Breaker; br != nil { // it is not told of Slow, which a route can replace
		cfg.Breaker = &breaker.Config{FailureRatio: br.FailureRatio, MinRequests: br.MinRequests, Window: br.Window, OpenFor: br.OpenFor, Probes: br.Probes}
	}
	if of.Rate.Count > 0 {
		built.Rate, err = charge.New(p.Engine.Limiter, charge.Config{
			ID: "backend#" + b.Name, Set: mode.Buckets(), Key: client.Selector{Kind: "global"}, Rate: of.Rate, Burst: of.Burst,
		})
		if err != nil {
			return built, err
		}
		cfg.Tokens = built.Rate.Rule
	}
	built.Backend, err = admit.NewBackend(cfg, old.Backend)
	if err != nil {
		return built, err
	}
	p.OnCommit(built.Commit)
	built.Guards, err = admit.NewRoute(admit.RouteConfig{
		Backend: built.Backend, Timeout: of.Timeout, Slow: cmp.Or(of.Breaker, &Breaker{}).Slow, Dependency: true, Switches: p.Engine.GateSwitches,
	}, old.Guards)
	return built, err
}
