package released

import (
	"math"
	"net/http"
	"net/http/httptest"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov4"
)

const hotPaths = `
backends:
  db: {concurrency: 16, queue: {}, breaker: {}}
routes:
  - {match: "GET /hit/:id", backend: db, limits: [{rate: 1000000/s}], cache: {ttl: 1h, tags: ["product:{id}"]}}
  - {match: "GET /refusal/:id", backend: db, limits: [{rate: 1/h}]}
  - {match: "GET /uncached/:id", backend: db, limits: [{rate: 1000000/s}]}
`

var (
	product = []byte(`{"id":1}`)
	mounts  = map[string]func(*gateway.Gateway) http.Handler{
		"http": func(gw *gateway.Gateway) http.Handler {
			return gw.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				_, _ = w.Write(product)
			}))
		},
		"echov4": func(gw *gateway.Gateway) http.Handler {
			e := echo.New()
			e.Use(echov4.Middleware(gw))
			for _, path := range []string{"/hit/:id", "/refusal/:id", "/uncached/:id"} {
				e.GET(path, func(c echo.Context) error { return c.Blob(http.StatusOK, "application/json", product) })
			}
			return e
		},
	}
)

func TestTheHotPathsAllocateNoMore(t *testing.T) {
	for _, c := range []struct {
		mount, path string
		status      int
		// What the release allocates, in a plain build and in one with -race or -gcflags.
		plain, debug float64
	}{
		{"http", "hit", 200, 4, 7},
		{"http", "refusal", 429, 4, 4},
		{"http", "uncached", 200, 9, 9},
		{"echov4", "hit", 200, 6, 9},
		{"echov4", "refusal", 429, 6, 6},
		{"echov4", "uncached", 200, 12, 12},
	} {
		t.Run(c.mount+"/"+c.path, func(t *testing.T) {
			app := mounts[c.mount](start(t, nil, parse(t, hotPaths)))
			r, w := httptest.NewRequest(http.MethodGet, "/"+c.path+"/1", nil), &discard{header: http.Header{}}
			// The least of many, since under -race a sync.Pool drops items at random.
			least := math.Inf(1)
			for range 200 {
				least = min(least, testing.AllocsPerRun(1, func() {
					clear(w.header)
					w.status = http.StatusOK
					app.ServeHTTP(w, r)
				}))
			}
			want := c.plain
			if isDebugBuild() {
				want = c.debug
			}
			if w.status != c.status || least > want {
				t.Errorf("status %d with %v allocations, want %d with at most %v", w.status, least, c.status, want)
			}
		})
	}
}

func isDebugBuild() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.ContainsFunc(info.Settings, func(s debug.BuildSetting) bool { return s.Key == "-race" || s.Key == "-gcflags" })
}

// discard is a ResponseWriter that allocates nothing itself.
type discard struct {
	header http.Header
	status int
}

func (d *discard) Header() http.Header         { return d.header }
func (d *discard) WriteHeader(status int)      { d.status = status }
func (d *discard) Write(p []byte) (int, error) { return len(p), nil }
