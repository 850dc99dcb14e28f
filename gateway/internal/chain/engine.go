package chain

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/accesslog"
	"github.com/snowshed/snowshed/gateway/internal/appserver"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/deferred"
	"github.com/snowshed/snowshed/gateway/internal/idempotency"
	"github.com/snowshed/snowshed/gateway/internal/invoke"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/limiter"
)

// An Engine is what all of a gateway's runs share, through any number of reloads.
// Set the fields of its stages and call Use before the first request. It is safe for concurrent use.
type Engine struct {
	Log       *slog.Logger
	Link      *redisio.Link // nil without Redis
	Limiter   *limiter.Limiter
	AccessLog *accesslog.Log
	Cache     *httpcache.Cache
	Top       *charge.Top
	Answers   *idempotency.Store

	Policy   atomic.Pointer[Policy]
	Switches atomic.Pointer[Switches] // nil while no control is in force
	// Journal is nil until there is a secret. It needs no route that defers, since
	// the writes of one that has been removed must still be replayed or shown.
	Journal atomic.Pointer[deferred.Stage]
	Server  appserver.Server
	// OwnPages says that some route, of any config so far or in Go, has had Route.OwnPages.
	OwnPages atomic.Bool

	buffers   message.Buffers
	calls     invoke.Pool
	refreshes *workers
	lookups   *workers
	probers   *workers
	warming   atomic.Int32
	replaying atomic.Int32
	// forward is the proxy's way to a backend, and nil in an application.
	forward atomic.Pointer[func(http.ResponseWriter, *http.Request, *url.URL) error]

	attachedMu sync.Mutex
	attached   []*Attached

	observersMu sync.Mutex
	observers   atomic.Pointer[[]*Observer]
}

// NewEngine returns one that has no stages yet.
func NewEngine(log *slog.Logger) *Engine {
	return &Engine{Log: log, Top: charge.NewTop(), refreshes: newWorkers(maxRefreshes), lookups: newWorkers(maxLookups), probers: newWorkers(maxProbers)}
}

// Use puts p in force, and stops what only the policy before it needed. Calls must not overlap.
func (e *Engine) Use(p *Policy) {
	for _, b := range p.Backends {
		b.monitor = e.newMonitor(b)
	}
	old := e.Policy.Swap(p)
	close(p.inForce)
	for _, b := range p.Backends {
		e.watch(p.life, b)
	}
	e.startJournal(p)
	if old != nil {
		old.Retire(p)
	}
}

// Stop ends the work in the background, and waits for it while ctx allows. The stages that it uses must still be running.
func (e *Engine) Stop(ctx context.Context) (err error) {
	e.probers.stop(ctx)
	e.Answers.Close()
	if stage := e.Journal.Load(); stage != nil {
		if err = stage.Shutdown(ctx); err != nil {
			err = fmt.Errorf("a replay is still running: %w", err)
		}
	}
	e.refreshes.stop(ctx)
	// Nothing is lost with a lookup, so one that ignores its context must not hold up a deploy.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	e.lookups.stop(ctx)
	return err
}

// An Observer is given the Result of each client's request, on that request's goroutine.
type Observer func(*http.Request, Result)

// Observe adds an observer until stop is called.
func (e *Engine) Observe(observer Observer) (stop func()) {
	e.editObservers(func(all []*Observer) []*Observer { return append(all, &observer) })
	return func() {
		e.editObservers(func(all []*Observer) []*Observer {
			return slices.DeleteFunc(all, func(o *Observer) bool { return o == &observer })
		})
	}
}

func (e *Engine) editObservers(edit func([]*Observer) []*Observer) {
	e.observersMu.Lock()
	defer e.observersMu.Unlock()
	all := edit(slices.Clone(*cmp.Or(e.observers.Load(), new([]*Observer))))
	if len(all) == 0 {
		e.observers.Store(nil)
	} else {
		e.observers.Store(&all)
	}
}
