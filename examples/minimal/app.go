package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"
)

const addr = "127.0.0.1:8080"

// users stands for the application's own accounts.
var users = map[string]string{"demo-alice": "alice", "demo-bob": "bob"}

func authenticate(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		user, known := users[c.Request().Header.Get("X-Api-Key")]
		if !known {
			return echo.ErrUnauthorized
		}
		c.Set("user", user)
		return next(c)
	}
}

func showUser(c echo.Context) error { return c.JSON(http.StatusOK, echo.Map{"id": c.Get("user")}) }

func showProduct(c echo.Context) error {
	return c.JSON(http.StatusOK, echo.Map{"id": c.Param("id"), "for": c.Get("user")})
}

// serve runs e until ctx ends, and then lets the requests under way finish.
func serve(ctx context.Context, e *echo.Echo) error {
	fmt.Printf("Try: curl -i -H 'X-Api-Key: demo-alice' http://%s/api/products/1\n", addr)
	e.HideBanner, e.Server.ReadHeaderTimeout = true, 10*time.Second
	failed := make(chan error, 1)
	go func() { failed <- e.Start(addr) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		draining, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		return e.Shutdown(draining)
	}
}
