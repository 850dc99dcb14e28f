// Package released holds the tests that keep what has been released working: config
// keys, flags, admin routes, metrics, allocations, and what is stored in Redis.
//
// The files in testdata were written by a release. To write them again,
// copy this directory into a checkout of it, and run there
//
//	go test ./internal/released -record
//
// A test that fails here is mended in the product, not in testdata.
package released

import (
	"context"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/gateway"
)

const module = "github.com/snowshed/snowshed"

var record = flag.Bool("record", false, "write testdata from this checkout, which must be a release")

// keeps fails for each line of the release's listing that today's lacks.
func keeps(t *testing.T, file string, today []string) {
	t.Helper()
	if *record {
		slices.Sort(today)
		must(t, os.WriteFile("testdata/"+file, []byte(strings.Join(slices.Compact(today), "\n")+"\n"), 0o644))
	}
	text, err := os.ReadFile("testdata/" + file)
	must(t, err)
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); !slices.Contains(today, line) {
			t.Errorf("released, and now gone or changed: %s", line)
		}
	}
}

func parse(t *testing.T, yaml string) gateway.Config {
	t.Helper()
	cfg, err := gateway.ParseConfig([]byte(yaml))
	must(t, err)
	return cfg
}

func start(t *testing.T, rdb redis.UniversalClient, cfg gateway.Config) *gateway.Gateway {
	t.Helper()
	gw, err := gateway.New(rdb, cfg)
	must(t, err)
	t.Cleanup(func() { _ = gw.Shutdown(context.Background()) })
	return gw
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
