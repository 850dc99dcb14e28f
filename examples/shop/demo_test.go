package main

import (
	"io"
	"log/slog"
	"net"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redistest"
)

// crowdReview is one that the built-in traffic may have added to a list.
var crowdReview = regexp.MustCompile(`\{"author":"crowd"[^}]*\},|,\{"author":"crowd"[^}]*\}`)

func TestPrintedLinesDoWhatTheySay(t *testing.T) {
	for _, program := range []string{"sh", "curl", "grep"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Skip(err)
		}
	}
	lines := strings.Split(startDemo(t, options{traffic: true}).output(), "\n")
	for heading, want := range map[string]string{
		"A cache hit":     "; hit",
		"A 429":           "429 Too Many Requests",
		"A busy answer":   "System busy",
		"An open breaker": "breaker-open",
		"A retry":         "Idempotent-Replayed: true",
		"A review":        `[{"author":"pat","text":"Fast on ice"}]`,
		"A quota":         `"rows";r=1870`,
		"A write":         "}\n" + `{"id":1,"name":"Sale skis"`,
	} {
		command := ""
		for i, line := range lines {
			if strings.HasPrefix(line, heading) {
				command = lines[i+1]
			}
		}
		got, err := exec.CommandContext(t.Context(), "sh", "-c", command).CombinedOutput()
		if got = crowdReview.ReplaceAll(got, nil); err != nil || !strings.Contains(string(got), want) {
			t.Errorf("%s: %s\nprinted %s (%v), want %q", heading, command, got, err, want)
		}
	}
}

func TestWritesReachCachedPages(t *testing.T) {
	shop := startDemo(t, options{})
	shop.awaitHit("/products")
	shop.awaitHit("/products/3")
	shop.write("demo-staff", http.MethodPut, "/products/3", `{"name": "Renamed", "cents": 5}`)
	for _, path := range []string{"/products", "/products/3", "/search?q=renamed"} {
		if got := shop.get(path); !strings.Contains(got.body, "Renamed") {
			t.Errorf("%s after the update: %s", path, got.body)
		}
	}

	shop.awaitFilter()
	shop.get("/products/41")
	created := shop.write("demo-staff", http.MethodPost, "/products", `{"name": "Wax", "cents": 900}`)
	if got := shop.get(created.header.Get("Location")); !strings.Contains(got.body, `"id":41,"name":"Wax"`) {
		t.Errorf("the new product: %d %s", got.status, got.body)
	}
}

func TestKeysPlansAndBadInput(t *testing.T) {
	shop := startDemo(t, options{})
	for _, c := range []struct {
		key, method, path, body string
		want                    int
	}{
		{"", "POST", "/products/1/checkout", "", 401},
		{"wrong", "POST", "/products/1/checkout", "", 401},
		{"demo-pro", "PUT", "/products/1", `{"name": "x", "cents": 1}`, 403},
		{"demo-staff", "PUT", "/products/1", `{"name": "\u0000", "cents": 1}`, 400},
		{"demo-staff", "PUT", "/products/999", `{"name": "x", "cents": 1}`, 404},
		{"demo-staff", "POST", "/products", `{`, 400},
		{"", "GET", "/products/01", "", 400},
		{"", "GET", "/products?page=0", "", 400},
		{"", "GET", "/search?q=%ff", "", 400},
		{"demo-pro", "POST", "/products/1/reviews", `{"text": ""}`, 400},
		{"demo-pro", "POST", "/products/999/reviews", `{"text": "x"}`, 404},
		{"demo-pro", "GET", "/export?rows=0", "", 400},
		{"", "GET", "/nowhere", "", 404},
		{"demo-free", "POST", "/products/1/checkout", "", 200},
		{"demo-free", "POST", "/products/1/checkout", "", 200},
		{"demo-free", "POST", "/products/1/checkout", "", 200},
		{"demo-free", "POST", "/products/1/checkout", "", 429},
		{"demo-pro", "POST", "/products/1/checkout", "", 200},
	} {
		if got := shop.write(c.key, c.method, c.path, c.body); got.status != c.want {
			t.Errorf("%s %s with key %q: %d %s, want %d", c.method, c.path, c.key, got.status, got.body, c.want)
		}
	}
}

func TestButtonsBreakAndRestore(t *testing.T) {
	shop := startDemo(t, options{})
	for _, fault := range []string{"Kill", "Freeze"} {
		shop.press("Redis", fault)
		redistest.Eventually(t, "Redis is missed", func() bool { return !shop.status().Redis.Healthy })
		if got := shop.get("/products/1"); got.status != http.StatusOK {
			t.Errorf("after %s: %d", fault, got.status)
		}
		shop.press("Redis", "Restore")
		redistest.Eventually(t, "Redis is back", func() bool { return shop.status().Redis.Healthy })
	}

	shop.press("Database", "Fail")
	if got := shop.get("/search?q=boots"); got.body != "[]\n" || got.header.Get("Snowshed-Degraded") == "" {
		t.Errorf("search without the database: %d %s, want the fallback", got.status, got.body)
	}
	if backends := shop.status().Backends; !slices.ContainsFunc(backends, func(b gateway.BackendStatus) bool { return strings.Contains(b.LastError, "connection refused") }) {
		t.Errorf("the failure was not counted against the database: %+v", backends)
	}
	shop.press("Database", "Restore")
	if got := shop.get("/search?q=boots"); !strings.Contains(got.body, "boots") {
		t.Errorf("search with the database back: %d %s", got.status, got.body)
	}
}

func TestTakenPortNamesTheFlag(t *testing.T) {
	taken, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = taken.Close() }()
	err = runDemo(t.Context(), options{listen: taken.Addr().String()}, io.Discard, slog.New(slog.DiscardHandler))
	if err == nil || !strings.Contains(err.Error(), "-listen") {
		t.Errorf("got %v, want a hint at -listen", err)
	}
}
