package main

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/examples/shop/internal/store"
	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov4"
	"github.com/snowshed/snowshed/responsecache"
)

const accountKey = "account"

// findAccount returns responsecache.ErrNotFound for an unknown key.
type findAccount func(ctx context.Context, digest string) (store.Account, error)

func accountsIn(db *store.Store) findAccount {
	return func(ctx context.Context, digest string) (store.Account, error) {
		account, err := db.Account(ctx, digest)
		if errors.Is(err, sql.ErrNoRows) {
			err = responsecache.ErrNotFound
		}
		return account, err
	}
}

// cachedAccounts caches a query that no route covers, since authentication runs
// before the gateway's middleware. The guard on the database covers it too.
func cachedAccounts(gw *gateway.Gateway, find findAccount) findAccount {
	return func(ctx context.Context, digest string) (store.Account, error) {
		item := responsecache.Item{
			Key:      "account:" + digest,
			Lifetime: responsecache.Lifetime{TTL: time.Minute, NegativeTTL: 5 * time.Second, StaleIfError: 5 * time.Minute},
		}
		return responsecache.ReadThrough(ctx, gw.Cache(), item, func(ctx context.Context) (store.Account, error) {
			return find(ctx, digest)
		})
	}
}

func authenticate(find findAccount) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			if _, replayed := gateway.ReplayedIdentity(c.Request().Context()); replayed {
				return next(c) // its key was checked when the write was accepted
			}
			key := c.Request().Header.Get("X-Api-Key")
			if key == "" {
				return echo.NewHTTPError(http.StatusUnauthorized, "send X-Api-Key: demo-free, demo-pro or demo-staff")
			}
			account, err := find(c.Request().Context(), store.Digest(key))
			switch {
			case errors.Is(err, responsecache.ErrNotFound):
				return echo.NewHTTPError(http.StatusUnauthorized, "unknown API key")
			case err != nil:
				c.Response().Header().Set(echo.HeaderRetryAfter, "2")
				return echo.NewHTTPError(http.StatusServiceUnavailable, "API keys cannot be checked just now").SetInternal(err)
			}
			c.Set(accountKey, account)
			echov4.SetIdentity(c, gateway.Identity{ID: account.Name, Plan: account.Plan, Exempt: account.Staff})
			return next(c)
		}
	}
}

func staffOnly(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		if account, _ := c.Get(accountKey).(store.Account); !account.Staff {
			return echo.NewHTTPError(http.StatusForbidden, "staff only")
		}
		return next(c)
	}
}

// login tells a client whose API key it has.
func login(c echo.Context) error { return c.JSON(http.StatusOK, c.Get(accountKey)) }
