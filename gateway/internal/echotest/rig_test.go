// Package echotest runs one set of tests against the adapters of both Echo versions.
package echotest

import (
	"compress/gzip"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/gatewaytest"
)

var versions = map[string]func(*gateway.Gateway) server{"v4": newV4, "v5": newV5}

// A server is one version of Echo.
type server interface {
	http.Handler
	use(...layer)
	pre(...layer)
	add(method, path string, h handler, layers ...layer)
	group(prefix string, layers ...layer) addRoute
	check() error
	httpError(status int, message string) error
	// sentinel is Echo's own error for a status, such as ErrForbidden.
	sentinel(status int) error
	// afterErrorHandler extends Echo's error handler.
	afterErrorHandler(then handler)
	// writer is the context's Response, and beneath it the writer that it wraps.
	writer(c echoContext) (response, beneath http.ResponseWriter)
}

// echoContext is what the contexts of both versions have in common.
type echoContext interface {
	Request() *http.Request
	String(status int, body string) error
	NoContent(status int) error
}

type (
	handler  func(echoContext) error
	addRoute func(method, path string, h handler, layers ...layer)
)

// A layer is a value of one of the types below. Each server makes its own middleware of it.
type layer any

type (
	protect struct{}
	limits  struct{}
	route   gateway.Route

	compress  struct{}
	cors      []string
	requestID struct{}
	recovery  struct{}
	// quietRecovery logs nothing.
	quietRecovery struct{}
	// ownContext gives what follows the application's own type of context, where Echo allows one.
	ownContext struct{}
	timeout    time.Duration
	// restoring puts back the request that it was given.
	restoring struct{}
	// hooked sets a cookie just before the status is written.
	hooked struct{}
	// mapped returns its error in place of any other.
	mapped  struct{ error }
	keyAuth struct{} // takes each key but "wrong" for an identity
	logger  func(status int, err error)
)

type app struct {
	server
	t      *testing.T
	gw     *gateway.Gateway
	events []gateway.Event
	calls  int
}

// onEachVersion runs test with a new gateway for each version of Echo.
func onEachVersion(t *testing.T, yaml string, test func(t *testing.T, a *app)) {
	for name, newServer := range versions {
		t.Run(name, func(t *testing.T) {
			cfg, err := gateway.ParseConfig([]byte(yaml))
			if err != nil {
				t.Fatal(err)
			}
			cfg.Logger = slog.New(slog.DiscardHandler)
			for _, route := range cfg.Routes {
				if route.Cache != nil {
					route.Cache.IgnoreHeaders = []string{"Do"}
				}
			}
			a := &app{t: t, gw: gatewaytest.New(t, cfg)}
			a.server = newServer(a.gw)
			a.gw.Observe(func(_ *http.Request, e gateway.Event) { a.events = append(a.events, e) })
			test(t, a)
		})
	}
}

// onEitherSide mounts other outside the gateway, and then inside it.
func onEitherSide(t *testing.T, yaml string, other layer, test func(a *app, outside bool)) {
	for _, outside := range []bool{true, false} {
		t.Run(fmt.Sprint("outside=", outside), func(t *testing.T) {
			onEachVersion(t, yaml, func(_ *testing.T, a *app) {
				if outside {
					a.use(other, protect{})
				} else {
					a.use(protect{}, other)
				}
				test(a, outside)
			})
		})
	}
}

func (a *app) count(c echoContext) error {
	a.calls++
	return c.String(http.StatusOK, fmt.Sprint("call ", a.calls))
}

// expect takes a request as "GET /path", the start of its answer as "200 body", and headers as name and value.
func (a *app) expect(request, want string, headers ...string) http.Header {
	a.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, path, nil)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	a.ServeHTTP(w, r)
	header, body := w.Result().Header, w.Body.Bytes()
	if header.Get("Content-Encoding") == "gzip" {
		unzipped, err := gzip.NewReader(w.Body)
		if err == nil {
			body, err = io.ReadAll(unzipped)
		}
		equal(a.t, "unzipping", err, nil)
		equal(a.t, "gzip was accepted", r.Header.Get("Accept-Encoding"), "gzip")
	}
	if got := fmt.Sprintf("%d %s", w.Code, body); !strings.HasPrefix(got, want) {
		a.t.Errorf("%s: got %q, want %q", request, got, want)
	}
	return header
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
