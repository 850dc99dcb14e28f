//go:build unix

package main

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/snowshed/snowshed/internal/redistest"
)

func TestAWeakAdminTokenIsRefusedBeyondLoopback(t *testing.T) {
	for _, c := range []struct {
		listen, token string
		refused       bool
	}{
		{":9090", "hunter2", true},
		{"192.0.2.1:9090", "hunter2hunter2hunter2", true},
		{":9090", "3f9c1b7e5a2d8c40", false},
		{"127.0.0.1:9090", "x", false},
		{"localhost:9090", "x", false},
		{"[::1]:9090", "", false},
	} {
		text := fmt.Sprintf("admin:\n  listen: %q\n  token: %q\n", c.listen, c.token)
		_, err := load(writeConfig(t, filepath.Join(t.TempDir(), "g.yaml"), text))
		got := fmt.Sprint(err)
		if (err != nil) != c.refused || c.refused && !strings.Contains(got, "g.yaml:3: admin.token: is too weak") || strings.Contains(got, "hunter2") {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestTheProxyLimitsGuessesAtTheAdminToken(t *testing.T) {
	const token = "3f9c1b7e5a2d8c40"
	address := redistest.FreeAddr(t)
	p := start(t, fmt.Sprintf("admin: {listen: %q, token: %s}\n", address, token)+catchAll(backend(t, http.NotFound), "mode: enforce"))
	ask := func(client, token string) string {
		const request = "GET /api/controls HTTP/1.1\r\nHost: %s\r\nX-Forwarded-For: %s\r\nAuthorization: Bearer %s\r\n\r\n"
		return p.read(send(t, address, fmt.Sprintf(request, address, client, token))).body
	}
	for n := 0; !strings.Contains(ask("192.0.2.7", fmt.Sprint("guess", n)), "too many"); n++ {
		if n == 30 {
			t.Fatal("30 guesses were all judged")
		}
	}
	if got := ask("192.0.2.8", token); strings.Contains(got, "detail") {
		t.Errorf("the operator got %s", got)
	}
}
