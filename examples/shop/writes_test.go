package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/snowshed/snowshed/internal/redistest"
)

func TestWritesOutliveAnOutage(t *testing.T) {
	t.Parallel()
	checkWritesOutliveAnOutage(startDemo(t, options{}))
}

func checkWritesOutliveAnOutage(shop *running) {
	t := shop.t
	review := func(apiKey, text string) answer {
		return shop.send(http.MethodPost, "/products/9/reviews", `{"text": "`+text+`"}`, http.Header{"X-Api-Key": {apiKey}, "Idempotency-Key": {text}})
	}
	// The route keeps no answers, so only the key in the transaction stops the repeat.
	for _, apiKey := range []string{"demo-pro", "demo-pro", "demo-free"} {
		if got := review(apiKey, "Before"); got.status != http.StatusOK {
			t.Fatalf("a review: %d %s", got.status, got.body)
		}
	}
	shop.get("/products/9")
	shop.get("/products/9/reviews")

	shop.press("Database", "Fail")
	shop.get("/products/9")
	shop.get("/products/9")
	accepted := shop.deferWrite(func() answer { return review("demo-pro", "During") })
	if accepted.status != http.StatusAccepted {
		t.Fatalf("a review without the database: %d %s", accepted.status, accepted.body)
	}
	shop.press("Database", "Restore")
	redistest.Eventually(t, "the receipt shows the review", func() bool {
		return strings.Contains(shop.get(accepted.header.Get("Location")).body, "During")
	})
	const want = `[{"author":"pat","text":"During"},{"author":"fay","text":"Before"},{"author":"pat","text":"Before"}]`
	if got := shop.get("/products/9/reviews").body; strings.TrimSpace(got) != want {
		t.Errorf("the reviews are %s", got)
	}
	redistest.Eventually(t, "the views are counted", func() bool { return strings.Contains(shop.get("/popular").body, `{"id":9,"views":3}`) })
}
