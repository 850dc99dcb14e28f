package echotest

import (
	"io"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov4"
)

type v4 struct {
	*echo.Echo
	gw *gateway.Gateway
}

func newV4(gw *gateway.Gateway) server {
	e := echo.New()
	e.Logger.SetOutput(io.Discard)
	return v4{e, gw}
}

func (s v4) use(layers ...layer) { s.Use(s.build(layers)...) }

func (s v4) pre(layers ...layer) { s.Pre(s.build(layers)...) }

func (v4) writer(c echoContext) (response, beneath http.ResponseWriter) {
	r := c.(echo.Context).Response()
	return r, r.Writer
}

type appContext struct{ echo.Context }

func (s v4) add(method, path string, h handler, layers ...layer) {
	s.Add(method, path, func(c echo.Context) error { return h(c) }, s.build(layers)...)
}

func (s v4) group(prefix string, layers ...layer) addRoute {
	group := s.Group(prefix, s.build(layers)...)
	return func(method, path string, h handler, layers ...layer) {
		group.Add(method, path, func(c echo.Context) error { return h(c) }, s.build(layers)...)
	}
}

func (s v4) check() error { return echov4.Check(s.gw, s.Echo) }

func (v4) httpError(status int, message string) error { return echo.NewHTTPError(status, message) }

func (v4) sentinel(status int) error {
	return map[int]error{http.StatusForbidden: echo.ErrForbidden, http.StatusServiceUnavailable: echo.ErrServiceUnavailable}[status]
}

func (s v4) afterErrorHandler(then handler) {
	render := s.HTTPErrorHandler
	s.HTTPErrorHandler = func(err error, c echo.Context) { render(err, c); _ = then(c) }
}

func (s v4) build(layers []layer) (built []echo.MiddlewareFunc) {
	for _, l := range layers {
		built = append(built, s.middleware(l))
	}
	return built
}

func around4(wrap func(echo.Context, echo.HandlerFunc) error) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error { return wrap(c, next) }
	}
}

func (s v4) middleware(l layer) echo.MiddlewareFunc {
	switch l := l.(type) {
	case protect:
		return echov4.Middleware(s.gw)
	case limits:
		return echov4.Limits(s.gw)
	case route:
		return echov4.Route(s.gw, gateway.Route(l))
	case compress:
		return middleware.Gzip()
	case cors:
		return middleware.CORSWithConfig(middleware.CORSConfig{AllowOrigins: l})
	case requestID:
		return middleware.RequestID()
	case recovery:
		return middleware.Recover()
	case quietRecovery:
		return middleware.RecoverWithConfig(middleware.RecoverConfig{DisablePrintStack: true})
	case ownContext:
		return func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c echo.Context) error { return next(&appContext{c}) }
		}
	case restoring:
		return around4(func(c echo.Context, next echo.HandlerFunc) error { defer c.SetRequest(c.Request()); return next(c) })
	case hooked:
		return around4(func(c echo.Context, next echo.HandlerFunc) error {
			r := c.Response()
			r.Before(func() { c.Response().Header().Add("Set-Cookie", "s=1") })
			return next(c)
		})
	case mapped:
		return around4(func(c echo.Context, next echo.HandlerFunc) error { _ = next(c); return l.error })
	case timeout:
		return middleware.ContextTimeout(time.Duration(l))
	case keyAuth:
		return middleware.KeyAuth(func(key string, c echo.Context) (bool, error) {
			echov4.SetIdentity(c, gateway.Identity{ID: key})
			return key != "wrong", nil
		})
	case logger:
		return middleware.RequestLoggerWithConfig(middleware.RequestLoggerConfig{
			LogStatus: true, LogError: true,
			LogValuesFunc: func(_ echo.Context, v middleware.RequestLoggerValues) error { l(v.Status, v.Error); return nil },
		})
	}
	panic("unknown layer")
}
