package main

import (
	"context"
	"database/sql"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov4"
	"github.com/snowshed/snowshed/gateway/httpguard"
	"github.com/snowshed/snowshed/gateway/sqlguard"
	"github.com/snowshed/snowshed/limiter"
)

func addMeteredRoutes(api *echo.Group, gw *gateway.Gateway) {
	api.GET("/export", func(c echo.Context) error {
		rows := loadRows()
		gw.SetCost(c.Request().Context(), len(rows)) // one token for each row
		return c.JSON(http.StatusOK, rows)
	})
	api.GET("/usage", func(c echo.Context) error {
		ctx := c.Request().Context()
		usage, err := gw.Usage(ctx, "monthly", gateway.IdentityFrom(ctx).ID)
		if err != nil {
			return err
		}
		return c.JSON(http.StatusOK, echo.Map{"used": usage.Used, "limit": usage.Limit})
	})
}

func addLogin(e *echo.Echo, gw *gateway.Gateway, login echo.HandlerFunc) {
	e.POST("/login", login, echov4.Route(gw, gateway.Route{
		Name:  "login-by-account",
		Match: "POST /login",
		Limits: []gateway.Limit{{
			Name: "login-account",
			KeyFunc: func(r *http.Request) string {
				return strings.ToLower(strings.TrimSpace(r.FormValue("account")))
			},
			Rate:  limiter.Rate{Count: 5, Per: time.Minute},
			Count: []string{"401"},
		}},
	}))
}

func warm(ctx context.Context, gw *gateway.Gateway, e *echo.Echo, ids []string) error {
	var requests []*http.Request
	for _, id := range ids {
		r, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://shop.example.com/products/"+id, nil)
		if err != nil {
			return err
		}
		requests = append(requests, r)
	}
	_, err := gw.Warm(ctx, e, slices.Values(requests), nil)
	return err
}

func guardClients(gw *gateway.Gateway, pool *sql.DB) (*sql.DB, *http.Client) {
	db := sqlguard.Wrap(gw, "db", pool)
	shipping := &http.Client{Transport: httpguard.Wrap(gw, "shipping", http.DefaultTransport)}
	return db, shipping
}

func addReviews(e *echo.Echo, gw *gateway.Gateway, addReview echo.HandlerFunc) error {
	e.POST("/reviews", addReview, authenticateOrReplay)

	path, receipts := gw.Receipts() // needed unless the gateway is mounted with e.Use
	e.GET(path+":token", echo.WrapHandler(receipts))
	gw.Replay(e) // after e has all of its routes
	return echov4.Check(gw, e)
}

// The client's token may have expired by the time of the replay.
func authenticateOrReplay(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		if who, ok := gateway.ReplayedIdentity(c.Request().Context()); ok { // no client can set this
			c.Set("account", echo.Map{"id": who.ID})
			return next(c)
		}
		return authenticate(next)(c)
	}
}
