package gateway

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/snowshed/snowshed/gateway/internal/deferred"
	"github.com/snowshed/snowshed/gateway/internal/idempotency"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/seal"
	"github.com/snowshed/snowshed/writebehind"
)

// writeStages is what idempotency and defer keep across reloads.
type writeStages struct {
	buffers message.Buffers
	answers *idempotency.Store
	// stage is nil until there is a secret. It needs no route that defers, since
	// the writes of one that has been removed must still be replayed or shown.
	stage  atomic.Pointer[deferred.Stage]
	keys   atomic.Pointer[seal.Keys]
	server atomic.Pointer[http.Handler]
	warned atomic.Bool
	// successes holds, by route, its backend's count of them at its last replay.
	successes sync.Map
	added     sync.Map // of Journal, by name
}

// applyToWrites follows each new policy.
func (g *Gateway) applyToWrites(p *policy) {
	w := &g.writes
	w.keys.Store(new(seal.New(p.cfg.Secret...)))
	if len(p.cfg.Secret) == 0 || g.link == nil || w.stage.Load() != nil {
		return
	}
	w.stage.Store(deferred.Start(deferred.Config{
		Link: g.link, Logger: g.log, Keys: func() seal.Keys { return *w.keys.Load() },
		Routes: g.deferringRoutes, Workers: g.replayWorkers, Send: g.replay,
	}))
}

func (w *writeStages) shutdown(ctx context.Context) error {
	if w.answers != nil {
		w.answers.Close()
	}
	if stage := w.stage.Load(); stage != nil {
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
	if stage := g.writes.stage.Load(); stage != nil {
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
		Stored: b.Stored, Refused: b.Refused, Applied: b.Applied, Warnings: j.stage.Warnings(),
	}
	if rt := j.gateway.routeNamed(j.name); rt != nil && rt.Defer != nil {
		backlog.Max = rt.Defer.Max
	}
	if j.gateway.writes.server.Load() == nil {
		backlog.HeldUp = "there is no server to replay through; call Replay"
	}
	return backlog
}

func (j routeJournal) SetAside(ctx context.Context, after string, limit int) ([]writebehind.SetAside, error) {
	records, err := j.stage.SetAside(ctx, j.name, after, limit)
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
