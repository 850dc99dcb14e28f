// Manual is the program of docs/getting-started.md. Run it in its own directory.
// Its other files hold the code of docs/recipes.md, and its tests check the docs.
package main

import (
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/admin"
	"github.com/snowshed/snowshed/gateway/echov4"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	cfg, err := gateway.LoadConfig("gateway.yaml")
	if err != nil {
		return err
	}
	gw, err := gateway.New(nil, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, gw.Shutdown(context.Background())) }()

	e := echo.New()
	if err := addRoutes(e, gw); err != nil {
		return err
	}

	dashboard, err := admin.New(gw, admin.Config{Token: os.Getenv("ADMIN_TOKEN")})
	if err != nil {
		return err
	}
	defer dashboard.Close()
	return serve(ctx, map[string]http.Handler{"127.0.0.1:8080": e, "127.0.0.1:9090": dashboard})
}

func addRoutes(e *echo.Echo, gw *gateway.Gateway) error {
	e.Use(echov4.Middleware(gw))

	api := e.Group("/api", authenticate) // yours, unchanged
	api.GET("/me", showUser)
	api.GET("/products/:id", showProduct)
	api.PUT("/products/:id", updateProduct)

	return echov4.Check(gw, e) // fails if the config names a route that e lacks
}

// serve runs a server on each address until ctx ends or one fails, and then lets their requests finish.
func serve(ctx context.Context, handlers map[string]http.Handler) (err error) {
	failed := make(chan error, len(handlers))
	var servers []*http.Server
	for addr, handler := range handlers {
		server := &http.Server{Addr: addr, Handler: handler, ReadHeaderTimeout: 10 * time.Second}
		servers = append(servers, server)
		go func() { failed <- server.ListenAndServe() }()
	}
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	draining, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	for _, server := range servers {
		err = errors.Join(err, server.Shutdown(draining))
	}
	return err
}
