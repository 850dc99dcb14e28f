package chain

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/queue"
)

const (
	watchEvery = 100 * time.Millisecond
	askEvery   = 500 * time.Millisecond
	// An answer counts for this long, and so does a write's wish for one.
	healthLasts = 3 * askEvery
)

// health is what a backend's health path has said. The path is asked only while
// the breaker is not closed, a write waits for a good sign, or an answer is in doubt.
type health struct {
	wantedAt, goodAt atomic.Pointer[time.Time]
	// probing says that the breaker is not closed, and waits for the path.
	probing atomic.Bool
	// useless says that the path cannot be asked, or is a wrong one.
	useless atomic.Bool

	mu      sync.Mutex
	checkup *checkup // the latest, or nil
}

func isRecent(at *atomic.Pointer[time.Time]) bool {
	last := at.Load()
	return last != nil && time.Since(*last) < healthLasts
}

func (h *health) isGood() bool {
	h.wantedAt.Store(new(time.Now()))
	return isRecent(&h.goodAt) && !h.probing.Load()
}

// awaitsProbe reports whether the backend's breaker is to be closed by its health path, and not by a write. v may be nil.
func (v *Backend) awaitsProbe() bool {
	return v != nil && v.health.probing.Load() && !v.health.useless.Load()
}

func (e *Engine) watchHealth(ctx context.Context, v *Backend) {
	ticks := time.NewTicker(watchEvery)
	defer ticks.Stop()
	for asked := (time.Time{}); ; {
		select {
		case <-ticks.C:
		case <-ctx.Done():
			return
		}
		closed := v.breakerClosed()
		v.health.probing.Store(!closed)
		if time.Since(asked) >= askEvery && (!closed || isRecent(&v.health.wantedAt)) && e.checkHealth(ctx, v, !closed) {
			asked = time.Now()
			v.health.probing.Store(!v.breakerClosed())
		}
	}
}

// checkHealth asks the path, and reports whether it has. A closed breaker is not
// told of the answer: the path may fail for a reason that harms no route.
func (e *Engine) checkHealth(ctx context.Context, v *Backend, asProbe bool) bool {
	server := e.serverAt(v.URL)
	if server == nil {
		v.health.useless.Store(true)
		return false
	}
	var result admit.Result
	if asProbe {
		permit := new(admit.Permit)
		if v.Enforced.Guards.Admit(ctx, admit.Request{Priority: queue.Critical}, permit) != nil {
			return false
		}
		defer func() { permit.Done(result) }()
		ctx = context.WithValue(ctx, permitKey{e}, permit) // so that a guard in its handler lets it through
	}

	result = e.getHealth(ctx, server, v)
	wrongPath := result.Status/100 == 4 && result.Status != http.StatusTooManyRequests
	if was := v.health.useless.Swap(wrongPath); wrongPath && !was {
		e.Log.Warn("the backend's health path says nothing of its health; name one that needs no credentials", "backend", v.Name, "path", v.Health, "status", result.Status)
	}
	if result.Status < http.StatusBadRequest && !result.Broke && !result.TimedOut {
		v.health.goodAt.Store(new(time.Now()))
	} else {
		v.health.goodAt.Store(nil)
	}
	result.Skipped = result.Skipped || result.Status/100 == 4
	return true
}

// serverAt returns the proxy's way to a backend, or else the application's server. It is nil if there is none yet.
func (e *Engine) serverAt(backend *url.URL) http.Handler {
	forward := e.forward.Load()
	if forward == nil || backend == nil {
		return e.Server.Handler()
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if (*forward)(w, r, backend) != nil {
			w.WriteHeader(http.StatusBadGateway)
		}
	})
}

func (e *Engine) getHealth(ctx context.Context, server http.Handler, v *Backend) admit.Result {
	bounded, cancel := context.WithTimeout(e.Server.Context(ctx), v.Timeout)
	defer cancel()
	target, _ := url.ParseRequestURI(v.Health) // the config's check has parsed it
	r := &http.Request{
		Method: http.MethodGet, URL: target, RequestURI: v.Health, Host: cmp.Or(v.URL, &url.URL{Host: "localhost"}).Host, RemoteAddr: "127.0.0.1:0",
		Header: http.Header{"User-Agent": {"snowshed-health"}}, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Body: http.NoBody,
	}
	w := message.NewRecorder(nil, 0)
	trip := e.Send(Probe, server, w, r.WithContext(bounded), target.EscapedPath())
	return admit.Result{Status: cmp.Or(w.Status(), http.StatusOK), Broke: trip.Panic != nil, TimedOut: bounded.Err() != nil, Skipped: ctx.Err() != nil}
}
