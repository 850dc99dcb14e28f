package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/snowshed/snowshed/internal/redistest"
)

func checkConnect(t *testing.T, config string, fails bool, want ...string) string {
	t.Helper()
	path := writeConfig(t, filepath.Join(t.TempDir(), "g.yaml"), config)
	out, err := command(t, "check", "--connect", "--config", path).CombinedOutput()
	if (err != nil) != fails || strings.Contains(string(out), "hunter2") {
		t.Errorf("%v\n%s", err, out)
	}
	for _, text := range want {
		if !strings.Contains(string(out), text) {
			t.Errorf("no %q in\n%s", text, out)
		}
	}
	return string(out)
}

func redisAt(addr string) string {
	return "redis: {url: redis://" + addr + ", prefix: shop, timeout: 10s}\n"
}

func TestConnectPassesAGoodRedisAndLeavesNothing(t *testing.T) {
	t.Parallel()
	s := redistest.Real(t, "--maxmemory", "64mb", "--maxmemory-policy", "volatile-lru", "--appendonly", "yes")
	client := redistest.Client(t, s.Addr())
	documented := []any{"acl", "setuser", "default", "resetkeys", "resetchannels", "~shop:*", "&shop:*", "-@dangerous", "+info"}
	if err := client.Do(t.Context(), documented...).Err(); err != nil {
		t.Fatal(err)
	}
	out := checkConnect(t, redisAt(s.Addr())+"changes: {}", false, "streams", "broadcasts", "Redis has all")
	if keys, err := client.DBSize(t.Context()).Result(); keys != 0 || err != nil || strings.Contains(out, "warning") {
		t.Errorf("%d keys are left (%v) after\n%s", keys, err, out)
	}
}

func TestConnectSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	deferring := "secret: " + strings.Repeat("hunter2", 6) + "\nbackends: {db: {}}\nroutes: [{match: POST /a, backend: db, defer: {}}]"
	volatile := strings.Replace(deferring, "defer: {}", "defer: {volatile: true}", 1)
	for name, test := range map[string]struct {
		rule, config string
		fails        bool
		want         []string
	}{
		"settings":       {"+@all", "", false, []string{"only if you use write-behind", "allkeys-lru"}},
		"not durable":    {"+@all", deferring, true, []string{"POST /a would defer no write", "allkeys-lru"}},
		"volatile":       {"+@all", volatile, false, []string{"POST /a can defer writes, which Redis may lose"}},
		"used SETBIT":    {"-setbit", volatile, true, []string{"[SETBIT] refused"}},
		"strings":        {"-getrange", "", true, []string{"PROBLEM", "[GETRANGE] refused"}},
		"unused streams": {"-@stream", "", false, []string{"XADD"}},
		"used streams":   {"-@stream", "changes: {}", true, []string{"XADD"}},
		"used lists":     {"-@list", volatile, true, []string{"RPUSH"}},
		"scripts":        {"-evalsha", "", true, []string{"EVALSHA", "NOPERM"}},
		"channels":       {"resetchannels", "", true, []string{"SUBSCRIBE", "NOPERM"}},
		"info":           {"-info", "", false, []string{"INFO is refused"}},
		"switched off":   {"off", "", true, []string{"cannot connect"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := redistest.Real(t, "--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru")
			if err := redistest.Client(t, s.Addr()).Do(t.Context(), "acl", "setuser", "default", ">hunter2", test.rule).Err(); err != nil {
				t.Fatal(err)
			}
			checkConnect(t, redisAt(":hunter2@"+s.Addr())+test.config, test.fails, test.want...)
		})
	}
	checkConnect(t, redisAt(redistest.FreeAddr(t)), true, "cannot connect")
	checkConnect(t, "mode: enforce", true, "names no Redis")
}

func TestConnectToACluster(t *testing.T) {
	t.Parallel()
	addrs := redistest.Cluster(t).Addrs()
	checkConnect(t, "redis: {cluster: ["+addrs[0]+"], timeout: 10s}", false, "master "+addrs[0], "master "+addrs[1], "master "+addrs[2])
	checkConnect(t, redisAt(addrs[0]), true, "under cluster:")
}

func TestConnectTriesEveryCommandThatScriptsCall(t *testing.T) {
	tried := map[string]bool{"PUBLISH": true, "INFO": true}
	for _, set := range commandSets {
		for _, try := range set.tries {
			name, _ := argsOf(try, "")
			tried[name] = true
		}
	}
	call, repository, calls := regexp.MustCompile(`call\('([A-Z]+)'`), os.DirFS("../.."), 0
	err := fs.WalkDir(repository, ".", func(path string, _ fs.DirEntry, err error) error {
		if ext := filepath.Ext(path); err != nil || ext != ".go" && ext != ".lua" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(repository, path)
		for _, found := range call.FindAllStringSubmatch(string(source), -1) {
			if calls++; !tried[found[1]] {
				t.Errorf("%s calls %s: add it to commandSets and to docs/redis.md", path, found[1])
			}
		}
		return err
	})
	if err != nil || calls == 0 {
		t.Errorf("found %d calls: %v", calls, err)
	}
}
