package main

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/snowshed/snowshed/examples/shop/internal/crowd"
)

const (
	saleRate   = 500
	saleLength = time.Minute // long enough to find the bot and block it

	// So many are at the door when a sale starts. Others then come as fast as the room in
	// gateway.yaml lets them in, so whoever joins during the sale waits for about half a minute.
	earlyBirds = 300
	latecomers = 10 // a second
)

// holdSale sends a rush to the API, and a line of people to the storefront.
func holdSale(ctx context.Context, shopURL string, products int) {
	ctx, end := context.WithTimeout(ctx, saleLength)
	defer end()
	people := crowd.New(shopURL, products)
	defer people.Close()
	var sale sync.WaitGroup
	defer sale.Wait()
	sale.Go(func() { visit(ctx, shopURL, products, saleRate, (*crowd.Crowd).Rush) })

	arrive := func() func() { return func() { people.Queue(ctx, rand.Int()) } }
	opening, opened := context.WithTimeout(ctx, time.Second)
	defer opened()
	sale.Go(func() { crowd.Pace(opening, earlyBirds, arrive) })
	crowd.Pace(ctx, latecomers, arrive)
}
