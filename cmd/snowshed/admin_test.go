package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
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
