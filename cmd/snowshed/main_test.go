package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// TestMain lets the tests run this binary as the command itself.
func TestMain(m *testing.M) {
	if os.Getenv("SNOWSHED_TEST_MAIN") != "" {
		main()
		return
	}
	m.Run()
}

func command(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), "SNOWSHED_TEST_MAIN=1", "GORACE=atexit_sleep_ms=0", "SECRET=hunter2")
	return cmd
}

func writeConfig(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestCommands(t *testing.T) {
	file := func(text string) string { return writeConfig(t, filepath.Join(t.TempDir(), "g.yaml"), text) }
	libraryOnly := file("backends: {db: {}}\nroutes:\n  - {match: /a, backend: db}\n  - {match: /b, backend: db}\n")
	for _, c := range []struct {
		args  []string
		fails bool
		want  []string
	}{
		{[]string{"--help"}, false, []string{"serve", "check", "version"}},
		{[]string{"version"}, false, []string{"snowshed "}},
		{[]string{"check"}, true, []string{"--config"}},
		{[]string{"check", "--config", "absent.yaml"}, true, []string{"absent.yaml"}},
		{[]string{"check", "--config", "../../gateway.example.yaml"}, false, []string{
			"route GET /products/:id (product)", "priority        high\n  timeout         2s\n  slow            1s", "rate 20/s, burst 20", "stale_if_error 10m", "is valid",
		}},
		{[]string{"check", "--config", file(`
admin: {token: "${SECRET}"}
redis: {url: "redis://u:hunter2@127.0.0.1:1/3", username: hunter2, password: hunter2}
secret: [hunter2hunter2hunter2hunter2hunter2]
identity: {jwt: {keys: "http://127.0.0.1:1/?key=hunter2", issuer: me}}
warmup: {urls: ["http://127.0.0.1:1/hunter2"]}
filters: {f: {url: "http://u:hunter2@127.0.0.1:1/hunter2?key=hunter2"}}`)}, false, []string{"token set", "redis://127.0.0.1:1/3,", "urls [http://127.0.0.1:1/…]"}},
		{[]string{"check", "--config", file("redis: {sentinel: {master: m, addrs: '127.0.0.1:1'}, sentinel_password: hunter2}")}, false, []string{"sentinel_password set"}},
		{[]string{"check", "--config", file("mode: of\nlisten: 80\n")}, true, []string{"g.yaml:1: mode:", "g.yaml:2: listen:"}},
		{[]string{"check", "--config", file("secret: 0123456789abcdef0123456789abcdef\nrooms: {sale: {rate: 20/s}}\nroutes: [{match: /a, room: sale}]")},
			false, []string{"room sale\n  rate            20/s\n  burst           20\n  session         10m", "room            sale"}},
		{[]string{"check", "--config", file(`{identity: {ask: /me}, backends: {db: {}},
routes: [{match: /a, cache: {ttl: 1s, per: identity, ignore_cache_control: true}}, {match: /out, logout: true}]}`)},
			false, []string{"ask /me, backend db, id id, ttl 10s, stale_if_error 1h", "ignore_cache_control", "logout          true"}},
		{[]string{"check", "--config", libraryOnly}, false, []string{"no Redis is named", "Note:", "g.yaml:3: routes[0].backend:"}},
		{[]string{"check", "--config", file("backends: {db: {url: 'http://127.0.0.1:1'}}\nroutes: [{match: /a, limits: [{key: identity, rate: 1/s, plans: {pro: 9/s}}]}]")},
			false, []string{"counts by address", `"plans" does nothing`}},
		{[]string{"serve", "--config", libraryOnly}, true, []string{`g.yaml:3: routes[0].backend: backend "db" has no url`}},
	} {
		out, err := command(t, c.args...).CombinedOutput()
		if (err != nil) != c.fails || strings.Contains(string(out), "hunter2") || strings.Count(string(out), "has no url") > 1 {
			t.Errorf("%v: %v\n%s", c.args, err, out)
		}
		for _, want := range c.want {
			if !strings.Contains(string(out), want) {
				t.Errorf("%v: no %q in\n%s", c.args, want, out)
			}
		}
	}
}
