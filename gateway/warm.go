package gateway

import (
	"context"
	"iter"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/chain"
)

const (
	warmWorkers = 4
	// A request that the backend has no room for is tried again, ever more patiently.
	warmTries      = 8
	firstWarmPause = 50 * time.Millisecond
)

// WarmProgress counts the requests of a warm-up so far.
type WarmProgress struct {
	Done int
	// Failed counts those of Done that got no good answer.
	Failed int
}

// Warm fills the cache by sending requests through server, in which the
// gateway is mounted. They skip the limits and go at low priority, a few at a
// time, through each backend's rate and queue. Each needs the Host that clients
// use. Status is not Ready until Warm returns, which it does early, with an
// error, if ctx ends. report, if not nil, is called after each request.
func (g *Gateway) Warm(ctx context.Context, server http.Handler, requests iter.Seq[*http.Request], report func(WarmProgress)) (WarmProgress, error) {
	g.warming.Add(1)
	defer g.warming.Add(-1)

	var (
		mu      sync.Mutex
		total   WarmProgress
		workers errgroup.Group
	)
	workers.SetLimit(warmWorkers)
	for r := range requests {
		if ctx.Err() != nil {
			break
		}
		workers.Go(func() error {
			ok := g.warmOne(ctx, server, r)
			mu.Lock()
			defer mu.Unlock()
			total.Done++
			if !ok {
				total.Failed++
			}
			if report != nil {
				report(total)
			}
			return nil
		})
	}
	_ = workers.Wait() // none returns an error
	return total, ctx.Err()
}

func (g *Gateway) warmOne(ctx context.Context, server http.Handler, r *http.Request) (ok bool) {
	for try, pause := 1, firstWarmPause; ; try, pause = try+1, 2*pause {
		w := &discard{header: http.Header{}}
		trip := g.sendWarm(ctx, server, w, r)
		switch res := trip.Result; {
		case trip.Panic != nil:
			return false
		case res == nil || res.Reason == "":
			return w.status < http.StatusBadRequest
		case try == warmTries, res.Reason != admit.OverRate && res.Reason != admit.QueueFull:
			return false
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return false
		}
	}
}

// sendWarm keeps the values of r's own context, such as an Identity.
func (g *Gateway) sendWarm(ctx context.Context, server http.Handler, w http.ResponseWriter, r *http.Request) chain.Trip {
	own, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	r = r.Clone(own)
	r.RequestURI = r.URL.RequestURI()
	if r.Body == nil {
		r.Body = http.NoBody
	}
	return g.engine.Send(chain.WarmUp, server, w, r, r.URL.EscapedPath())
}

// discard is the client of a warm-up.
type discard struct {
	header http.Header
	status int
}

func (d *discard) Header() http.Header         { return d.header }
func (d *discard) WriteHeader(status int)      { d.status = status }
func (d *discard) Write(p []byte) (int, error) { return len(p), nil }
func (d *discard) Flush()                      {}
