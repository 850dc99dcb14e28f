// Package gateway keeps an API answering, and its database alive, when traffic
// spikes and Redis or the database fails. For each route it chains rate
// limits, a response cache, a circuit breaker and a waiting queue, and when
// the backend gives no answer it serves a stale copy, a fallback or "system busy".
//
// The chain is written against net/http. Packages echov4 and echov5 mount it
// in Echo, and package admin shows and steers it.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/gateway/internal/accesslog"
	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/idempotency"
	"github.com/snowshed/snowshed/gateway/internal/identify"
	"github.com/snowshed/snowshed/internal/blocks"
	"github.com/snowshed/snowshed/internal/changes"
	"github.com/snowshed/snowshed/internal/controls"
	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/redislink"
	"github.com/snowshed/snowshed/responsecache"
)

// ErrShutdown is returned by calls that come after Shutdown.
var ErrShutdown = errors.New("gateway: shut down")

// A Gateway applies one Config to any number of requests. Instances that share
// a Redis and a prefix form a fleet. It is safe for concurrent use.
type Gateway struct {
	engine        *chain.Engine
	policy        atomic.Pointer[policy]
	blocks        *blocks.List
	controls      *controls.Set
	lookups       identify.Counts
	addedJournals sync.Map // of Journal, by name
	// stops end what New has started. A later one may need the earlier ones.
	stops []func(context.Context) error

	draining, closed atomic.Bool
	// reloadFailed says that the latest reload was refused.
	reloadFailed atomic.Bool

	mu       sync.Mutex // orders Reload, Attach and Shutdown
	attached []Route    // those given in code, which a reload must leave valid
	setInGo  Config     // the config given to New, or to a Reload that was not from a file
}

// New starts a gateway. rdb is the application's client, which stays its own
// to close. If it is nil, cfg.Redis says how to reach Redis; if that names no
// server either, everything is kept in memory. New succeeds while Redis is down.
func New(rdb redis.UniversalClient, cfg Config) (*Gateway, error) {
	cfg, err := cfg.resolved()
	if err != nil {
		return nil, err
	}
	g := &Gateway{engine: chain.NewEngine(cmp.Or(cfg.Logger, slog.Default())), lookups: identify.NewCounts(), setInGo: cfg}
	if err := start(g, rdb, cfg); err != nil {
		return nil, errors.Join(err, g.Shutdown(context.Background()))
	}
	return g, nil
}

// start and connect are not methods, so that a package which imports this one need not compile go-redis's client too.
func start(g *Gateway, rdb redis.UniversalClient, cfg Config) (err error) {
	e := g.engine
	e.AccessLog = accesslog.Start(e.Log)
	g.stops = append(g.stops, e.AccessLog.Close)
	if err := connect(g, rdb, cfg.Redis); err != nil {
		return err
	}
	if cfg.Changes != nil && e.Link == nil {
		return errors.New("changes: is read from a Redis Stream, and there is no Redis; add a redis section")
	}
	e.Limiter, err = limiter.New(limiter.Config{Link: g.Link(), MaxKeys: cfg.Memory.LimiterKeys})
	if err != nil {
		return err
	}
	g.blocks = blocks.New(e.Link)
	g.closeAtShutdown(e.Limiter.Close, g.blocks.Close, func() {
		if p := e.Policy.Load(); p != nil {
			p.Retire(&chain.Policy{})
		}
	})
	e.Cache, err = httpcache.New(httpcache.Config{Link: e.Link, MaxBytes: int64(cfg.Memory.Cache), Logger: e.Log})
	if err != nil {
		return err
	}
	g.stops = append(g.stops, e.Cache.Shutdown)
	g.controls = controls.New(controls.Config{Link: e.Link, Logger: e.Log, OnChange: e.SetControls})
	g.closeAtShutdown(g.controls.Close)
	e.Answers = idempotency.New(e.Link)
	g.stops = append(g.stops, e.Stop)
	if err := g.apply(cfg, &chain.Policy{}); err != nil {
		return err
	}
	if c := cfg.Changes; c != nil {
		g.closeAtShutdown(changes.Start(changes.Config{Link: e.Link, Stream: c.Stream, Group: c.Group, Apply: e.ApplyChange, Logger: e.Log}).Close)
	}
	return nil
}

func connect(g *Gateway, rdb redis.UniversalClient, cfg *Redis) (err error) {
	if rdb == nil {
		if rdb, err = newRedisClient(cfg); rdb == nil || err != nil {
			return err
		}
		g.stops = append(g.stops, func(context.Context) error { return rdb.Close() })
	}
	e := g.engine
	link := redisio.Config{Prefix: cfg.Prefix, Timeout: cfg.Timeout, Instances: cfg.Instances, Gateway: true, Logger: e.Log}
	if cfg.MaxRate.Count > 0 {
		link.MaxRate = charge.PerSecond(cfg.MaxRate)
	}
	e.Link, err = redisio.New(rdb, link)
	if err != nil {
		return err
	}
	g.closeAtShutdown(e.Link.Close)
	e.Log = e.Log.With("instance", e.Link.ID()) // by which the dashboard names it
	return nil
}

func (g *Gateway) closeAtShutdown(closers ...func()) {
	for _, closer := range closers {
		g.stops = append(g.stops, func(context.Context) error { closer(); return nil })
	}
}

// Drain makes Status.Ready false for good, and changes nothing else. Call it some seconds
// before the server closes its port, so that a load balancer stops sending requests first.
func (g *Gateway) Drain() { g.draining.Store(true) }

// Shutdown sends the invalidations still owed to Redis, and stops all that the
// gateway started. Its error reports those that could not be sent. Call it
// once the server has drained.
func (g *Gateway) Shutdown(ctx context.Context) (err error) {
	g.mu.Lock()
	wasClosed := g.closed.Swap(true)
	g.mu.Unlock()
	if wasClosed {
		return nil
	}
	for _, stop := range slices.Backward(g.stops) {
		if failed := stop(ctx); failed != nil {
			err = errors.Join(err, fmt.Errorf("gateway: %w", failed))
		}
	}
	return err
}

// Cache is the gateway's own, for responsecache.ReadThrough and WriteThrough.
// Their items share tags with the routes.
func (g *Gateway) Cache() *responsecache.Cache { return (*responsecache.Cache)(g.engine.Cache) }

// Link is the gateway's own way to Redis, or nil if it has none. Give it to a
// limiter or a cache that the application uses beside the gateway. Shutdown closes it.
func (g *Gateway) Link() *redislink.Link { return (*redislink.Link)(g.engine.Link) }

// Observe calls hook once for each request that has a policy, on that
// request's goroutine, after its response is written, until stop is called.
// A warm-up or a replay has no event.
func (g *Gateway) Observe(hook func(*http.Request, Event)) (stop func()) {
	return g.engine.Observe(func(r *http.Request, res chain.Result) { hook(r, eventOf(&res)) })
}
