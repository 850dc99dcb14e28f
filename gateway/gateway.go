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
	"io"
	"log/slog"
	"net/http"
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
	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/redislink"
	"github.com/snowshed/snowshed/responsecache"
)

// ErrShutdown is returned by calls that come after Shutdown.
var ErrShutdown = errors.New("gateway: shut down")

// A Gateway applies one Config to any number of requests. Instances that share
// a Redis and a prefix form a fleet. It is safe for concurrent use.
type Gateway struct {
	log       *slog.Logger
	ownClient io.Closer       // nil if it is the application's
	link      *redislink.Link // nil without Redis
	limiter   *limiter.Limiter
	blocks    *blocks.List
	top       *charge.Top
	lookups   identify.Counts
	cache     *httpcache.Cache
	controls  *controls.Set
	changes   *changes.Consumer
	engine    *chain.Engine
	writes    writeStages

	policy   atomic.Pointer[policy]
	switches atomic.Pointer[switches] // nil while no control is in force
	warming  atomic.Int32
	draining atomic.Bool
	closed   atomic.Bool
	// reloadFailed says that the latest reload was refused.
	reloadFailed atomic.Bool

	mu       sync.Mutex // orders Reload, Attach and Shutdown
	attached []*attached
	setInGo  Config // the config given to New, or to a Reload that was not from a file
}

// New starts a gateway. rdb is the application's client, which stays its own
// to close. If it is nil, cfg.Redis says how to reach Redis; if that names no
// server either, everything is kept in memory. New succeeds while Redis is down.
func New(rdb redis.UniversalClient, cfg Config) (*Gateway, error) {
	cfg, err := cfg.resolved()
	if err != nil {
		return nil, err
	}
	g := &Gateway{log: cmp.Or(cfg.Logger, slog.Default()), top: charge.NewTop(), lookups: identify.NewCounts()}
	g.engine = &chain.Engine{Log: g.log, Top: g.top, AccessLog: accesslog.Start(g.log)}
	if err := start(g, rdb, cfg); err != nil {
		return nil, errors.Join(err, g.Shutdown(context.Background()))
	}
	return g, nil
}

// start and connect are not methods, so that a package which imports this one need not compile go-redis's client too.
func start(g *Gateway, rdb redis.UniversalClient, cfg Config) (err error) {
	if err := connect(g, rdb, cfg.Redis); err != nil {
		return err
	}
	if g.link != nil { // the id by which the dashboard names this instance
		g.log = g.log.With("instance", g.link.ID())
		g.engine.Log = g.log
	}
	if cfg.Changes != nil && g.link == nil {
		return errors.New("changes: is read from a Redis Stream, and there is no Redis; add a redis section")
	}
	g.limiter, err = limiter.New(limiter.Config{Link: g.link, MaxKeys: cfg.Memory.LimiterKeys})
	if err != nil {
		return err
	}
	g.cache, err = httpcache.New(httpcache.Config{Link: g.link, MaxBytes: int64(cfg.Memory.Cache), Logger: g.log})
	if err != nil {
		return err
	}
	g.blocks = blocks.New(g.link)
	g.engine.Cache, g.engine.Answers = g.cache, idempotency.New(g.link)
	if err := g.apply(cfg, &policy{}); err != nil {
		return err
	}
	g.controls = controls.New(controls.Config{Link: g.link, Logger: g.log, OnChange: g.controlsChanged})
	if c := cfg.Changes; c != nil {
		g.changes = changes.Start(changes.Config{Link: g.link, Stream: c.Stream, Group: c.Group, Apply: g.applyChange, Logger: g.log})
	}
	return nil
}

func connect(g *Gateway, rdb redis.UniversalClient, cfg *Redis) (err error) {
	if rdb == nil {
		if rdb, err = newRedisClient(cfg); rdb == nil || err != nil {
			return err
		}
		g.ownClient = rdb
	}
	link := redislink.Config{Prefix: cfg.Prefix, Timeout: cfg.Timeout, Instances: cfg.Instances, Gateway: true, Logger: g.log}
	if cfg.MaxRate.Count > 0 {
		link.MaxRate = charge.PerSecond(cfg.MaxRate)
	}
	g.link, err = redislink.New(rdb, link)
	return err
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
	defer g.engine.AccessLog.Close(ctx)
	defer func(replaying error) { err = errors.Join(replaying, err) }(g.stopWrites(ctx)) // a replay needs all the rest
	g.engine.StopBackground(ctx)
	if g.changes != nil {
		g.changes.Close()
	}
	if g.controls != nil {
		g.controls.Close()
	}
	if g.cache != nil {
		if err = g.cache.Shutdown(ctx); err != nil {
			err = fmt.Errorf("gateway: %w", err)
		}
	}
	if p := g.policy.Load(); p != nil {
		p.closeParts(&policy{})
	}
	if g.blocks != nil {
		g.blocks.Close()
	}
	if g.limiter != nil {
		g.limiter.Close()
	}
	if g.link != nil {
		g.link.Close()
	}
	if g.ownClient != nil {
		err = errors.Join(err, g.ownClient.Close())
	}
	return err
}

// Cache is the gateway's own, for responsecache.ReadThrough and WriteThrough.
// Their items share tags with the routes.
func (g *Gateway) Cache() *responsecache.Cache { return (*responsecache.Cache)(g.cache) }

// Link is the gateway's own way to Redis, or nil if it has none. Give it to a
// limiter or a cache that the application uses beside the gateway. Shutdown closes it.
func (g *Gateway) Link() *redislink.Link { return g.link }

// Observe calls hook once for each request that has a policy, on that
// request's goroutine, after its response is written, until stop is called.
// A warm-up or a replay has no event.
func (g *Gateway) Observe(hook func(*http.Request, Event)) (stop func()) {
	return g.engine.Observe(func(r *http.Request, res chain.Result) { hook(r, eventOf(&res)) })
}
