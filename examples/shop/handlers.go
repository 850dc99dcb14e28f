package main

import (
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/examples/shop/internal/store"
	"github.com/snowshed/snowshed/responsecache"
)

const (
	maxText   = 100
	maxExport = 1000
	maxNumber = 100_000_000
)

// catalogue is the application: ordinary Echo handlers on a database and a parcel service.
type catalogue struct {
	db      *store.Store
	carrier *http.Client
}

func (h catalogue) mount(e *echo.Echo, signedIn echo.MiddlewareFunc) {
	e.GET("/products", h.list)
	e.GET("/products/:id", h.show)
	e.GET("/products/:id/reviews", h.reviews)
	e.GET("/popular", h.popular)
	e.GET("/search", h.search)
	e.GET("/report", h.report)
	e.GET("/shipping", h.shipping)
	e.POST("/login", login, signedIn)
	e.GET("/export", h.export, signedIn)
	e.POST("/products/:id/reviews", h.addReview, signedIn)
	e.POST("/products/:id/checkout", h.checkout, signedIn)
	e.PUT("/products/:id", h.update, signedIn, staffOnly)
	e.POST("/products", h.create, signedIn, staffOnly)
}

func (h catalogue) list(c echo.Context) error {
	page := 1
	if err := echo.QueryParamsBinder(c).Int("page", &page).BindError(); err != nil || page < 1 || page > maxNumber {
		return echo.NewHTTPError(http.StatusBadRequest, "page must be a number from 1 up")
	}
	ctx := c.Request().Context()
	products, err := h.db.Page(ctx, page)
	for _, p := range products {
		responsecache.AddTags(ctx, fmt.Sprint("product:", p.ID))
	}
	return reply(c, products, err)
}

func (h catalogue) show(c echo.Context) error {
	product, err := h.db.Product(c.Request().Context(), productID(c))
	return reply(c, product, err)
}

func (h catalogue) popular(c echo.Context) error {
	products, err := h.db.Popular(c.Request().Context())
	return reply(c, products, err)
}

func (h catalogue) export(c echo.Context) error {
	rows := maxExport
	if err := echo.QueryParamsBinder(c).Int("rows", &rows).BindError(); err != nil || rows < 1 || rows > maxExport {
		return echo.NewHTTPError(http.StatusBadRequest, "rows must be a number from 1 to 1000")
	}
	products, err := h.db.Export(c.Request().Context(), rows)
	c.Response().Header().Set("X-Rows", strconv.Itoa(len(products)))
	return reply(c, products, err)
}

func (h catalogue) search(c echo.Context) error {
	text := c.QueryParam("q")
	if !isPlainText(text) {
		return echo.NewHTTPError(http.StatusBadRequest, "q must be 1 to 100 bytes of plain text")
	}
	products, err := h.db.Search(c.Request().Context(), text)
	return reply(c, products, err)
}

func (h catalogue) report(c echo.Context) error {
	report, err := h.db.Report(c.Request().Context())
	return reply(c, report, err)
}

func (h catalogue) shipping(c echo.Context) error {
	req, err := http.NewRequestWithContext(c.Request().Context(), http.MethodGet, "http://carrier.example/prices", nil)
	if err != nil {
		return err
	}
	res, err := h.carrier.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = res.Body.Close() }()
	if res.StatusCode != http.StatusOK {
		return echo.NewHTTPError(http.StatusBadGateway, "the carrier is down")
	}
	return c.Stream(http.StatusOK, echo.MIMEApplicationJSON, res.Body)
}

func (h catalogue) checkout(c echo.Context) error {
	product, err := h.db.Sell(c.Request().Context(), productID(c))
	if errors.Is(err, sql.ErrNoRows) {
		return echo.NewHTTPError(http.StatusConflict, "not in stock")
	}
	return reply(c, product, err)
}

func (h catalogue) update(c echo.Context) error {
	product, err := bindProduct(c)
	if err != nil {
		return err
	}
	product.ID = productID(c)
	product, err = h.db.Update(c.Request().Context(), product)
	return reply(c, product, err)
}

func (h catalogue) create(c echo.Context) error {
	product, err := bindProduct(c)
	if err != nil {
		return err
	}
	if product, err = h.db.Create(c.Request().Context(), product); err != nil {
		return err
	}
	c.Response().Header().Set(echo.HeaderLocation, fmt.Sprint("/products/", product.ID))
	return c.JSON(http.StatusCreated, product)
}

func reply[T any](c echo.Context, value T, err error) error {
	if err != nil {
		return orNotFound(err)
	}
	return c.JSON(http.StatusOK, value)
}

func orNotFound(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return echo.ErrNotFound
	}
	return err
}

// productID is 0, which no product has, if the path holds no number.
func productID(c echo.Context) int {
	id, _ := strconv.Atoi(c.Param("id"))
	return id
}

func bindProduct(c echo.Context) (p store.Product, err error) {
	if err := c.Echo().JSONSerializer.Deserialize(c, &p); err != nil ||
		!isPlainText(p.Name) || p.Cents < 1 || p.Cents > maxNumber || p.Stock < 0 || p.Stock > maxNumber {
		return p, echo.NewHTTPError(http.StatusBadRequest, `send JSON such as {"name": "Wax", "cents": 900}`)
	}
	return p, nil
}

// isPlainText keeps out what PostgreSQL would answer with an error.
func isPlainText(s string) bool {
	return s != "" && len(s) <= maxText && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}
