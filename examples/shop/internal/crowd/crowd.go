// Package crowd plays the shop's customers, over HTTP.
package crowd

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/snowshed/snowshed/examples/shop/internal/store"
)

// Patience is how long a customer waits for an answer.
const Patience = 2 * time.Second

// Bot is the customer that scrapes, and that floods a sale.
const Bot = customers

const (
	// One customer in impatientEvery gives up after shortPatience and asks again, up to tries times in all.
	impatientEvery = 4
	shortPatience  = 300 * time.Millisecond
	tries          = 4

	customers = 200
	listPages = 5
	reviewed  = 20
	tick      = 5 * time.Millisecond
	// After a stall, such as a laptop's sleep, no more than this is made up for.
	maxCatchUp = 250 * time.Millisecond
)

// A Visit is one request.
type Visit struct {
	Method, Path string
	// Review is the text of a review, which no other has.
	Review string
	// Customer picks the address that the request comes from.
	Customer int
	// Impatient says that it is sent again if its answer is late or an error.
	Impatient bool
}

// A Result is what a customer got.
type Result struct {
	Status int // 0 if there was no whole answer in time
	// Degraded says that a stale copy, a fallback or "busy" stood in for the backend.
	Degraded bool
	Took     time.Duration
}

// A Crowd visits one shop. Send is safe for concurrent use; the methods that choose visits are not.
type Crowd struct {
	shopURL string
	client  *http.Client
	random  *rand.Rand
	popular *rand.Zipf
}

// New returns a crowd that shops in the same way in every run.
func New(shopURL string, products int) *Crowd {
	random := rand.New(rand.NewPCG(1, 2))
	return &Crowd{
		shopURL: shopURL,
		client:  &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024}},
		random:  random,
		popular: rand.NewZipf(random, 1.01, 10, uint64(products-1)),
	}
}

// Close closes its connections.
func (c *Crowd) Close() { c.client.CloseIdleConnections() }

// Pages lists the paths that Shop reads, up to that many products.
func Pages(products int) []string {
	var paths []string
	for page := range listPages {
		paths = append(paths, fmt.Sprint("/products?page=", page+1))
	}
	for id := range products {
		paths = append(paths, fmt.Sprint("/products/", id+1))
	}
	return paths
}

// Shop chooses a product page (92%), a page of the list (5%), a checkout (2%) or a change of price (1%).
func (c *Crowd) Shop() Visit {
	customer, product := c.random.IntN(customers), c.popular.Uint64()+1
	path := fmt.Sprint("/products/", product)
	switch roll := c.random.IntN(100); {
	case roll < 2:
		return Visit{Method: http.MethodPost, Path: path + "/checkout", Customer: customer}
	case roll < 3:
		return Visit{Method: http.MethodPut, Path: path, Customer: customer}
	case roll < 8:
		path = fmt.Sprint("/products?page=", c.random.IntN(listPages)+1)
	}
	return Visit{Method: http.MethodGet, Path: path, Customer: customer, Impatient: customer%impatientEvery == 0}
}

// Review is a customer's review of one of the first products.
func Review() Visit {
	path := fmt.Sprint("/products/", rand.IntN(reviewed)+1, "/reviews")
	return Visit{Method: http.MethodPost, Path: path, Customer: rand.IntN(customers), Review: fmt.Sprintf("Review %x", rand.Uint64())}
}

// Scrape is one client's visit to a slow page that no cache holds.
func Scrape() Visit {
	return get(fmt.Sprint("/products?page=", store.DeepPage+rand.IntN(1e6)), Bot)
}

func get(path string, customer int) Visit {
	return Visit{Method: http.MethodGet, Path: path, Customer: customer}
}

// Roam is Shop with some searches and reviews, and some guesses at ids that do not exist.
func (c *Crowd) Roam() Visit {
	switch roll := c.random.IntN(100); {
	case roll < 8:
		return get("/search?q="+store.Goods[c.random.IntN(len(store.Goods))], c.random.IntN(customers))
	case roll < 11:
		return get(fmt.Sprint("/products/", 1e6+c.random.IntN(1e6)), c.random.IntN(customers))
	case roll < 13:
		return Review()
	default:
		return c.Shop()
	}
}

// Rush is a flash sale: a run on product 7, more searches than the database can
// take, and one bot that ignores its limit.
func (c *Crowd) Rush() Visit {
	switch roll := c.random.IntN(100); {
	case roll < 10:
		return Visit{Method: http.MethodPost, Path: "/products/7/checkout", Customer: c.random.IntN(customers)}
	case roll < 35:
		return get(fmt.Sprint("/search?q=offer+", c.random.IntN(1e4)), c.random.IntN(customers))
	case roll < 55:
		return get("/products/7", Bot)
	default:
		return get("/products/7", c.random.IntN(customers))
	}
}

// Send makes one visit, with its retries.
func (c *Crowd) Send(ctx context.Context, v Visit) (result Result) {
	defer func(began time.Time) { result.Took = time.Since(began) }(time.Now())
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for try := 1; v.Impatient && try < tries; try++ {
		hurried, cancel := context.WithTimeout(ctx, shortPatience)
		result = c.request(hurried, v)
		cancel()
		if result.Status != 0 && result.Status < http.StatusInternalServerError {
			return result
		}
	}
	return c.request(ctx, v)
}

// request is sent as a proxy in front of the shop would pass it on.
func (c *Crowd) request(ctx context.Context, v Visit) Result {
	apiKey, body := "demo-crowd", ""
	if v.Method == http.MethodPut {
		apiKey, body = "demo-staff", `{"name": "Reduced", "cents": 999}`
	} else if v.Review != "" {
		body = `{"text": "` + v.Review + `"}`
	}
	req, err := http.NewRequestWithContext(ctx, v.Method, c.shopURL+v.Path, strings.NewReader(body))
	if err != nil {
		return Result{}
	}
	req.Header.Set("X-Forwarded-For", address(v.Customer))
	if v.Method != http.MethodGet {
		req.Header.Set("X-Api-Key", apiKey)
	}
	if strings.HasSuffix(v.Path, "/checkout") {
		req.Header.Set("Idempotency-Key", fmt.Sprint(rand.Uint64()))
	}
	res, err := c.client.Do(req)
	if err != nil {
		return Result{}
	}
	defer func() { _ = res.Body.Close() }()
	if _, err := io.Copy(io.Discard, res.Body); err != nil {
		return Result{}
	}
	return Result{Status: res.StatusCode, Degraded: res.Header.Get("Snowshed-Degraded") != ""}
}

// Pace calls next perSecond times a second until ctx ends, and runs what it
// returns in the background: customers do not wait for one another, however
// slow the shop is. It returns when all of those have.
func Pace(ctx context.Context, perSecond int, next func() (visit func())) {
	var visits sync.WaitGroup
	defer visits.Wait()
	ticks := time.Tick(tick)
	for last, due := time.Now(), 0.0; ; {
		select {
		case <-ctx.Done():
			return
		case now := <-ticks:
			due += min(now.Sub(last), maxCatchUp).Seconds() * float64(perSecond)
			for last = now; due >= 1; due-- {
				visits.Go(next())
			}
		}
	}
}
