package redistest

import (
	"cmp"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"testing"
)

func binary(t testing.TB) string {
	t.Helper()
	chosen := os.Getenv("SNOWSHED_REDIS_SERVER")
	path, err := exec.LookPath(cmp.Or(chosen, "redis-server"))
	if err == nil {
		return path
	}
	if chosen != "" || os.Getenv("SNOWSHED_REQUIRE_REDIS") == "1" {
		t.Fatalf("a Redis server is required: %v", err)
	}
	t.Skip("redis-server is not on the PATH")
	return ""
}

// NeedVersion skips the test if the server's major version is lower.
func NeedVersion(t testing.TB, major int) {
	t.Helper()
	out, err := exec.Command(binary(t), "--version").Output()
	must(t, err)
	found := regexp.MustCompile(`v=(\d+)\.`).FindSubmatch(out)
	if found == nil {
		t.Fatalf("no version in %q", out)
	}
	if have, _ := strconv.Atoi(string(found[1])); have < major {
		t.Skipf("it needs Redis %d, and this is %d", major, have)
	}
}
