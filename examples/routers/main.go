// Routers mounts the gateway in chi and in Gin. Run it with "chi" or "gin".
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"

	"github.com/snowshed/snowshed/gateway"
)

// The gateway matches paths itself, so a match is written the same way for any router.
const policy = `
backends:
  db: {adaptive: {}, queue: {}, breaker: {}}
routes:
  - match: GET /notes/:id
    backend: db
    limits: [{key: ip, rate: 5/m}]
    cache: {ttl: 5s, stale_if_error: 10m, per: credentials}
`

// readNote stands for an application that authenticates a request, and then asks its database.
type readNote func(token, id string) (status int, text string)

func withChi(gw *gateway.Gateway, read readNote) (http.Handler, error) {
	router := chi.NewRouter()
	router.Use(gw.Middleware)
	router.Get("/notes/{id}", func(w http.ResponseWriter, r *http.Request) {
		status, text := read(r.Header.Get("X-Auth-Token"), chi.URLParam(r, "id"))
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.WriteHeader(status)
		fmt.Fprintln(w, text)
	})

	var served []string
	err := chi.Walk(router, func(method, route string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		served = append(served, method+" "+route)
		return nil
	})
	return router, errors.Join(err, gw.CheckRoutes(served...))
}

func withGin(gw *gateway.Gateway, read readNote) (http.Handler, error) {
	router := gin.New()
	router.GET("/notes/:id", func(c *gin.Context) {
		status, text := read(c.GetHeader("X-Auth-Token"), c.Param("id"))
		c.String(status, "%s\n", text)
	})

	var served []string
	for _, route := range router.Routes() {
		served = append(served, route.Method+" "+route.Path)
	}
	return gw.Middleware(router), gw.CheckRoutes(served...)
}

var routers = map[string]func(*gateway.Gateway, readNote) (http.Handler, error){"chi": withChi, "gin": withGin}

func main() {
	if len(os.Args) != 2 || routers[os.Args[1]] == nil {
		log.Fatal("usage: routers chi|gin")
	}
	log.Fatal(run(os.Args[1]))
}

func run(router string) error {
	cfg, err := gateway.ParseConfig([]byte(policy))
	if err != nil {
		return err
	}
	gw, err := gateway.New(nil, cfg)
	if err != nil {
		return err
	}
	defer func() { _ = gw.Shutdown(context.Background()) }()
	handler, err := routers[router](gw, func(_, id string) (int, string) { return http.StatusOK, "note " + id })
	if err != nil {
		return err
	}
	server := &http.Server{Addr: "127.0.0.1:8080", Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	fmt.Printf("Try: curl -i -H 'X-Auth-Token: ann' http://%s/notes/1\n", server.Addr)
	return server.ListenAndServe()
}
