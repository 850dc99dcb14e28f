// Package echov5 mounts a gateway in Echo v5.
//
// Mount Middleware with e.Use, in front of authentication, and let the config's
// identity say who a caller is. Logged-in users then outlast the database that
// authentication needs. If authentication needs none, it can instead come
// before Middleware and call SetIdentity, with Limits in front of it.
package echov5

import (
	"iter"

	"github.com/labstack/echo/v5"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/internal/echoroute"
)

// Middleware applies the config's route for the template that Echo matched.
// It renders a handler's error itself, in order to see the status, and then
// returns it for outer middleware to log. Whatever is written for that error
// afterwards is dropped. A route that is not enforced only returns it.
func Middleware(gw *gateway.Gateway) echo.MiddlewareFunc {
	chain := gw.Internal()
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			q := route(c, next)
			if chain.ServeRouted(&q.client, c.Request(), q) {
				return q.finish()
			}
			return next(c)
		}
	}
}

// Limits applies only the limits that need no identity, so that a flood is
// refused before it reaches authentication. Middleware does not charge them again.
// Where one of them depends on the answer, Limits renders errors as Middleware does.
func Limits(gw *gateway.Gateway) echo.MiddlewareFunc {
	chain := gw.Internal()
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			q := route(c, next)
			admitted, ended := chain.ServeEarly(&q.client, c.Request(), q)
			if admitted == nil {
				return q.finish()
			}
			c.SetRequest(admitted)
			err := next(c)
			ended(q.statusAfter(err), err)
			return err
		}
	}
}

// Route is Middleware for one route that is given in code. Its Match may be
// left out. If it is wrong, Check says why, and its requests fail.
func Route(gw *gateway.Gateway, route gateway.Route) echo.MiddlewareFunc {
	chain := gw.Internal()
	attached := chain.Attach(route)
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			rt, err := attached.Route(c.Request().Method, c.Path())
			if err != nil {
				return err
			}
			q := newRequest(c, next)
			if chain.ServeRoute(rt, &q.client, c.Request(), q) {
				return q.finish()
			}
			return next(c)
		}
	}
}

// SetIdentity tells the gateway who the request's client is. Call it from authentication.
func SetIdentity(c *echo.Context, who gateway.Identity) {
	c.SetRequest(c.Request().WithContext(gateway.WithIdentity(c.Request().Context(), who)))
}

// Check reports the configured routes that e does not have, and those given to
// Route that are wrong. Call it once e has all of its routes. If writes are deferred
// and e has no route for their receipts, it sends e one request, to see whether the gateway answers it.
func Check(gw *gateway.Gateway, e *echo.Echo) error { return gw.Internal().CheckEcho(e, routes(e)) }

func routes(e *echo.Echo) iter.Seq2[string, string] {
	return func(yield func(method, template string) bool) {
		for _, route := range e.Router().Routes() {
			if method, ok := echoroute.Method(route.Method); ok && !yield(method, route.Path) {
				return
			}
		}
	}
}
