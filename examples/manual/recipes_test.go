package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/admin"
	"github.com/snowshed/snowshed/gateway/echov4"
	"github.com/snowshed/snowshed/gateway/gatewaytest"
	"github.com/snowshed/snowshed/internal/redistest"
)

// recipe returns the config under a heading of the page of recipes.
func recipe(t *testing.T, title string) gateway.Config {
	t.Helper()
	_, section, _ := strings.Cut(read(t, recipes), "\n## "+title+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	configs := blocks(section, "yaml")
	if len(configs) != 1 {
		t.Fatalf("%q has %d configs, want one", title, len(configs))
	}
	return parse(t, configs[0])
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPlansAndQuotas(t *testing.T) {
	e, gw := echo.New(), gatewaytest.New(t, recipe(t, "Plans and quotas"))
	e.Use(echov4.Middleware(gw))
	api := e.Group("/api", authenticate)
	api.GET("/me", showUser)
	addMeteredRoutes(api, gw)
	must(t, echov4.Check(gw, e))

	expect(t, send(e, "GET /api/export"), http.StatusOK, `"plan";q=60;w=60`)
	expect(t, send(e, "GET /api/export", "X-Api-Key", "demo-bob"), http.StatusOK, `"plan";q=600;w=60`)
	expect(t, send(e, "GET /api/usage"), http.StatusOK, `{"limit":10000,"used":25}`)
	expect(t, send(e, "GET /api/usage", "X-Api-Key", "demo-bob"), http.StatusOK, `{"limit":1000000,"used":25}`)
}

func TestLogins(t *testing.T) {
	e, gw := echo.New(), gatewaytest.New(t, recipe(t, "Logins"))
	e.Use(echov4.Middleware(gw))
	addLogin(e, gw, func(c echo.Context) error {
		if c.FormValue("password") != "right" {
			return echo.ErrUnauthorized
		}
		return c.NoContent(http.StatusOK)
	})
	must(t, echov4.Check(gw, e))
	login := func(account, password string) *httptest.ResponseRecorder {
		return send(e, "POST /login account="+account+"&password="+password, "Content-Type", echo.MIMEApplicationForm)
	}

	for range 10 {
		expect(t, login("alice", "right"), http.StatusOK)
	}
	for range 5 {
		expect(t, login("alice", "wrong"), http.StatusUnauthorized)
	}
	expect(t, login("+ALICE", "right"), http.StatusTooManyRequests, "login-account")
	for n := range 15 {
		expect(t, login(fmt.Sprint("user", n), "wrong"), http.StatusUnauthorized)
	}
	expect(t, login("bob", "right"), http.StatusTooManyRequests, "login-address", "Retry-After: 900")
}

// sale returns the shop of the flash sale, with product 7 in its cache.
func sale(t *testing.T) (*echo.Echo, *gateway.Gateway) {
	t.Helper()
	e, gw := echo.New(), gatewaytest.New(t, recipe(t, "A flash sale"))
	e.Use(echov4.Middleware(gw))
	e.GET("/products/:id", showProduct)
	e.GET("/recommendations", showProduct)
	e.POST("/products/:id/checkout", updateProduct)
	must(t, echov4.Check(gw, e))
	must(t, warm(t.Context(), gw, e, []string{"7"}))
	return e, gw
}

const onSale = "GET https://shop.example.com/products/7"

func TestFlashSale(t *testing.T) {
	e, gw := sale(t)
	expect(t, send(e, onSale+"?utm_source=mail"), http.StatusOK, "hit")
	expect(t, send(e, "POST /products/7/checkout"), http.StatusNoContent)
	gatewaytest.Degrade(t, gw, "product", gateway.ReasonQueue)
	expect(t, send(e, onSale), http.StatusOK, "ttl=-")
	gatewaytest.Degrade(t, gw, "recommendations", gateway.ReasonQueue)
	expect(t, send(e, "GET /recommendations"), http.StatusOK, "[]")
}

// deadDatabase is a database that refuses every connection.
type deadDatabase struct{ driver.Connector }

func (deadDatabase) Connect(context.Context) (driver.Conn, error) {
	return nil, errors.New("connection refused")
}

func TestTwoDependencies(t *testing.T) {
	gw := gatewaytest.New(t, recipe(t, "Two dependencies"))
	db, shipping := guardClients(gw, sql.OpenDB(deadDatabase{}))
	defer func() { must(t, db.Close()) }()
	carrier := httptest.NewServer(http.NotFoundHandler())
	defer carrier.Close()

	var err error
	for range 21 {
		_, err = db.ExecContext(t.Context(), "SELECT 1")
	}
	if !errors.Is(err, gateway.ErrBusy) {
		t.Errorf("after 20 failures the database's error is %v, want ErrBusy", err)
	}
	res, err := shipping.Get(carrier.URL)
	must(t, err)
	must(t, res.Body.Close())
}

func TestAcceptWritesInAnOutage(t *testing.T) {
	cfg := recipe(t, "Accept writes in an outage")
	cfg.Redis.URL, cfg.Redis.Timeout = "redis://"+redistest.Durable(t).Addr(), 5*time.Second
	gw, err := gateway.New(nil, cfg)
	must(t, err)
	defer func() { must(t, gw.Shutdown(context.Background())) }()
	e, replayedFor := echo.New(), make(chan string, 1)
	e.Use(echov4.Middleware(gw))
	e.GET("/api/me", showUser, authenticate)
	e.GET("/healthz", func(c echo.Context) error { return c.NoContent(http.StatusOK) })
	must(t, addReviews(e, gw, func(c echo.Context) error {
		ctx := c.Request().Context()
		if _, replay := gateway.ReplayedIdentity(ctx); !replay {
			return echo.ErrInternalServerError
		}
		select {
		case replayedFor <- gateway.IdentityFrom(ctx).ID:
		default:
		}
		return c.NoContent(http.StatusCreated)
	}))

	expect(t, send(e, "POST /reviews good"), http.StatusInternalServerError)
	_, err = gw.SetControl(t.Context(), gateway.Control{Kind: gateway.ControlBreakerOpen, Target: "db"})
	must(t, err)
	expect(t, send(e, "POST /reviews good"), http.StatusAccepted, "Location: /_snowshed/receipts/")
	_, err = gw.ClearControl(t.Context(), gateway.ControlBreakerOpen, "db")
	must(t, err)
	select {
	case user := <-replayedFor:
		if user != "alice" {
			t.Errorf("replayed for %q, want alice", user)
		}
	case <-time.After(time.Minute):
		t.Fatal("the write was not replayed")
	}
}

func TestBehindALoadBalancer(t *testing.T) {
	e, gw := echo.New(), gatewaytest.New(t, recipe(t, "Behind a load balancer"))
	e.Use(echov4.Middleware(gw))
	e.GET("/", func(c echo.Context) error {
		return c.String(http.StatusOK, gw.AddressFrom(c.Request().Context()).String())
	})
	for peer, want := range map[string]string{"10.0.0.5:1": "203.0.113.9", "192.0.2.1:1": "192.0.2.1"} {
		from := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.RemoteAddr = peer
			e.ServeHTTP(w, r)
		})
		expect(t, send(from, "GET /", "X-Forwarded-For", "198.51.100.1, 203.0.113.9"), http.StatusOK, want)
	}
}

func TestIncidentCommands(t *testing.T) {
	_, gw := sale(t)
	h, err := admin.New(gw, admin.Config{Token: "3f9c1b7e5a2d8c40"})
	must(t, err)
	defer h.Close()

	commands := regexp.MustCompile(`(?m)^api ([A-Z]+) '?([^\s']+)'?(?: '(.*)')?`).FindAllStringSubmatch(read(t, recipes), -1)
	if len(commands) == 0 {
		t.Fatal("the recipes have no commands")
	}
	for _, c := range commands {
		expect(t, send(h, c[1]+" /api/"+c[2]+" "+c[3], "Authorization", "Bearer 3f9c1b7e5a2d8c40"), http.StatusOK)
	}
}
