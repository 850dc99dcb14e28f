// Minimal mounts the gateway in an Echo server that has authentication.
package main

import (
	"context"
	_ "embed"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov4"
)

//go:embed gateway.yaml
var policy []byte

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, echo.New())
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, e *echo.Echo) error {
	// README start
	cfg, err := gateway.ParseConfig(policy)
	if err != nil {
		return err
	}
	gw, err := gateway.New(nil, cfg) // or your own Redis client in place of nil
	if err != nil {
		return err
	}
	defer func() { _ = gw.Shutdown(context.Background()) }()

	e.Use(echov4.Middleware(gw))         // once, in front of authentication
	api := e.Group("/api", authenticate) // the rest is yours, unchanged
	api.GET("/me", showUser)
	api.GET("/products/:id", showProduct)

	if err := echov4.Check(gw, e); err != nil { // a policy for a route that e lacks
		return err
	}
	// README end
	return serve(ctx, e)
}
