package main

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov4"
	"github.com/snowshed/snowshed/gateway/httpguard"
	"github.com/snowshed/snowshed/gateway/sqlguard"
)

//go:embed gateway.yaml
var policy []byte

// A shop is the catalogue behind the gateway.
type shop struct {
	*site
	gw       *gateway.Gateway
	views    *viewCounter
	stopJobs context.CancelFunc
	jobs     sync.WaitGroup
}

func openShop(ctx context.Context, opts options, log *slog.Logger) (*shop, error) {
	cfg, err := gateway.ParseConfig(policy)
	if err != nil {
		return nil, err
	}
	site, err := openSite(ctx, opts)
	if err != nil {
		return nil, err
	}
	cfg.Logger = log
	cfg.TrustedProxies = []string{site.addr.Addr().String()} // the built-in customers each have an address of their own
	products := cfg.Filters["products"]
	products.IDs = site.db.IDs
	cfg.Filters["products"] = products
	cfg.Identify, cfg.Identity = findAccount(site.db.Account).identify, &gateway.IdentitySource{Backend: "db"}

	gw, err := gateway.New(site.redis.Client, cfg)
	if err != nil {
		site.close()
		return nil, err
	}
	// Each dependency is guarded once, here, wherever it is called from.
	site.db = site.db.Through(func(pool *sql.DB) *sql.DB { return sqlguard.Wrap(gw, "db", pool) })
	carrier := &http.Client{Transport: httpguard.Wrap(gw, "carrier", downCarrier{})}

	site.echo.Use(echov4.Middleware(gw)) // once, in front of authentication
	catalogue{site.db, carrier}.mount(site.echo, authenticate(site.db.Account))
	storefront{site.db}.mount(site.echo)
	receiptPath, receipts := gw.Receipts()
	site.echo.GET(receiptPath+":token", echo.WrapHandler(receipts))

	s := &shop{site: site, gw: gw}
	ctx, s.stopJobs = context.WithCancel(ctx)
	s.views, err = countViews(gw, site.db, log)
	if err != nil {
		return nil, errors.Join(err, s.shutdown())
	}
	s.jobs.Go(func() { s.views.run(ctx) })
	if opts.postgresURL != "" {
		s.jobs.Go(func() { relay(ctx, site.db, site.redis.Client, cfg.Redis.Prefix+":changes", log) })
	}
	// A real Redis may still hold pages that an earlier run made from another database.
	_, err = gw.Purge(ctx, gateway.Purge{Routes: []string{"product", "list", "search", "reviews", "front", "store", "sale"}})
	if err = errors.Join(err, gw.AddJournal(s.views)); err != nil {
		return nil, errors.Join(err, s.shutdown())
	}
	return s, nil
}

// start begins to serve, and to replay deferred writes. No route may be added afterwards.
func (s *shop) start() error {
	s.gw.Replay(s.echo)
	s.serve()
	return echov4.Check(s.gw, s.echo)
}

func (s *shop) warm(ctx context.Context, paths []string, report func(gateway.WarmProgress)) (gateway.WarmProgress, error) {
	requests := func(yield func(*http.Request) bool) {
		for _, path := range paths {
			r := httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil)
			r.Host = s.addr.String()
			if !yield(r) {
				return
			}
		}
	}
	return s.gw.Warm(ctx, s.echo, requests, report)
}

// shutdown stops the gateway after the server has drained, and while Redis is still there.
func (s *shop) shutdown() error {
	defer s.close()
	s.redis.Restore()
	s.drain()
	s.stopJobs()
	s.jobs.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	var err error
	if s.views != nil {
		err = s.views.Shutdown(ctx)
	}
	return errors.Join(err, s.gw.Shutdown(ctx))
}
