package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/snowshed/snowshed/examples/shop/internal/crowd"
	"github.com/snowshed/snowshed/examples/shop/internal/store"
)

// An avalanche sends the same visits to two shops at the same time, each with
// its own way to Redis and its own modelled database, and breaks both alike.
type avalanche struct {
	perSecond int
	// scrapes is how many slow pages a second the heavy client asks for. It stays inside its limit.
	scrapes int
	// reviews is how many more requests a second are writes that can wait.
	reviews     int
	phaseLength time.Duration
}

var phases = [...]struct {
	name    string
	begin   func(*site)
	scraped bool
}{
	{"all is well", func(*site) {}, false},
	{"one client scrapes", func(*site) {}, true},
	{"the database stalls", func(s *site) { s.db.SetHealth(store.Slow) }, false},
	{"the database dies", func(s *site) { s.db.SetHealth(store.Failing) }, false},
	{"it recovers, Redis dies", func(s *site) { s.db.SetHealth(store.Healthy); s.redis.Kill() }, false},
	{"the database dies too", func(s *site) { s.db.SetHealth(store.Failing) }, false},
	{"both return, cold", func(s *site) { s.redis.Restore(); s.db.SetHealth(store.Cold) }, false},
}

const reportsPerPhase = 4

// A contender is one of the two shops, with what its customers got in each phase.
type contender struct {
	name    string
	site    *site
	crowd   *crowd.Crowd
	tallies [len(phases)]tally
	audit   audit
}

func showAvalanche(ctx context.Context, opts options, out io.Writer) error {
	a := avalanche{perSecond: 400, scrapes: 45, reviews: 10, phaseLength: 10 * time.Second}
	fmt.Fprintf(out, "Two shops get the same %d requests a second: one has the gateway, the other a Redis cache and limiter\n"+
		"wired by hand. Each has a database that can answer %d queries a second.\n\n",
		a.perSecond+a.reviews, store.Cores*time.Second/store.ServiceTime)
	contenders, err := a.play(ctx, opts, out)
	if err != nil {
		return err
	}
	printTable(out, contenders)
	for _, c := range contenders {
		if calm := c.tallies[0].figures(); calm.pagesServed < calm.pages || calm.latency(50) > store.ServiceTime {
			fmt.Fprintln(out, "\nThis machine fell behind before anything broke, so the figures understate both shops. Try a quieter one.")
			break
		}
	}
	return nil
}

func (a avalanche) play(ctx context.Context, opts options, out io.Writer) (_ []*contender, err error) {
	opts.listen = "127.0.0.1:0"
	protected, err := openShop(ctx, opts, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, protected.shutdown()) }()
	plain, err := openSite(ctx, opts)
	if err != nil {
		return nil, err
	}
	defer plain.close()
	mountByHand(plain)
	plain.serve()
	if err := protected.start(); err != nil {
		return nil, err
	}

	contenders := []*contender{{name: "gateway", site: protected.site}, {name: "by hand", site: plain}}
	for _, c := range contenders {
		c.crowd = crowd.New(c.site.url(), opts.products)
		defer c.crowd.Close()
	}
	pages := crowd.Pages(opts.products)
	fmt.Fprintf(out, "Warming both caches with %d pages...\n", len(pages))
	var warming errgroup.Group
	for _, c := range contenders {
		warming.Go(func() error { return c.warm(ctx, pages) })
	}
	if err := warming.Wait(); err != nil {
		return nil, err
	}
	a.run(ctx, contenders, out)
	protected.db.SetHealth(store.Healthy) // the faults are over
	protected.awaitReplays(ctx)
	for _, c := range contenders {
		c.audit, err = c.auditReviews(ctx)
		if err != nil {
			return nil, err
		}
	}
	return contenders, ctx.Err()
}

// warm reads every page as a customer would, so that both shops start alike.
func (c *contender) warm(ctx context.Context, pages []string) error {
	var readers errgroup.Group
	readers.SetLimit(store.Cores - 1)
	for i, path := range pages {
		readers.Go(func() error {
			visit := crowd.Visit{Method: http.MethodGet, Path: path, Customer: i % 100}
			for range 3 {
				if c.crowd.Send(ctx, visit).Status == http.StatusOK {
					return nil
				}
			}
			return fmt.Errorf("warming the %q shop: GET %s failed", c.name, path)
		})
	}
	return readers.Wait()
}

// run counts each request in the phase in which it ends, so that a fault is
// not charged to the phase before it.
func (a avalanche) run(ctx context.Context, contenders []*contender, out io.Writer) {
	var (
		phase   atomic.Int32
		traffic sync.WaitGroup
	)
	defer traffic.Wait()
	sending, stop := context.WithCancel(ctx)
	defer stop()
	for _, c := range contenders {
		tallied := func(perSecond int, choose func() crowd.Visit) {
			crowd.Pace(sending, perSecond, func() func() {
				visit := choose()
				return func() {
					result := c.crowd.Send(ctx, visit)
					c.tallies[phase.Load()].add(visit, result)
				}
			})
		}
		traffic.Go(func() { tallied(a.perSecond, c.crowd.Shop) })
		traffic.Go(func() { tallied(a.reviews, crowd.Review) })
		traffic.Go(func() {
			crowd.Pace(sending, a.scrapes, func() func() {
				if !phases[phase.Load()].scraped {
					return func() {}
				}
				return func() { c.crowd.Send(ctx, crowd.Scrape()) }
			})
		})
	}

	for i, p := range phases {
		fmt.Fprintf(out, "\n%d/%d  %s\n", i+1, len(phases), p.name)
		phase.Store(int32(i))
		began, queriesBefore := time.Now(), make([]int64, len(contenders))
		for n, c := range contenders {
			p.begin(c.site)
			queriesBefore[n] = c.site.db.Queries()
		}
		for range reportsPerPhase {
			select {
			case <-time.After(a.phaseLength / reportsPerPhase):
			case <-ctx.Done():
				return
			}
			for n, c := range contenders {
				c.tallies[i].setLoad(c.site.db.Queries()-queriesBefore[n], time.Since(began))
			}
			printProgress(out, contenders, i)
		}
	}
}
