package chain

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/accesslog"
	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/deferred"
	"github.com/snowshed/snowshed/gateway/internal/idempotency"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/room"
)

// An Engine is what all of a gateway's runs share, through any number of reloads.
// Set its fields and its Policy before the first request. It is safe for concurrent use.
type Engine struct {
	Log       *slog.Logger
	AccessLog *accesslog.Log
	Cache     *httpcache.Cache
	Top       *charge.Top
	Answers   *idempotency.Store

	Policy   atomic.Pointer[Policy]
	Switches atomic.Pointer[Switches] // nil while no control is in force
	// Journal is nil until there is a secret. It needs no route that defers, since
	// the writes of one that has been removed must still be replayed or shown.
	Journal atomic.Pointer[deferred.Stage]
	Server  Server
	// OwnPages says that some route, of any config so far or in Go, has had Route.OwnPages.
	OwnPages atomic.Bool

	buffers   message.Buffers
	refreshes workers
	lookups   workers
	vitals    allVitals
	replaying atomic.Int32
	// forward is the proxy's way to a backend, and nil in an application.
	forward atomic.Pointer[func(http.ResponseWriter, *http.Request, *url.URL) error]

	observersMu sync.Mutex
	observers   atomic.Pointer[[]*Observer]
}

// Switches are an operator's controls, in the forms that the steps read.
type Switches struct {
	Gates  admit.Switches
	Limits charge.Overrides
	Rooms  map[string]room.Control
}

// GateSwitches returns nil if there are none.
func (e *Engine) GateSwitches() *admit.Switches {
	if s := e.Switches.Load(); s != nil {
		return &s.Gates
	}
	return nil
}

// LimitSwitches returns nil if there are none.
func (e *Engine) LimitSwitches() *charge.Overrides {
	if s := e.Switches.Load(); s != nil {
		return &s.Limits
	}
	return nil
}

// StopBackground cancels the refreshes and the lookups, and waits for them while ctx allows.
func (e *Engine) StopBackground(ctx context.Context) {
	e.refreshes.stop(ctx)
	// Nothing is lost with a lookup, so one that ignores its context must not hold up a deploy.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	e.lookups.stop(ctx)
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
