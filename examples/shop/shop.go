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
	gw        *gateway.Gateway
	stopRelay context.CancelFunc
	relaying  sync.WaitGroup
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

	gw, err := gateway.New(site.redis.Client, cfg)
	if err != nil {
		site.close()
		return nil, err
	}
	// Each dependency is guarded once, here, wherever it is called from.
	site.db = site.db.Through(func(pool *sql.DB) *sql.DB { return sqlguard.Wrap(gw, "db", pool) })
	carrier := &http.Client{Transport: httpguard.Wrap(gw, "carrier", downCarrier{})}

	site.echo.Use(echov4.Limits(gw))
	signedIn := authenticate(cachedAccounts(gw, accountsIn(site.db)))
	catalogue{site.db, carrier}.mount(site.echo, signedIn, echov4.Middleware(gw))

	s := &shop{site: site, gw: gw}
	ctx, s.stopRelay = context.WithCancel(ctx)
	if opts.postgresURL != "" {
		s.relaying.Go(func() { relay(ctx, site.db, site.redis.Client, cfg.Redis.Prefix+":changes", log) })
	}
	// A real Redis may still hold pages that an earlier run made from another database.
	_, err = gw.Purge(ctx, gateway.Purge{Routes: []string{"product", "list", "search"}})
	if err = errors.Join(err, echov4.Check(gw, site.echo)); err != nil {
		return nil, errors.Join(err, s.shutdown())
	}
	return s, nil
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
	s.stopRelay()
	s.relaying.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	return s.gw.Shutdown(ctx)
}
