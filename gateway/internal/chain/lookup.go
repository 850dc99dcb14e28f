package chain

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/identify"
	"github.com/snowshed/snowshed/gateway/internal/invoke"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/httpcache"
)

// Lookups say how the application is asked who a caller is: by Func, or else by a GET of Ask.
type Lookups struct {
	Func   func(*http.Request) (client.Identity, error)
	Ask    *url.URL
	Fields identify.Fields
	// Backend is nil if the lookups pass no gates.
	Backend *Backend
	// Patience is the backend's timeout and the wait in its queue.
	Patience time.Duration
}

// lookupRoute is the name under which a backend blames lookups, and learns their cost.
const lookupRoute = "identity lookup"

// Lookup returns a call like any other to the lookups' backend, which holds nothing of the run.
func (q *run) Lookup() identify.Lookup {
	e, policy, mode := q.engine, q.route.Policy, q.route.Mode
	how, b := &policy.Lookups, policy.Lookups.Backend
	server := q.serverAt(b.address())

	req := admit.Request{Route: lookupRoute, Priority: q.route.Priority, Caller: q.client.Address(), FairKey: q.client.Address()}
	lookup := identify.Lookup{Timeout: how.Patience}
	if b != nil && mode == Enforce {
		lookup.Refusal = b.Enforced.Guards.Refusal(req)
	}
	lookup.Run = func(r *http.Request, known bool) (who client.Identity, err error) {
		ctx, result := e.Server.Context(r.Context()), admit.Result{Broke: true}
		if b != nil {
			call := &Guarded{}
			req.MayWait = !known
			if ctx, err = e.admitTo(ctx, b, mode, req, call); err != nil {
				return who, err
			}
			call.atTimeout(call.held.Report)
			defer func() { call.Done(result) }()
		}
		who, err = e.ask(how, server, r.WithContext(ctx))
		answered := err == nil || errors.Is(err, identify.ErrNoIdentity)
		if answered && who.ID == "" && known && b.hasPath() && e.checkUp(b, server).IsDown() {
			answered, err = false, errDenied
		}
		if answered {
			result = admit.Result{Skipped: who.ID == ""} // a malformed token may never have reached the database
		} else {
			result.Err = fmt.Errorf("%s: %s", lookupRoute, err.Error()) // its text alone, since its kind must not excuse it
		}
		return who, err
	}
	return lookup
}

// ask calls the application.
func (e *Engine) ask(how *Lookups, server http.Handler, r *http.Request) (who client.Identity, err error) {
	defer func() { err = cmp.Or(e.logPanic(recover(), r), err) }()
	if how.Func != nil {
		who, err = how.Func(r)
		// A no must not pass for an outage, nor a timeout for a no.
		if err == nil && who.ID == "" || errors.Is(err, sql.ErrNoRows) || errors.Is(err, httpcache.ErrNotFound) {
			return client.Identity{}, r.Context().Err()
		}
		return who, err
	}
	if server == nil {
		return who, errors.New("there is no server to ask; call Replay with it")
	}
	r.URL, r.RequestURI = new(*how.Ask), how.Ask.RequestURI()
	w := message.NewRecorder(nil, identify.MaxAnswer)
	trip := e.Send(Probe, server, w, r, r.URL.EscapedPath())
	if err := cmp.Or(trip.Panic, r.Context().Err(), cmp.Or(trip.Result, &Result{}).Err); err != nil {
		return who, err
	}
	return how.Fields.InAnswer(w.Answer(true))
}

// serverAt is Engine.serverAt, or else the server that the request came in by.
func (q *run) serverAt(backend *url.URL) http.Handler {
	server, own := q.engine.serverAt(backend), q.engine.Server.Learn(q.client.HTTP)
	switch {
	case server != nil:
		return server
	case own != nil:
		return cmp.Or[http.Handler](own.Handler, http.DefaultServeMux)
	}
	return applicationOf(q.handler)
}

// applicationOf is for a request that came by no http.Server, as in a test. It may return nil.
func applicationOf(h invoke.Handler) http.Handler {
	switch h := h.(type) {
	case *further:
		return applicationOf(h.handler)
	case interface{ Application() http.Handler }:
		return h.Application()
	}
	return nil
}

// Background runs a lookup until the gateway stops, and reports false if too many are running.
func (e *Engine) Background(work func(context.Context)) bool { return e.lookups.try(work) }
