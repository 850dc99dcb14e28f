package main

import (
	"context"
	"database/sql"
	"errors"
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/examples/shop/internal/store"
	"github.com/snowshed/snowshed/gateway"
)

const accountKey = "account"

// findAccount returns sql.ErrNoRows for an unknown key.
type findAccount func(ctx context.Context, digest string) (store.Account, error)

// authenticate asks the database about each request, as most applications do.
func authenticate(find findAccount) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			account, err := find.of(c.Request())
			if errors.Is(err, sql.ErrNoRows) {
				return echo.NewHTTPError(http.StatusUnauthorized, "send X-Api-Key: demo-free, demo-pro or demo-staff")
			} else if err != nil {
				return err
			}
			c.Set(accountKey, account)
			return next(c)
		}
	}
}

func (find findAccount) of(r *http.Request) (store.Account, error) {
	key := r.Header.Get("X-Api-Key")
	if key == "" {
		return store.Account{}, sql.ErrNoRows
	}
	return find(r.Context(), store.Digest(key))
}

// identify tells the gateway whose key a request has. The gateway remembers the answer through an outage.
func (find findAccount) identify(r *http.Request) (gateway.Identity, error) {
	account, err := find.of(r)
	return gateway.Identity{ID: account.Name, Plan: account.Plan, Exempt: account.Staff}, err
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
