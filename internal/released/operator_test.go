package released

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/admin"
	"github.com/snowshed/snowshed/internal/redistest"
)

func TestTheConfigKeysAreKept(t *testing.T) {
	keeps(t, "config.txt", configKeys("", reflect.TypeFor[gateway.Config]()))
}

func configKeys(prefix string, typ reflect.Type) (keys []string) {
	switch typ.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return configKeys(prefix, typ.Elem())
	case reflect.Struct:
		for field := range typ.Fields() {
			if key, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); key != "" && key != "-" {
				keys = append(append(keys, prefix+key), configKeys(prefix+key+".", field.Type)...)
			}
		}
	}
	return keys
}

func TestTheFlagsAreKept(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "snowshed.exe")
	run(t, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, module+"/cmd/snowshed")
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	flagInHelp := regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)(=\S+)?`)
	var flags []string
	for _, command := range []string{"serve", "check", "version"} {
		for _, found := range flagInHelp.FindAllStringSubmatch(run(t, binary, command, "--help"), -1) {
			flags = append(flags, command+" "+found[2]+found[3])
			if found[1] != "" {
				flags = append(flags, command+" "+found[1]+" is "+found[2])
			}
		}
	}
	keeps(t, "flags.txt", flags)
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", program, args, err, &stderr)
	}
	return string(out)
}

func TestTheAdminRoutesAreKept(t *testing.T) {
	gw := start(t, nil, parse(t, `routes: [{name: product, match: "GET /products/:id"}]`))
	action := admin.Action{Label: "Nothing", Run: func(context.Context) error { return nil }}
	handler, err := admin.New(gw, admin.Config{Token: "3f9c1b7e5a2d8c40", Actions: []admin.Action{action}})
	must(t, err)
	defer handler.Close()
	var routes []string
	for _, line := range []string{
		"GET /", "GET /dashboard/main.js", "GET /metrics", "GET /healthz", "GET /readyz", "GET /api/status", "GET /api/live",
		`POST /api/controls {"kind":"route-off","target":"product"}`, "GET /api/controls", "DELETE /api/controls?kind=route-off&target=product",
		`POST /api/purge {"tags":["product:1"]}`, "POST /api/actions/0",
	} {
		parts := append(strings.Fields(line), "")
		r, w := httptest.NewRequest(parts[0], parts[1], strings.NewReader(parts[2])), httptest.NewRecorder()
		r.Header.Set("Authorization", "Bearer 3f9c1b7e5a2d8c40")
		r.Header.Set("Content-Type", "application/json")
		handler.ServeHTTP(w, r)
		routes = append(routes, fmt.Sprintf("%s answers %d", line, w.Code))
	}
	keeps(t, "routes.txt", routes)
}

func TestTheMetricsAreKept(t *testing.T) {
	cfg := parse(t, `
backends:
  db: {rate: 1000/s, concurrency: 4, queue: {}, breaker: {}}
routes:
  - {match: "GET /products/:id", backend: db, cache: {ttl: 1h}}
`)
	cfg.Filters = map[string]gateway.Filter{"products": {Capacity: 100, IDs: func(context.Context) iter.Seq2[string, error] {
		return maps.All(map[string]error{"1": nil})
	}}}
	gw := start(t, redistest.Client(t, redistest.Mini(t).Addr()), cfg)
	collector := admin.NewCollector(gw)
	defer collector.Close()
	gw.Middleware(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/products/1", nil))

	registry := prometheus.NewRegistry()
	must(t, registry.Register(collector))
	families, err := registry.Gather()
	must(t, err)
	var metrics []string
	for _, family := range families {
		metrics = append(metrics, family.GetName()+" "+strings.ToLower(family.GetType().String()))
		for _, label := range family.GetMetric()[0].GetLabel() {
			metrics = append(metrics, family.GetName()+" label "+label.GetName())
		}
	}
	keeps(t, "metrics.txt", metrics)
}
