package chain

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/snowshed/snowshed/gateway/internal/deferred"
	"github.com/snowshed/snowshed/internal/journal"
	"github.com/snowshed/snowshed/writebehind"
)

// ErrNoRedis refuses a route that defers.
var ErrNoRedis = errors.New("defer: keeps writes in Redis until they are applied, and there is no Redis; add a redis section")

// startJournal opens the journal of deferred writes under the first policy that has a secret.
func (e *Engine) startJournal(p *Policy) {
	if p.Keys == nil || e.Link == nil || e.Journal.Load() != nil {
		return
	}
	none := deferred.NewKeys()
	e.Journal.Store(deferred.Start(deferred.Config{
		Link: e.Link, Logger: e.Log, Routes: e.deferringRoutes, Ready: e.ready, Workers: e.replayWorkers, Send: e.replay,
		Keys:  func() *deferred.Keys { return cmp.Or(e.Policy.Load().Keys, none) },
		Terms: e.termsOf,
	}))
}

func (e *Engine) termsOf(route string) journal.Terms {
	if rt := e.RouteNamed(route); rt != nil && rt.Defer != nil {
		return rt.Defer.Terms
	}
	return journal.Terms{}
}

func (e *Engine) deferringRoutes() (names []string) {
	for _, rt := range e.Routes() {
		if rt.Defer != nil {
			names = append(names, rt.Name)
		}
	}
	return names
}

func (e *Engine) attachedDefers() bool {
	return slices.ContainsFunc(e.allAttached(), func(a *Attached) bool { return a.Defers })
}

// Journals names the routes that defer, and those that are gone while their writes are not.
func (e *Engine) Journals() []string {
	if stage := e.Journal.Load(); stage != nil {
		return append(stage.Holding(), e.deferringRoutes()...)
	}
	return nil
}

// RouteJournal is one of Journals, as a gateway.Journal.
type RouteJournal struct {
	Engine *Engine
	Name   string
}

// Backlog makes no call to Redis.
func (j RouteJournal) Backlog() writebehind.Backlog {
	b := writebehind.Backlog(j.Engine.Journal.Load().Backlog(j.Name))
	if j.Engine.Server.Handler() == nil {
		b.HeldUp = "there is no server to replay through; call Replay"
	}
	return b
}

// SetAside lists the writes that are no longer tried.
func (j RouteJournal) SetAside(ctx context.Context, after string, limit int) ([]writebehind.SetAside, error) {
	records, err := j.Engine.Journal.Load().SetAside(ctx, j.Name, after, limit, j.Engine.Policy.Load().Proxies)
	list := make([]writebehind.SetAside, len(records))
	for i, r := range records {
		list[i] = writebehind.SetAside(r)
	}
	return list, err
}

// Retry puts writes that were set aside back in line.
func (j RouteJournal) Retry(ctx context.Context, ids ...string) (int, error) {
	return j.Engine.Journal.Load().Retry(ctx, j.Name, ids...)
}

// Drop deletes writes that were set aside.
func (j RouteJournal) Drop(ctx context.Context, ids ...string) (int, error) {
	return j.Engine.Journal.Load().Drop(ctx, j.Name, ids...)
}
