package main

import (
	"cmp"
	"crypto/rand"
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/examples/shop/internal/store"
	"github.com/snowshed/snowshed/gateway"
)

func (h catalogue) reviews(c echo.Context) error {
	reviews, err := h.db.Reviews(c.Request().Context(), productID(c))
	return reply(c, reviews, err)
}

// addReview may be called again for a review that it has stored, since its route
// is repeatable. The gateway gives every attempt the same Idempotency-Key.
func (h catalogue) addReview(c echo.Context) error {
	var review store.Review
	if err := c.Echo().JSONSerializer.Deserialize(c, &review); err != nil || !isPlainText(review.Text) {
		return echo.NewHTTPError(http.StatusBadRequest, `send JSON such as {"text": "Fast on ice"}`)
	}
	r := c.Request()
	review.Author = gateway.IdentityFrom(r.Context()).ID
	key := cmp.Or(r.Header.Get("Idempotency-Key"), rand.Text()) // it may have none while the route is not enforced
	return reply(c, review, h.db.AddReview(r.Context(), key, productID(c), review))
}
