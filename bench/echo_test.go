package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/labstack/echo/v4"
	"github.com/sony/gobreaker/v2"
	"golang.org/x/sync/singleflight"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov4"
	"github.com/snowshed/snowshed/internal/redistest"
)

const (
	uncachedRoute = `backend: db, limits: [{key: ip, rate: 1000000/s}]`
	cachedRoute   = uncachedRoute + `, cache: {ttl: 1h, tags: ["item:{id}"]}`
	floodedRoute  = `backend: db, limits: [{key: ip, rate: 1/d}], cache: {ttl: 1h}`
)

var kibibyte = bytes.Repeat([]byte("x"), 1024)

func otherPath(i int) string { return fmt.Sprintf("/other%d/:id", i) }

// newEcho serves 1 KiB that costs nothing to make, so all else is overhead.
func newEcho(otherRoutes int) *echo.Echo {
	show := func(c echo.Context) error { return c.Blob(http.StatusOK, echo.MIMEApplicationJSON, kibibyte) }
	e := echo.New()
	e.GET("/items/:id", show)
	for i := range otherRoutes {
		e.GET(otherPath(i), show)
	}
	return e
}

// leastEcho protects nothing. It shows what it costs to send the two RateLimit fields and to give the handler a deadline.
func leastEcho() *echo.Echo {
	policy, state := []string{`"ip";q=1000000;w=1`}, []string{`"ip";r=999999;t=1`}
	e := newEcho(0)
	e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			h := c.Response().Header()
			h["Ratelimit-Policy"], h["Ratelimit"] = policy, state
			ctx, cancel := context.WithTimeout(c.Request().Context(), 10*time.Second)
			defer cancel()
			c.SetRequest(c.Request().WithContext(ctx))
			return next(c)
		}
	})
	return e
}

// setup is what differs between the configs that are measured.
type setup struct {
	route          string
	otherRoutes    int
	minimalHeaders bool
}

func (s setup) yaml(redisAddr, originAddr string) string {
	var yaml strings.Builder
	fmt.Fprintf(&yaml, `
minimal_headers: %t
redis: {url: "redis://%s", prefix: %s}
backends:
  db: {url: "http://%s", concurrency: 64, queue: {}, breaker: {}}
routes:
  - {match: "GET /items/:id", %s}
`, s.minimalHeaders, redisAddr, rand.Text(), originAddr, s.route)
	for i := range s.otherRoutes {
		fmt.Fprintf(&yaml, "  - {match: \"GET %s\", %s}\n", otherPath(i), s.route)
	}
	return yaml.String()
}

func startGateway(b *testing.B, yaml string) *gateway.Gateway {
	cfg := must(gateway.ParseConfig([]byte(yaml)))
	cfg.Logger = slog.New(slog.NewTextHandler(io.Discard, nil)) // lines cost what they would, and stay out of the results
	gw := must(gateway.New(nil, cfg))
	b.Cleanup(func() { _ = gw.Shutdown(context.Background()) })
	return gw
}

func protectedEcho(b *testing.B, redisAddr string, s setup) *echo.Echo {
	e := newEcho(s.otherRoutes)
	e.Use(echov4.Middleware(startGateway(b, s.yaml(redisAddr, "127.0.0.1"))))
	return e
}

// handWiredEcho is the usual way to use the same packages: a limit and a cache
// in Redis, with singleflight and a breaker behind them.
func handWiredEcho(b *testing.B, redisAddr string) *echo.Echo {
	client := redistest.Client(b, redisAddr)
	limits := redis_rate.NewLimiter(client)
	database := gobreaker.NewCircuitBreaker[[]byte](gobreaker.Settings{})
	var flights singleflight.Group

	e := echo.New()
	e.GET("/items/:id", func(c echo.Context) error {
		ctx, key := context.WithoutCancel(c.Request().Context()), "item:"+c.Param("id")
		if res, err := limits.Allow(ctx, c.RealIP(), redis_rate.PerSecond(1_000_000)); err == nil && res.Allowed == 0 {
			return echo.ErrTooManyRequests
		}
		if body, err := client.Get(ctx, key).Bytes(); err == nil {
			return c.Blob(http.StatusOK, echo.MIMEApplicationJSON, body)
		}
		_, err, _ := flights.Do(key, func() (any, error) {
			return database.Execute(func() ([]byte, error) { return kibibyte, client.Set(ctx, key, kibibyte, time.Hour).Err() })
		})
		if err != nil {
			return err
		}
		return c.Blob(http.StatusOK, echo.MIMEApplicationJSON, kibibyte)
	})
	return e
}

func serve(b *testing.B, h http.Handler) (addr string) {
	server := httptest.NewServer(h)
	b.Cleanup(server.Close)
	return server.Listener.Addr().String()
}
