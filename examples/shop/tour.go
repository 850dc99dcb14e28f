package main

import (
	"io"
	"strings"
)

// In these lines curl repeats a request for each number in the brackets.
const tour = `
The shop is open at SHOP/ for a browser, and at SHOP/products as JSON.

A cache hit:
  curl -si 'SHOP/products/30?try=[1-2]' | grep -E '^(HTTP|Cache-Status)'
A 429, since one address may search 5 times in a row:
  curl -si 'SHOP/search?q=skis&try=[1-7]' | grep -E '^(HTTP|Retry-After)'
A busy answer, since the report runs one at a time:
  curl -s --no-progress-meter --parallel --parallel-immediate 'SHOP/report?try=[1-3]'
An open breaker, after 3 failures of a carrier that is always down:
  curl -si 'SHOP/shipping?try=[1-5]' | grep -E '^(HTTP|Snowshed-Degraded)'
A write, which the cached page shows at once:
  curl -s -X PUT -H 'X-Api-Key: demo-staff' -d '{"name":"Sale skis","cents":999}' SHOP/products/1 --next -s SHOP/products/1
A retry that buys nothing more:
  curl -si -X POST -H 'X-Api-Key: demo-pro' -H 'Idempotency-Key: order-1' 'SHOP/products/3/checkout#[1-2]' | grep -E '^(Idempotent|\{)'
A review. Send it again after "Database: Fail", and it gets 202 and waits for "Restore":
  curl -si -H 'X-Api-Key: demo-pro' -d '{"text":"Fast on ice"}' SHOP/products/1/reviews --next -s SHOP/products/1/reviews
A quota of 2,000 rows a day:
  curl -si -H 'X-Api-Key: demo-free' 'SHOP/export?rows=30&try=[1-2]' | grep -io '^RateLimit: .*'
`

const postgresTour = `A change behind the shop's back. Type this in psql, then fetch /products/2:
  UPDATE snowshed_products SET cents = 100 WHERE id = 2;
`

const closing = `
Dashboard, with buttons that break Redis and the database. Start a flash sale there, and wait in line at SHOP/sale
or find its bot and block it:
  SHOP/admin/#token=TOKEN

Ctrl-C stops the shop.
`

func printTour(out io.Writer, shopURL, token string, opts options) {
	text := tour
	if opts.postgresURL != "" {
		text += postgresTour
	}
	_, _ = strings.NewReplacer("SHOP", shopURL, "TOKEN", token).WriteString(out, text+closing)
}
