package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/labstack/echo/v4"
)

func TestCacheAndLimitsRespectAuthentication(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	e := echo.New()
	e.Listener = listener
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() {
		defer func() { _ = listener.Close() }()
		stopped <- run(ctx, e)
	}()
	defer func() {
		stop()
		if err := <-stopped; err != nil {
			t.Error(err)
		}
	}()

	expect := func(key string, status int, wants ...string) {
		t.Helper()
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+listener.Addr().String()+"/api/products/1", nil)
		req.Header.Set("X-Api-Key", key)
		res, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = res.Body.Close() }()
		body, _ := io.ReadAll(res.Body)
		got := res.Header.Get("Cache-Status") + " " + string(body)
		if res.StatusCode != status {
			t.Fatalf("key %q got %d %s, want %d", key, res.StatusCode, got, status)
		}
		for _, want := range wants {
			if !strings.Contains(got, want) {
				t.Fatalf("key %q got %s, want %q", key, got, want)
			}
		}
	}
	expect("demo-alice", http.StatusOK, "stored", "alice")
	for range 9 {
		expect("demo-alice", http.StatusOK, "hit", "alice")
	}
	expect("demo-alice", http.StatusTooManyRequests)
	expect("", http.StatusUnauthorized)
	expect("wrong", http.StatusUnauthorized)
	expect("demo-bob", http.StatusOK, "stored", "bob")
}
