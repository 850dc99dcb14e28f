// Command echoserver is the benchmarks' Echo server as a process of its own, so
// that it can be built against any checkout:
//
//	echoserver serve --config FILE
//
// If the config has no routes, the gateway is not mounted.
package main

import (
	"bytes"
	"log"
	"net/http"
	"os"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov4"
)

func main() {
	cfg, err := gateway.LoadConfig(os.Args[len(os.Args)-1])
	if err != nil {
		log.Fatal(err)
	}
	e, body := echo.New(), bytes.Repeat([]byte("x"), 1024)
	e.GET("/items/:id", func(c echo.Context) error { return c.Blob(http.StatusOK, echo.MIMEApplicationJSON, body) })
	if len(cfg.Routes) > 0 {
		gw, err := gateway.New(nil, cfg)
		if err != nil {
			log.Fatal(err)
		}
		e.Use(echov4.Middleware(gw))
	}
	log.Fatal(http.ListenAndServe(cfg.Listen, e))
}
