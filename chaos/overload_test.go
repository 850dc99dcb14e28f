package chaos

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/echov4"
)

// These scenarios run in simulated time, with no Redis: admission needs none.

const (
	queryWork = 40 * time.Millisecond
	dbCores   = 8 // 200 queries a second
)

// overload is a fleet of Echo servers in front of one contended database.
type overload struct {
	*testing.T
	db      *contended
	servers []http.Handler
	began   time.Time
	clients sync.WaitGroup

	mu      sync.Mutex
	answers []answer
	// changes are when each breaker entered a state, by its message in the log.
	changes map[string][]time.Duration
}

type answer struct {
	client   string
	at, took time.Duration
	served   bool
}

func playOverload(t *testing.T, backend string, play func(o *overload)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		o := &overload{T: t, db: &contended{cores: dbCores}, began: time.Now(), changes: map[string][]time.Duration{}}
		cfg, err := gateway.ParseConfig([]byte(`{backends: {db: {` + backend + `}}, routes: [{match: GET /items, backend: db}, {match: GET /reports, backend: db}]}`))
		if err != nil {
			t.Fatal(err)
		}
		cfg.Logger = slog.New(slog.NewTextHandler(o, nil))
		for range fleetSize {
			gw, err := gateway.New(nil, cfg)
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = gw.Shutdown(context.Background()) }()
			e := echo.New()
			e.Use(echov4.Middleware(gw))
			e.GET("/items", func(c echo.Context) error { return o.db.query(c.Request().Context(), queryWork) })
			e.GET("/reports", func(c echo.Context) error { return o.db.query(c.Request().Context(), 10*queryWork) })
			o.servers = append(o.servers, e)
		}
		play(o)
		o.db.queries.Wait()
	})
}

// Write takes the gateways' log.
func (o *overload) Write(line []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, state := range []string{"open", "closed"} {
		if strings.Contains(string(line), `"breaker is `+state+`"`) {
			o.changes[state] = append(o.changes[state], time.Since(o.began))
		}
	}
	return len(line), nil
}

// crowd is some clients that together send at a steady rate.
type crowd struct {
	name, path      string
	size, perSecond int
	patience        time.Duration // if set, they give up after it and try twice more
}

func (o *overload) offer(c crowd, d time.Duration) {
	o.clients.Go(func() {
		for n := range int(d.Seconds()) * c.perSecond {
			time.Sleep(time.Second / time.Duration(c.perSecond))
			o.clients.Go(func() {
				a := answer{client: c.name, at: time.Since(o.began)}
				for try := 0; !a.served && (try == 0 || try < 3 && c.patience > 0); try++ {
					a.served = o.send(c, n)
				}
				a.took = time.Since(o.began) - a.at
				o.mu.Lock()
				defer o.mu.Unlock()
				o.answers = append(o.answers, a)
			})
		}
	})
}

func (o *overload) send(c crowd, n int) bool {
	ctx, hangUp := context.WithCancel(gateway.WithIdentity(o.Context(), gateway.Identity{ID: fmt.Sprint(c.name, n%c.size)}))
	defer hangUp()
	if c.patience > 0 {
		defer time.AfterFunc(c.patience, hangUp).Stop()
	}
	w := httptest.NewRecorder()
	r, _ := http.NewRequestWithContext(ctx, http.MethodGet, c.path, nil)
	o.servers[n%fleetSize].ServeHTTP(w, r)
	return w.Code == http.StatusOK && ctx.Err() == nil
}

func (o *overload) at(when time.Duration, edit func()) {
	time.Sleep(when - time.Since(o.began))
	o.db.change(edit)
}

// served returns the share of a crowd's requests in a span that were served, and their median time.
func (o *overload) served(client string, from, to time.Duration) (share float64, median time.Duration) {
	o.clients.Wait()
	var sent int
	var took []time.Duration
	for _, a := range o.answers {
		if a.client == client && a.at >= from && a.at < to {
			sent++
			if a.served {
				took = append(took, a.took)
			}
		}
	}
	if len(took) == 0 {
		return 0, 0
	}
	slices.Sort(took)
	return float64(len(took)) / float64(sent), took[len(took)/2]
}

