package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"strings"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/examples/shop/internal/store"
	"github.com/snowshed/snowshed/responsecache"
)

const saleProduct = 7

//go:embed storefront.html
var storefrontHTML string

var storefrontPages = template.Must(template.New("").Funcs(template.FuncMap{
	"price": func(cents int) string { return fmt.Sprintf("$%d.%02d", cents/100, cents%100) },
}).Parse(storefrontHTML))

// storefront is the shop for a browser: plain pages and forms. The line, "We have it"
// and "We are very busy" are not here, since the gateway answers with those itself.
type storefront struct{ db *store.Store }

func (h storefront) mount(e *echo.Echo) {
	e.GET("/", h.front)
	e.GET("/store/:id", h.product)
	e.POST("/store/:id", h.addReview)
	e.GET("/sale", h.sale)
	e.POST("/sale", h.buy)
	e.GET("/thanks", func(c echo.Context) error { return render(c, http.StatusOK, "notice", "It is yours. Thank you!", nil) })
}

// storefrontPaths are the front page and those that it links to.
func storefrontPaths() []string {
	paths := []string{"/", "/sale"}
	for id := range store.PageSize {
		paths = append(paths, fmt.Sprint("/store/", id+1))
	}
	return paths
}

func (h storefront) front(c echo.Context) error {
	ctx := c.Request().Context()
	products, err := h.db.Page(ctx, 1)
	for _, p := range products {
		responsecache.AddTags(ctx, fmt.Sprint("product:", p.ID))
	}
	return render(c, http.StatusOK, "front", products, err)
}

func (h storefront) product(c echo.Context) (err error) {
	var page struct {
		store.Product
		Reviews []store.Review
	}
	ctx := c.Request().Context()
	page.Product, err = h.db.Product(ctx, productID(c))
	if err == nil {
		page.Reviews, err = h.db.Reviews(ctx, page.ID)
	}
	return render(c, http.StatusOK, "product", page, err)
}

// addReview is repeatable in the same way as the catalogue's.
func (h storefront) addReview(c echo.Context) error {
	review, r := store.Review{Author: "guest", Text: strings.TrimSpace(c.FormValue("text"))}, c.Request()
	if !isPlainText(review.Text) {
		return render(c, http.StatusBadRequest, "notice", "A review is one line of 1 to 100 bytes.", nil)
	}
	if err := h.db.AddReview(r.Context(), cmp.Or(r.Header.Get("Idempotency-Key"), rand.Text()), productID(c), review); err != nil {
		return orNotFound(err)
	}
	return c.Redirect(http.StatusSeeOther, fmt.Sprint("/store/", productID(c)))
}

func (h storefront) sale(c echo.Context) error {
	product, err := h.db.Product(c.Request().Context(), saleProduct)
	return render(c, http.StatusOK, "sale", product, err)
}

func (h storefront) buy(c echo.Context) error {
	_, err := h.db.Sell(c.Request().Context(), saleProduct)
	if errors.Is(err, sql.ErrNoRows) {
		return render(c, http.StatusConflict, "notice", "Sold out.", nil)
	} else if err != nil {
		return err
	}
	return c.Redirect(http.StatusSeeOther, "/thanks")
}

func render[T any](c echo.Context, status int, name string, value T, err error) error {
	if err != nil {
		return orNotFound(err)
	}
	var page bytes.Buffer
	if err := storefrontPages.ExecuteTemplate(&page, name, value); err != nil {
		return err
	}
	return c.HTMLBlob(status, page.Bytes())
}
