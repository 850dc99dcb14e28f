// Package echov4 mounts a gateway in Echo v4.
//
// A cache hit skips all that is mounted after the gateway, and e.Use runs
// before a group's middleware. So mount Middleware or Route after
// authentication, and Limits in front of it.
package echov4

import (
	"iter"
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/internal/echoroute"
)

// Middleware applies the config's route for the template that Echo matched.
// It renders a handler's error itself, in order to see the status, so outer
// middleware gets nil; the error is in gateway.Event.
func Middleware(gw *gateway.Gateway) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			if gw.Serve(c.Response(), c.Request(), &request{c: c, next: next}) {
				return nil
			}
			return next(c)
		}
	}
}

// Limits applies only the limits that need no identity, so that a flood is
// refused before it reaches authentication. Middleware does not charge them again.
func Limits(gw *gateway.Gateway) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			admitted := gw.ServeLimits(c.Response(), c.Request(), &request{c: c})
			if admitted == nil {
				return nil
			}
			c.SetRequest(admitted)
			return next(c)
		}
	}
}

// Route is Middleware for one route that is given in code. Its Match may be
// left out. If it is wrong, Check says why, and its requests fail.
func Route(gw *gateway.Gateway, route gateway.Route) echo.MiddlewareFunc {
	attached := gw.Attach(route)
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			return attached.Serve(c.Response(), c.Request(), &request{c: c, next: next})
		}
	}
}

// SetIdentity tells the gateway who the request's client is. Call it from authentication.
func SetIdentity(c echo.Context, who gateway.Identity) {
	c.SetRequest(c.Request().WithContext(gateway.WithIdentity(c.Request().Context(), who)))
}

// Check reports the configured routes that e does not have, and those given to
// Route that are wrong. Call it once e has all of its routes.
func Check(gw *gateway.Gateway, e *echo.Echo) error { return gw.Check(routes(e)) }

func routes(e *echo.Echo) iter.Seq2[string, string] {
	return func(yield func(method, template string) bool) {
		all := e.Routes()
		for _, hosted := range e.Routers() {
			all = append(all, hosted.Routes()...)
		}
		for _, route := range all {
			if method, ok := echoroute.Method(route.Method); ok && !yield(method, route.Path) {
				return
			}
		}
	}
}

// request implements gateway.Adapter.
type request struct {
	c    echo.Context
	next echo.HandlerFunc
}

func (q *request) Template() string                  { return q.c.Path() }
func (q *request) Param(name string) string          { return echoroute.Param(q.c.Request(), q.c.Param(name)) }
func (q *request) Routes() iter.Seq2[string, string] { return routes(q.c.Echo()) }

// Next gives the handler a Response of its own, so that the one which outer
// middleware holds records only what the client gets.
func (q *request) Next(w http.ResponseWriter, r *http.Request) (cutOff bool, err error) {
	c := q.c
	defer c.SetRequest(c.Request())
	defer c.SetResponse(c.Response())
	own := echo.NewResponse(w, c.Echo())
	own.Status = http.StatusOK
	c.SetRequest(r)
	c.SetResponse(own)

	if err = q.next(c); err != nil {
		cutOff = own.Committed
		c.Error(err)
	}
	return cutOff, err
}
