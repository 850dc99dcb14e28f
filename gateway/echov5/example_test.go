package echov5_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/labstack/echo/v5"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov5"
)

func Example() {
	gw, err := gateway.New(nil, gateway.Config{Routes: []gateway.Route{
		{Match: "GET /products/:id", Cache: &gateway.Cache{TTL: time.Minute}},
	}})
	if err != nil {
		log.Fatal(err)
	}

	e := echo.New()
	e.Use(echov5.Limits(gw))
	products := e.Group("/products" /* , authentication */)
	products.Use(echov5.Middleware(gw))
	products.GET("/:id", func(c *echo.Context) error {
		fmt.Println("loading product", c.Param("id"))
		return c.String(http.StatusOK, "a snow shovel")
	})
	if err := echov5.Check(gw, e); err != nil {
		log.Fatal(err)
	}

	for range 2 {
		w := httptest.NewRecorder()
		e.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/products/1", nil))
		fmt.Println(w.Code, w.Body)
	}
	if err := gw.Shutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// loading product 1
	// 200 a snow shovel
	// 200 a snow shovel
}
