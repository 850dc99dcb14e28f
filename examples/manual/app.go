package main

import (
	"net/http"

	"github.com/labstack/echo/v4"
)

// This file stands for the reader's own application.

var accounts = map[string]struct{ ID, Plan string }{
	"demo-alice": {ID: "alice"},
	"demo-bob":   {ID: "bob", Plan: "pro"},
}

func authenticate(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		account, ok := accounts[c.Request().Header.Get("X-Api-Key")]
		if !ok {
			return echo.ErrUnauthorized
		}
		c.Set("account", echo.Map{"id": account.ID, "plan": account.Plan})
		return next(c)
	}
}

func showUser(c echo.Context) error { return c.JSON(http.StatusOK, c.Get("account")) }

func showProduct(c echo.Context) error {
	return c.JSON(http.StatusOK, echo.Map{"id": c.Param("id")})
}

func updateProduct(c echo.Context) error { return c.NoContent(http.StatusNoContent) }

func loadRows() []int { return make([]int, 25) }
