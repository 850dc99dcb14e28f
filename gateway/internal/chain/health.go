package chain

import (
	"cmp"
	"context"
	"net/http"
	"net/url"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/health"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/queue"
)

// This file joins a backend's health.Monitor to its gates and to the server.

func (e *Engine) newMonitor(b *Backend) *health.Monitor {
	return &health.Monitor{
		Backend: b.Enforced.Backend, OpenFor: b.OpenFor, HasPath: b.Health != "", Background: e.Background,
		OnWrongPath: func(status int) {
			e.Log.Warn("the backend's health path says nothing of its health; name one that needs no credentials", "backend", b.Name, "path", b.Health, "status", status)
		},
	}
}

// watch lets b's monitor ask its health path until life ends.
func (e *Engine) watch(life context.Context, b *Backend) {
	ask := func(ctx context.Context, asProbe bool) int { return e.askHealth(ctx, e.serverAt(b.URL), b, asProbe) }
	if b.hasPath() {
		e.probers.try(func(context.Context) { b.monitor.Watch(life, ask) })
	}
}

// checkUp asks b's health path through server, which may be nil.
func (e *Engine) checkUp(b *Backend, server http.Handler) *health.Checkup {
	return b.monitor.Check(func(ctx context.Context, asProbe bool) int { return e.askHealth(ctx, server, b, asProbe) })
}

// askHealth is a health.Ask.
func (e *Engine) askHealth(ctx context.Context, server http.Handler, b *Backend, asProbe bool) (status int) {
	if server == nil {
		return health.NoServer
	}
	var result admit.Result
	if asProbe {
		permit := new(admit.Permit)
		if b.Enforced.Guards.Admit(ctx, admit.Request{Priority: queue.Critical, Probe: true}, permit) != nil {
			return health.Refused
		}
		defer func() { permit.Done(result) }()
		ctx = context.WithValue(ctx, permitKey{e}, permit) // so that a guard in its handler lets it through
	}

	bounded, cancel := context.WithTimeout(e.Server.Context(ctx), b.Timeout)
	defer cancel()
	target, _ := url.ParseRequestURI(b.Health) // the config's check has parsed it
	r := &http.Request{
		Method: http.MethodGet, URL: target, RequestURI: b.Health, Host: cmp.Or(b.URL, &url.URL{Host: "localhost"}).Host, RemoteAddr: "127.0.0.1:0",
		Header: http.Header{"User-Agent": {"snowshed-health"}}, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Body: http.NoBody,
	}
	w := message.NewRecorder(nil, 0)
	trip := e.Send(Probe, server, w, r.WithContext(bounded), target.EscapedPath())

	status = cmp.Or(w.Status(), http.StatusOK)
	result = admit.Result{Status: status, Broke: trip.Panic != nil, TimedOut: bounded.Err() != nil, Skipped: ctx.Err() != nil || status/100 == 4}
	if result.Broke || result.TimedOut {
		return http.StatusServiceUnavailable
	}
	return status
}

// serverAt returns the proxy's way to a backend, or else the application's server. It is for Send, and nil if there is none yet.
func (e *Engine) serverAt(backend *url.URL) http.Handler {
	forward := e.forward.Load()
	if forward == nil || backend == nil {
		return e.Server.Handler()
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := (*forward)(w, r, backend); err != nil {
			r.Context().Value(errandKey{e}).(*errand).result.Store(&Result{Call: Errored, Err: err})
			w.WriteHeader(http.StatusBadGateway)
		}
	})
}
