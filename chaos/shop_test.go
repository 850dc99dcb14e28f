package chaos

import (
	"net/http"
	"strconv"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov4"
	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/queue"
)

const (
	prefix    = "shop"
	fleetSize = 3
	// Long enough that a busy machine is seldom taken for an outage.
	redisTimeout = 250 * time.Millisecond

	slots      = 3
	slowCall   = 400 * time.Millisecond
	openFor    = 500 * time.Millisecond
	productTTL = time.Second
	quota      = 6 // for each client, in an hour
)

// bucket is a rate for the whole fleet, and the requests a second that are offered to it.
type bucket struct{ perSecond, burst, offered int }

func (b bucket) rate() limiter.Rate { return limiter.Rate{Count: b.perSecond, Per: time.Second} }

var (
	saleLimit  = bucket{perSecond: 60, burst: 12, offered: 120}
	searchRate = bucket{perSecond: 30, burst: 6, offered: 54}
)

// shopConfig has one route for each promise, so that each can be judged alone.
func shopConfig() gateway.Config {
	catalog := gateway.Backend{
		Timeout: time.Second, Concurrency: slots,
		Queue:   &gateway.Queue{Size: 16, Wait: 200 * time.Millisecond},
		Breaker: &gateway.Breaker{MinRequests: 4, Window: 5 * time.Second, OpenFor: openFor, Slow: slowCall},
	}
	index := catalog
	index.Rate, index.Burst = searchRate.rate(), searchRate.burst
	return gateway.Config{
		Redis:    &gateway.Redis{Prefix: prefix, Timeout: redisTimeout, Instances: fleetSize},
		Backends: map[string]gateway.Backend{"catalog": catalog, "index": index},
		Routes: []gateway.Route{
			{Name: "sale", Match: "GET /sale/:id", Limits: []gateway.Limit{{Key: "global", Rate: saleLimit.rate(), Burst: saleLimit.burst}}},
			{Name: "quota", Match: "GET /quota/:id", Limits: []gateway.Limit{{Key: "param:id", Rate: limiter.Rate{Count: quota, Per: time.Hour}}}},
			{Name: "search", Match: "GET /search/:id", Backend: "index"},
			{Name: "product", Match: "GET /product/:id", Backend: "catalog", Cache: &gateway.Cache{TTL: productTTL, StaleIfError: time.Hour, Tags: []string{"products"}}},
			{Name: "reprice", Match: "PUT /reprice/:id", Backend: "catalog", Priority: queue.Critical, Invalidates: []string{"products"}},
			{Name: "stock", Match: "GET /stock/:id", Backend: "catalog", Cache: &gateway.Cache{TTL: time.Hour, Tags: []string{"stock:{id}"}}},
			{Name: "restock", Match: "PUT /restock/:id", Backend: "catalog", Priority: queue.Critical, Invalidates: []string{"stock:{id}"}},
			{Name: "hold-catalog", Match: "GET /hold-catalog/:id", Backend: "catalog", Timeout: time.Minute, Slow: time.Minute},
			{Name: "hold-index", Match: "GET /hold-index/:id", Backend: "index", Timeout: time.Minute, Slow: time.Minute},
		},
	}
}

// instance is one of the shop's servers.
type instance struct {
	*gateway.Gateway
	server *echo.Echo
}

func (r *rig) mount(number int, gw *gateway.Gateway) instance {
	e := echo.New()
	e.Use(echov4.Middleware(gw))
	admit := func(c echo.Context) error { return c.NoContent(http.StatusOK) }
	e.GET("/sale/:id", admit)
	e.GET("/quota/:id", admit)
	e.GET("/search/:id", r.queries(pool{number, "index"}))
	e.GET("/product/:id", r.queries(pool{number, "catalog"}))
	e.GET("/stock/:id", r.queries(pool{number, "catalog"}))
	e.PUT("/restock/:id", r.queries(pool{number, "catalog"}))
	e.PUT("/reprice/:id", r.queries(pool{number, "catalog"}))
	r.mountMetered(e)
	hold := func(c echo.Context) error {
		r.holding.Add(1)
		<-r.letGo
		return c.NoContent(http.StatusOK)
	}
	e.GET("/hold-catalog/:id", hold)
	e.GET("/hold-index/:id", hold)
	r.must(echov4.Check(gw, e))
	return instance{Gateway: gw, server: e}
}

// queries answers with a row's version. A failure of the database is a 502,
// so that a 500 is always the gateway's fault.
func (r *rig) queries(from pool) echo.HandlerFunc {
	return func(c echo.Context) error {
		ctx := c.Request().Context()
		ctx.Value(visitKey{}).(*visit).queried = true
		version, err := r.db.query(ctx, from, c.Param("id"), c.Request().Method == http.MethodPut)
		if err != nil {
			return echo.NewHTTPError(http.StatusBadGateway).SetInternal(err)
		}
		return c.String(http.StatusOK, strconv.Itoa(version))
	}
}
