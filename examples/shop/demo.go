package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/examples/shop/internal/crowd"
	"github.com/snowshed/snowshed/examples/shop/internal/store"
	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/admin"
)

const (
	bestSellers  = 200
	everydayRate = 100
)

// runDemo serves the shop and its dashboard until ctx ends.
func runDemo(ctx context.Context, opts options, out io.Writer, log *slog.Logger) error {
	s, err := openShop(ctx, opts, log)
	if err != nil {
		return err
	}
	defer func() {
		if err := s.shutdown(); err != nil {
			log.Warn("stopped with work undone", "error", err)
		}
	}()

	token, sales := rand.Text(), make(chan struct{})
	dashboard, err := admin.New(s.gw, admin.Config{Token: token, Actions: buttons(s.site, sales)})
	if err != nil {
		return err
	}
	defer dashboard.Close()
	s.echo.Any("/admin/*", echo.WrapHandler(http.StripPrefix("/admin", dashboard)))
	s.echo.GET("/admin", func(c echo.Context) error { return c.Redirect(http.StatusFound, "/admin/") })
	if err := s.start(); err != nil {
		return err
	}

	pages := append(storefrontPaths(), crowd.Pages(min(bestSellers, opts.products))...)
	if _, err := s.warm(ctx, pages, func(p gateway.WarmProgress) {
		if p.Done%75 == 0 || p.Done == len(pages) {
			fmt.Fprintf(out, "Warming the cache: %d of %d pages, %d failed\n", p.Done, len(pages), p.Failed)
		}
	}); err != nil {
		return err
	}
	printTour(out, s.url(), token, opts)

	var traffic sync.WaitGroup
	defer traffic.Wait()
	if opts.traffic {
		traffic.Go(func() { visit(ctx, s.url(), opts.products, everydayRate, (*crowd.Crowd).Roam) })
	}
	for {
		select {
		case <-sales:
			holdSale(ctx, s.url(), opts.products)
		case <-ctx.Done():
			return nil
		}
	}
}

func visit(ctx context.Context, shopURL string, products, perSecond int, choose func(*crowd.Crowd) crowd.Visit) {
	customers := crowd.New(shopURL, products)
	defer customers.Close()
	crowd.Pace(ctx, perSecond, func() func() {
		v := choose(customers)
		return func() { customers.Send(context.WithoutCancel(ctx), v) }
	})
}

func buttons(s *site, sales chan<- struct{}) []admin.Action {
	button := func(group, label string, press func()) admin.Action {
		return admin.Action{Group: group, Label: label, Run: func(context.Context) error {
			press()
			return nil
		}}
	}
	startSale := func(context.Context) error {
		select {
		case sales <- struct{}{}:
			return nil
		case <-time.After(200 * time.Millisecond):
			return fmt.Errorf("a sale is on already; each lasts %v", saleLength)
		}
	}
	return []admin.Action{
		button("Redis", "Kill", s.redis.Kill),
		button("Redis", "Freeze", s.redis.Freeze),
		button("Redis", "Restore", s.redis.Restore),
		button("Database", "Slow", func() { s.db.SetHealth(store.Slow) }),
		button("Database", "Fail", func() { s.db.SetHealth(store.Failing) }),
		button("Database", "Restart cold", func() { s.db.SetHealth(store.Cold) }),
		button("Database", "Restore", func() { s.db.SetHealth(store.Healthy) }),
		{Group: "Traffic", Label: "Start a flash sale", Run: startSale},
	}
}
