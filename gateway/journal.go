package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/snowshed/snowshed/gateway/internal/deferred"
	"github.com/snowshed/snowshed/writebehind"
)

var errNoRedis = errors.New("defer: keeps writes in Redis until they are applied, and there is no Redis; add a redis section")

// writeStages is what defer keeps across reloads.
type writeStages struct {
	keys  atomic.Pointer[deferred.Keys]
	added sync.Map // of Journal, by name
}

// applyToWrites follows each new policy.
func (g *Gateway) applyToWrites(p *policy) {
	w := &g.writes
	w.keys.Store(deferred.NewKeys(p.cfg.Secret...))
	g.engine.SetVitals(p.vitals())
	if len(p.cfg.Secret) == 0 || g.link == nil || g.engine.Journal.Load() != nil {
		return
	}
	g.engine.Journal.Store(deferred.Start(deferred.Config{
		Link: g.link, Logger: g.log, Keys: w.keys.Load, Routes: g.deferringRoutes, Durability: g.durabilityOf,
		Ready: g.readyForReplay, Workers: g.replayWorkers, Send: g.replay,
	}))
}

func (g *Gateway) stopWrites(ctx context.Context) error {
	g.engine.StopProbes(ctx)
	if g.engine.Answers != nil {
		g.engine.Answers.Close()
	}
	if stage := g.engine.Journal.Load(); stage != nil {
		if err := stage.Shutdown(ctx); err != nil {
			return fmt.Errorf("gateway: a replay is still running: %w", err)
		}
	}
	return nil
}

func (g *Gateway) deferringRoutes() (names []string) {
	for _, rt := range slices.Concat(g.policy.Load().routes, g.attachedRoutes()) {
		if rt.Defer != nil {
			names = append(names, rt.Name)
		}
	}
	return names
}

// A Journal holds writes that have been accepted and not yet applied: those of
// a route that defers, or of a writebehind.Writer, which describes the methods.
type Journal interface {
	Backlog() writebehind.Backlog
	SetAside(ctx context.Context, after string, limit int) ([]writebehind.SetAside, error)
	Retry(ctx context.Context, ids ...string) (int, error)
	Drop(ctx context.Context, ids ...string) (int, error)
}

// AddJournal shows a writebehind.Writer in the status, the metrics and the
// admin API. It stays the application's to shut down, before the gateway.
func (g *Gateway) AddJournal(j Journal) error {
	name := j.Backlog().Name
	if _, taken := g.writes.added.Load(name); taken || g.hasRoute(name) {
		return fmt.Errorf("gateway: a journal or a route is named %q already", name)
	}
	g.writes.added.Store(name, j)
	return nil
}

// Journal returns the journal of a name in Status.Journals, or nil.
func (g *Gateway) Journal(name string) Journal { return g.journals()[name] }

func (g *Gateway) backlogs() (all []writebehind.Backlog) {
	journals := g.journals()
	for _, name := range sortedNames(journals) {
		all = append(all, journals[name].Backlog())
	}
	return all
}

// journals includes those of routes that are gone, while they hold writes.
func (g *Gateway) journals() map[string]Journal {
	byName := map[string]Journal{}
	for name, j := range g.writes.added.Range {
		byName[name.(string)] = j.(Journal)
	}
	if stage := g.engine.Journal.Load(); stage != nil {
		for _, name := range append(stage.Holding(), g.deferringRoutes()...) {
			byName[name] = routeJournal{g, stage, name}
		}
	}
	return byName
}

// routeJournal is one route's part of the journal of deferred writes.
type routeJournal struct {
	gateway *Gateway
	stage   *deferred.Stage
	name    string
}

func (j routeJournal) Backlog() writebehind.Backlog {
	b := j.stage.Backlog(j.name)
	backlog := writebehind.Backlog{
		Name: j.name, Waiting: b.Waiting, Age: b.Age, SetAside: b.SetAside,
		Stored: b.Stored, Refused: b.Refused, Applied: b.Applied, Lost: b.Lost, LostAt: b.LostAt,
		Warnings: j.stage.Warnings(j.name), HeldUp: b.HeldUp, Unknown: b.Unknown,
	}
	if rt := j.gateway.routeNamed(j.name); rt != nil && rt.Defer != nil {
		backlog.Max = rt.Defer.Max
	}
	if j.gateway.engine.Server.Handler() == nil {
		backlog.HeldUp = "there is no server to replay through; call Replay"
	}
	return backlog
}

func (j routeJournal) SetAside(ctx context.Context, after string, limit int) ([]writebehind.SetAside, error) {
	records, err := j.stage.SetAside(ctx, j.name, after, limit, j.gateway.policy.Load().run.Proxies)
	list := make([]writebehind.SetAside, len(records))
	for i, r := range records {
		list[i] = writebehind.SetAside(r)
	}
	return list, err
}

func (j routeJournal) Retry(ctx context.Context, ids ...string) (int, error) {
	return j.stage.Retry(ctx, j.name, ids...)
}

func (j routeJournal) Drop(ctx context.Context, ids ...string) (int, error) {
	return j.stage.Drop(ctx, j.name, ids...)
}
