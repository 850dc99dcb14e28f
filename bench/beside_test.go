package bench

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/snowshed/snowshed/internal/redistest"
)

// BenchmarkBeside measures this checkout and the one given by -beside in Echo, each server in its own process.
func BenchmarkBeside(b *testing.B) {
	if _, err := exec.LookPath("wrk"); err != nil || *beside == "" {
		b.Skip("it needs wrk and -beside")
	}
	redis, source := redistest.Real(b).Addr(), must(filepath.Abs("echoserver/main.go"))
	ours, other := build(b, "..", source), build(b, *beside, source)
	start := func(name, program, yaml string) contender {
		return loading(b, name, startBinary(b, yaml, program), http.StatusOK, false)
	}
	under := func(route string) string { return setup{route: route}.yaml(redis, "127.0.0.1") }

	all := contest([]contender{
		start("bare Echo", ours, ""),
		start("cached", ours, under(cachedRoute)),
		start("uncached", ours, under(uncachedRoute)),
		start("other, cached", other, under(cachedRoute)),
		start("other, uncached", other, under(uncachedRoute)),
	})
	for _, name := range []string{"cached", "other, cached", "uncached", "other, uncached"} {
		all.compare(name, "bare Echo")
	}
}
