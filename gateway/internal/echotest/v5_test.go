package echotest

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/labstack/echo/v5"
	"github.com/labstack/echo/v5/middleware"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov5"
)

type v5 struct {
	*echo.Echo
	gw *gateway.Gateway
}

func newV5(gw *gateway.Gateway) server {
	e := echo.New()
	e.Logger = slog.New(slog.DiscardHandler)
	return v5{e, gw}
}

func (s v5) use(layers ...layer) { s.Use(s.build(layers)...) }

func (s v5) pre(layers ...layer) { s.Pre(s.build(layers)...) }

func (v5) writer(c echoContext) (response, beneath http.ResponseWriter) {
	r, _ := echo.UnwrapResponse(c.(*echo.Context).Response())
	return r, r.ResponseWriter
}

func (s v5) add(method, path string, h handler, layers ...layer) {
	s.Add(method, path, func(c *echo.Context) error { return h(c) }, s.build(layers)...)
}

func (s v5) group(prefix string, layers ...layer) addRoute {
	group := s.Group(prefix, s.build(layers)...)
	return func(method, path string, h handler, layers ...layer) {
		group.Add(method, path, func(c *echo.Context) error { return h(c) }, s.build(layers)...)
	}
}

func (s v5) check() error { return echov5.Check(s.gw, s.Echo) }

func (v5) httpError(status int, message string) error { return echo.NewHTTPError(status, message) }

func (v5) sentinel(status int) error {
	return map[int]error{http.StatusForbidden: echo.ErrForbidden, http.StatusServiceUnavailable: echo.ErrServiceUnavailable}[status]
}

func (s v5) afterErrorHandler(then handler) {
	render := s.HTTPErrorHandler
	s.HTTPErrorHandler = func(c *echo.Context, err error) { render(c, err); _ = then(c) }
}

func (s v5) build(layers []layer) (built []echo.MiddlewareFunc) {
	for _, l := range layers {
		built = append(built, s.middleware(l))
	}
	return built
}

func around5(wrap func(*echo.Context, echo.HandlerFunc) error) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error { return wrap(c, next) }
	}
}

func (s v5) middleware(l layer) echo.MiddlewareFunc {
	switch l := l.(type) {
	case protect:
		return echov5.Middleware(s.gw)
	case limits:
		return echov5.Limits(s.gw)
	case route:
		return echov5.Route(s.gw, gateway.Route(l))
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
		return func(next echo.HandlerFunc) echo.HandlerFunc { return next }
	case restoring:
		return around5(func(c *echo.Context, next echo.HandlerFunc) error { defer c.SetRequest(c.Request()); return next(c) })
	case hooked:
		return around5(func(c *echo.Context, next echo.HandlerFunc) error {
			r, _ := echo.UnwrapResponse(c.Response())
			r.Before(func() { c.Response().Header().Add("Set-Cookie", "s=1") })
			return next(c)
		})
	case mapped:
		return around5(func(c *echo.Context, next echo.HandlerFunc) error { _ = next(c); return l.error })
	case timeout:
		return middleware.ContextTimeout(time.Duration(l))
	case keyAuth:
		return middleware.KeyAuth(func(c *echo.Context, key string, _ middleware.ExtractorSource) (bool, error) {
			echov5.SetIdentity(c, gateway.Identity{ID: key})
			return key != "wrong", nil
		})
	case logger:
		return middleware.RequestLoggerWithConfig(middleware.RequestLoggerConfig{
			LogStatus:     true,
			LogValuesFunc: func(_ *echo.Context, v middleware.RequestLoggerValues) error { l(v.Status, v.Error); return nil },
		})
	}
	panic("unknown layer")
}
