package main

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/labstack/echo/v4"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/snowshed/snowshed/examples/shop/internal/crowd"
	"github.com/snowshed/snowshed/examples/shop/internal/store"
)

// These match gateway.yaml, except that a query gets as long as a customer will wait.
const (
	handRedisTimeout = 250 * time.Millisecond
	handQueryTimeout = crowd.Patience
	handTTL          = 10 * time.Second
	handPrefix       = "snowshed-shop-by-hand:"
)

var handLimit = redis_rate.Limit{Rate: 50, Burst: 100, Period: time.Second}

// byHand protects the same handlers as a careful team would without the gateway:
// a limiter that fails open, cache-aside in Redis with jitter, one load at a
// time for each key, delete on write, and a deadline on every call.
type byHand struct {
	rdb     *redis.Client
	limiter *redis_rate.Limiter
	loads   singleflight.Group
}

func mountByHand(s *site) {
	h := &byHand{rdb: s.redis.Client, limiter: redis_rate.NewLimiter(s.redis.Client)}
	s.echo.IPExtractor = echo.ExtractIPFromXFFHeader()
	s.echo.Use(h.limit, h.cache)
	catalogue{s.db, &http.Client{Transport: downCarrier{}}}.mount(s.echo, authenticate(h.accounts(s.db.Account)))
}

func (h *byHand) limit(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		ctx, cancel := context.WithTimeout(c.Request().Context(), handRedisTimeout)
		defer cancel()
		if result, err := h.limiter.Allow(ctx, handPrefix+c.RealIP(), handLimit); err == nil && result.Allowed == 0 {
			return echo.ErrTooManyRequests
		}
		return next(c)
	}
}

func (h *byHand) cache(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		r := c.Request()
		if c.Path() == "/export" { // the one read that needs a key
			return next(c)
		}
		if r.Method != http.MethodGet {
			ctx, cancel := context.WithTimeout(r.Context(), handQueryTimeout)
			defer cancel()
			c.SetRequest(r.WithContext(ctx))
			defer h.forget(ctx, "/products/"+c.Param("id"))
			return next(c)
		}
		body, err := h.aside(r.Context(), r.URL.RequestURI(), handTTL, func(ctx context.Context) ([]byte, error) {
			page := httptest.NewRecorder()
			defer c.SetResponse(c.Response())
			c.SetResponse(echo.NewResponse(page, c.Echo()))
			c.SetRequest(r.WithContext(ctx))
			err := next(c)
			return page.Body.Bytes(), err
		})
		if err != nil {
			return err
		}
		return c.JSONBlob(http.StatusOK, body)
	}
}

func (h *byHand) accounts(find findAccount) findAccount {
	return func(ctx context.Context, digest string) (account store.Account, err error) {
		stored, err := h.aside(ctx, "account:"+digest, time.Minute, func(ctx context.Context) ([]byte, error) {
			account, err := find(ctx, digest)
			if err != nil {
				return nil, err
			}
			return json.Marshal(account)
		})
		if err == nil {
			err = json.Unmarshal(stored, &account)
		}
		return account, err
	}
}

// aside takes any trouble with Redis for a miss.
func (h *byHand) aside(ctx context.Context, key string, ttl time.Duration, load func(context.Context) ([]byte, error)) ([]byte, error) {
	reading, cancel := context.WithTimeout(ctx, handRedisTimeout)
	defer cancel()
	if value, err := h.rdb.Get(reading, handPrefix+key).Bytes(); err == nil {
		return value, nil
	}
	shared, err, _ := h.loads.Do(key, func() (any, error) {
		loading, cancel := context.WithTimeout(context.WithoutCancel(ctx), handQueryTimeout)
		defer cancel()
		value, err := load(loading)
		if err == nil {
			writing, cancel := context.WithTimeout(context.WithoutCancel(ctx), handRedisTimeout)
			defer cancel()
			h.rdb.Set(writing, handPrefix+key, value, ttl+rand.N(ttl/10))
		}
		return value, err
	})
	value, _ := shared.([]byte)
	return value, err
}

func (h *byHand) forget(ctx context.Context, key string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), handRedisTimeout)
	defer cancel()
	h.rdb.Del(ctx, handPrefix+key)
}
