package main

import (
	"database/sql"
	"net/http"
	"strings"
	"testing"

	"github.com/snowshed/snowshed/internal/pgtest"
	"github.com/snowshed/snowshed/internal/redistest"
)

func TestChangesMadeInPostgresReachCachedPages(t *testing.T) {
	server := redistest.Real(t)
	postgresURL := pgtest.Start(t)
	db, err := sql.Open("pgx", postgresURL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	// Nothing is left to expire by itself, so only the relay can change a page.
	original := policy
	policy = []byte(strings.NewReplacer("ttl: 10s", "ttl: 1h", "negative_ttl: 2s", "negative_ttl: 1h").Replace(string(policy)))
	t.Cleanup(func() { policy = original })
	shop := startDemo(t, options{redisURL: "redis://" + server.Addr(), postgresURL: postgresURL})

	change := func(statement string) {
		t.Helper()
		if _, err := db.ExecContext(t.Context(), statement); err != nil {
			t.Fatal(err)
		}
	}
	await := func(path, text string) {
		t.Helper()
		redistest.Eventually(t, path+" shows "+text, func() bool { return strings.Contains(shop.get(path).body, text) })
	}

	shop.awaitHit("/products")
	shop.awaitHit("/products/2")
	change(`UPDATE snowshed_products SET cents = 123 WHERE id = 2`)
	await("/products/2", `"cents":123,`)
	await("/products", `"cents":123,`)
	change(`UPDATE snowshed_products SET stock = 7 WHERE id = 2`)
	await("/products/2", `"stock":7}`)

	shop.awaitFilter()
	if got := shop.get("/products/5000"); got.status != http.StatusNotFound {
		t.Fatalf("before its INSERT: %d", got.status)
	}
	change(`INSERT INTO snowshed_products (id, name, cents) VALUES (5000, 'Wax', 900)`)
	await("/products/5000", "Wax")
	change(`DELETE FROM snowshed_products WHERE id = 5000`)
	await("/products/5000", "Not Found")

	created := shop.write("demo-staff", http.MethodPost, "/products", `{"name": "Rope", "cents": 900}`)
	await(created.header.Get("Location"), "Rope")
	await("/search?q=rope", "Rope")
	await("/report", `"products":41`)

	shop.press("Redis", "Kill")
	change(`UPDATE snowshed_products SET cents = 456 WHERE id = 2`)
	shop.press("Redis", "Restore")
	await("/products/2", `"cents":456,`)

	checkWritesOutliveAnOutage(shop)

	// A journal's keys do not expire while anything waits in it.
	client := redistest.Client(t, server.Addr())
	redistest.Eventually(t, "the journals are empty", func() bool { return len(client.Keys(t.Context(), "*:journal:*:lanes").Val()) == 0 })
	redistest.CheckKeys(t, client, "snowshed-shop")
}