func (o *overload) wantServed(client string, from, to time.Duration, least float64) time.Duration {
	o.Helper()
	share, median := o.served(client, from, to)
	o.Logf("%s, from %v to %v: %.1f%% served, median %v", client, from, to, 100*share, median)
	if share < least {
		o.Errorf("want %.1f%% served at least", 100*least)
	}
	return median
}

const (
	tuned  = `adaptive: {}, timeout: 2s, queue: {}, breaker: {open_for: 2s}`
	second = time.Second
)

var shoppers = crowd{name: "shoppers", path: "/items", size: 100, perSecond: 150}

func TestOverloadOfUnknownCapacity(t *testing.T) {
	playOverload(t, tuned, func(o *overload) {
		o.offer(crowd{name: "shoppers", path: "/items", size: 100, perSecond: 400}, 12*second)
		if median := o.wantServed("shoppers", 5*second, 11*second, 0.88*200/400); median > queryWork*5/2 {
			o.Error("want a median within 2.5 times that of an idle database")
		}
	})
}

func TestOverloadByOneHeavyClient(t *testing.T) {
	for name, heavy := range map[string]crowd{"flood": {path: "/items", perSecond: 400}, "slow queries": {path: "/reports", perSecond: 60}} {
		t.Run(name, func(t *testing.T) {
			playOverload(t, tuned, func(o *overload) {
				heavy.name, heavy.size = "heavy", 1
				o.offer(heavy, 8*second)
				o.offer(crowd{name: "shoppers", path: "/items", size: 40, perSecond: 60}, 8*second)
				o.wantServed("shoppers", 2*second, 8*second, 0.99)
			})
		})
	}
}

func TestOverloadByImpatientClients(t *testing.T) {
	for name, backend := range map[string]string{"adaptive": tuned, "fixed": strings.Replace(tuned, "adaptive: {}", "concurrency: 3", 1)} {
		t.Run(name, func(t *testing.T) {
			playOverload(t, backend, func(o *overload) {
				o.offer(crowd{name: "shoppers", path: "/items", size: 100, perSecond: 100, patience: 300 * time.Millisecond}, 15*second)
				o.at(2*second, func() { o.db.cores = 0.5 })
				o.at(6*second, func() { o.db.cores = dbCores })
				o.wantServed("shoppers", 11*second, 15*second, 0.99)
				if o.Logf("%d queries in the database at once", o.db.peak); o.db.peak > 8*dbCores {
					o.Error("want 8 for each core at most")
				}
			})
		})
	}
}

func TestOverloadAfterTheDatabaseReturns(t *testing.T) {
	for name, cold := range map[string]float64{"warm": 0, "cold": coldQueries} {
		for kind, backend := range map[string]string{"adaptive": tuned, "fixed": strings.Replace(tuned, "adaptive: {}", "concurrency: 6", 1)} {
			if cold == 0 && kind == "fixed" && !long {
				continue
			}
			t.Run(name+"/"+kind, func(t *testing.T) {
				playOverload(t, backend, func(o *overload) {
					const back = 8 * second
					o.offer(shoppers, 24*second)
					o.at(3*second, func() { o.db.down = true })
					o.at(back, func() { o.db.down, o.db.coldFor = false, cold })
					o.wantServed("shoppers", 21*second, 24*second, 0.99)

					if opened := o.changes["open"]; len(opened) == 0 || slices.Max(opened) > back {
						o.Errorf("the breakers opened at %v, and the database was back at %v", opened, back)
					}
					if closed := o.changes["closed"]; len(closed) != fleetSize {
						o.Errorf("the breakers closed at %v", closed)
					} else if cold == 0 {
						o.wantServed("shoppers", slices.Min(closed)+3*second, slices.Min(closed)+4*second, 0.95)
					}
				})
			})
		}
	}
}
