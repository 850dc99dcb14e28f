package main

import (
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/examples/shop/internal/crowd"
)

func TestExportsAndLoginsAreMetered(t *testing.T) {
	t.Parallel()
	shop := startDemo(t, options{})
	for key, want := range map[string]string{"demo-free": `"rows";q=2000`, "demo-pro": `"rows";q=100000`, "demo-staff": ""} {
		got := shop.write(key, http.MethodGet, "/export", "")
		if policy := got.header.Get("RateLimit-Policy"); got.status != http.StatusOK || !strings.Contains(policy, want) || want == "" && strings.Contains(policy, "rows") {
			t.Errorf("an export with %s: %d, %s", key, got.status, policy)
		}
	}

	shop.press("Database", "Slow")
	statuses := make(chan int)
	for range 2 {
		go func() { statuses <- shop.write("demo-free", http.MethodGet, "/export", "").status }()
	}
	if got := []int{<-statuses, <-statuses}; !slices.Contains(got, http.StatusTooManyRequests) {
		t.Errorf("two exports at once: %d", got)
	}
	shop.press("Database", "Restore")

	for _, c := range []struct {
		key         string
		times, want int
	}{{"demo-pro", 12, 200}, {"", 10, 401}, {"", 3, 0}, {"demo-pro", 1, 429}} {
		for range c.times {
			if got := shop.write(c.key, http.MethodPost, "/login", ""); got.status != c.want && c.want != 0 {
				t.Fatalf("a login with %q: %d, want %d", c.key, got.status, c.want)
			}
		}
	}
}

func TestTheBotOfASaleCanBeFoundAndBlocked(t *testing.T) {
	t.Parallel()
	s, err := openShop(t.Context(), options{listen: "127.0.0.1:0", products: testProducts}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = s.shutdown() }()
	if err := s.start(); err != nil {
		t.Fatal(err)
	}
	customers := crowd.New(s.url(), testProducts)
	defer customers.Close()
	for range 100 {
		customers.Send(t.Context(), customers.Rush())
	}

	if _, err := s.gw.Block(t.Context(), s.gw.Status().TopClients.Requests[0].Client, time.Minute); err != nil {
		t.Fatal(err)
	}
	for range 30 {
		visit := customers.Rush()
		if status := customers.Send(t.Context(), visit).Status; (status == http.StatusForbidden) != (visit.Customer == crowd.Bot) {
			t.Errorf("%+v got %d", visit, status)
		}
	}
}
