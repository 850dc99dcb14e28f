package chain

import (
	"cmp"
	"context"
	"io"
	"iter"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/wait"
)

const (
	warmWorkers = 4
	// A request that the backend has no room for is tried again, ever more patiently.
	warmTries      = 8
	firstWarmPause = 50 * time.Millisecond
)

// Warm sends requests through server, a few at a time, until they or ctx end. It tells done how each went, one call at a time.
func (e *Engine) Warm(ctx context.Context, server http.Handler, requests iter.Seq[*http.Request], done func(ok bool)) {
	e.warming.Add(1)
	defer e.warming.Add(-1)
	var mu sync.Mutex
	var running errgroup.Group
	running.SetLimit(warmWorkers)
	for r := range requests {
		if ctx.Err() != nil {
			break
		}
		running.Go(func() error {
			ok := e.warmOne(ctx, server, r)
			mu.Lock()
			defer mu.Unlock()
			done(ok)
			return nil
		})
	}
	_ = running.Wait() // none returns an error
}

// Warming reports whether a Warm is under way.
func (e *Engine) Warming() bool { return e.warming.Load() > 0 }

func (e *Engine) warmOne(ctx context.Context, server http.Handler, r *http.Request) (ok bool) {
	own, cancel := context.WithCancel(r.Context()) // which may hold an Identity
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	for try, pause := 1, firstWarmPause; ; try, pause = try+1, 2*pause {
		w, sent := message.NewRecorder(nil, 0), r.Clone(own)
		sent.RequestURI, sent.Body = r.URL.RequestURI(), cmp.Or[io.ReadCloser](r.Body, http.NoBody)
		trip := e.Send(WarmUp, server, w, sent, r.URL.EscapedPath())
		switch res := trip.Result; {
		case trip.Panic != nil:
			return false
		case res == nil || res.Reason == "":
			return w.Status() < http.StatusBadRequest
		case try == warmTries, res.Reason != admit.OverRate && res.Reason != admit.QueueFull:
			return false
		}
		if !wait.Sleep(ctx, pause) {
			return false
		}
	}
}
