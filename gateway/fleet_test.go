package gateway_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/limiter"
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis reports every failed dial
	m.Run()
}

const controlled = `{redis: {prefix: shop, timeout: 2s}, backends: {db: {}},
	routes: [{name: a, match: /a, backend: db}, {match: /me, limits: [{name: keys, rate: 3/h}]}]}`

const shop = `{redis: {prefix: shop, timeout: 2s}, changes: {}, filters: {ids: {capacity: 1000, false_positives: 0.000001}}, routes: [
	{match: /me, limits: [{name: keys, key: "header:X-Api-Key", rate: 3/h}], cache: {ttl: 1h, per: "header:X-Api-Key"}},
	{match: "GET /p/:id", cache: {ttl: 1h, tags: ["p:{id}"]}, exists: {filter: ids, param: id}},
	{match: "PUT /p/:id", invalidates: ["p:{id}"], creates: {filter: ids, from: "param:id"}}]}`

// instance is one gateway of a fleet, in real time.
type instance struct {
	*gateway.Gateway
	http.Handler
	t *testing.T

	mu  sync.Mutex
	log strings.Builder
}

func join(t *testing.T, config, addr string) *instance {
	in := &instance{t: t}
	cfg := parse(t, config)
	if cfg.Filters != nil {
		listOneID(&cfg)
	}
	cfg.Redis.URL, cfg.Logger = "redis://"+addr, slog.New(slog.NewTextHandler(in, nil))
	gw, err := gateway.New(nil, cfg)
	must(t, err)
	t.Cleanup(func() { _ = gw.Shutdown(context.Background()) })
	in.Gateway, in.Handler = gw, gw.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write([]byte(r.Header.Get("Row")))
	}))
	return in
}

func (in *instance) Write(p []byte) (int, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.log.Write(p)
}

func (in *instance) logged(text string) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return strings.Contains(in.log.String(), text)
}

func (in *instance) do(line string, headers ...string) reply {
	return record(in.t, in, line, headers...)
}

func (in *instance) set(c gateway.Control) (fleetWide bool) {
	fleetWide, err := in.SetControl(in.t.Context(), c)
	must(in.t, err)
	return fleetWide
}

func allAnswer(t *testing.T, fleet []*instance, path string, status int) {
	t.Helper()
	redistest.Eventually(t, "the fleet answers "+path+" with "+http.StatusText(status), func() bool {
		return !slices.ContainsFunc(fleet, func(in *instance) bool { return in.do(path).status != status })
	})
}

func TestControlsReachTheFleet(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		way := redistest.NewProxy(t, server.Addr())
		fleet := []*instance{join(t, controlled, server.Addr()), join(t, controlled, server.Addr()), join(t, controlled, way.Addr())}
		off := gateway.Control{Kind: gateway.ControlRouteOff, Target: "a"}
		equal(t, "fleet-wide", fleet[0].set(off), true)
		fleet[0].do("/a").busy("switched-off")
		allAnswer(t, fleet, "/a", 503)
		join(t, controlled, server.Addr()).do("/a").busy("switched-off")
		_, err := fleet[1].ClearControl(t.Context(), off.Kind, off.Target)
		must(t, err)
		allAnswer(t, fleet, "/a", 200)

		fleet[0].set(gateway.Control{Kind: gateway.ControlBreakerOpen, Target: "db"})
		allAnswer(t, fleet, "/a", 503)
		fleet[0].set(gateway.Control{Kind: gateway.ControlBreakerOpen, Target: "db", Until: time.Now().Add(500 * time.Millisecond)})
		redistest.Eventually(t, "the control lapses everywhere", func() bool {
			return fleet[2].logged(`"control ended" instance=` + fleet[2].Link().ID() + ` kind=breaker-open`)
		})
		equal(t, "logged", fleet[2].logged(`"control set" instance=`+fleet[2].Link().ID()+` kind=breaker-open target=db`), true)
		allAnswer(t, fleet, "/a", 200)

		fleet[0].set(gateway.Control{Kind: gateway.ControlLimit, Target: "keys", Rate: limiter.Rate{Count: 7, Per: time.Second}})
		redistest.Eventually(t, "the new rate applies", func() bool { return fleet[1].do("/me").header.Get("RateLimit-Policy") == `"keys";q=7;w=1` })

		way.Cut()
		equal(t, "fleet-wide without Redis", fleet[2].set(off), false)
		fleet[2].do("/a").busy("switched-off")
		fleet[0].do("/a").is(200)
		way.Mend()
		allAnswer(t, fleet, "/a", 503)
	})
}

func TestWrongControlsAreRefused(t *testing.T) {
	gw, err := gateway.New(nil, parse(t, rungs))
	must(t, err)
	defer gw.Shutdown(t.Context()) //nolint:errcheck // nothing can be owed without Redis
	for _, c := range []gateway.Control{
		{Kind: "nothing", Target: "bare"},
		{Kind: gateway.ControlRouteOff, Target: "nothing"},
		{Kind: gateway.ControlRouteOff, Target: "bare", Reason: "a\r\nb"},
		{Kind: gateway.ControlRouteOff, Target: "bare", Until: time.Now().Add(-time.Second)},
		{Kind: gateway.ControlShedBelow, Target: "low"},
		{Kind: gateway.ControlLimit, Target: "bare#ip"},
		{Kind: gateway.ControlLimit, Target: "bare#ip", Rate: limiter.Rate{Count: -1, Per: time.Second}},
		{Kind: gateway.ControlLimit, Target: "bare#ip", Rate: limiter.Rate{Count: 1}},
		{Kind: gateway.ControlBackendRate, Target: "db", Rate: limiter.Rate{Count: 1, Per: time.Second}},
	} {
		if _, err := gw.SetControl(t.Context(), c); err == nil {
			t.Errorf("%+v was accepted", c)
		}
	}
	equal(t, "controls", len(gw.Status().Controls), 0)
}

func TestAFleetSharesLimitsCacheFilterAndStream(t *testing.T) {
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		fleet := []*instance{join(t, shop, server.Addr()), join(t, shop, server.Addr()), join(t, shop, server.Addr())}
		client := redistest.Client(t, server.Addr())
		allSay := func(path, row string) {
			t.Helper()
			for _, in := range fleet {
				redistest.Eventually(t, path+" says "+row, func() bool { return in.do(path, "Row: "+row).body == row })
			}
		}

		for _, in := range fleet {
			in.do("/me", "X-Api-Key: secret").is(200)
		}
		fleet[0].do("/me", "X-Api-Key: secret").is(429)

		progress, err := fleet[0].Warm(t.Context(), fleet[0], slices.Values([]*http.Request{newRequest(t.Context(), "/p/1", "Row: warm")}), nil)
		must(t, err)
		equal(t, "progress", progress, gateway.WarmProgress{Done: 1})
		fleet[1].do("/p/1", "Row: cold").says("warm")

		fleet[1].do("PUT /p/1").is(200)
		fleet[1].do("/p/1", "Row: written").says("written")
		allSay("/p/1", "written")

		fleetWide, err := fleet[2].Purge(t.Context(), gateway.Purge{URLs: []string{"/p/1"}})
		equal(t, "purged fleet-wide", fleetWide && err == nil, true)
		allSay("/p/1", "purged")

		redistest.Eventually(t, "the filter is complete", func() bool {
			return !slices.ContainsFunc(fleet, func(in *instance) bool { return !in.Status().Filters[0].Complete })
		})
		allAnswer(t, fleet, "/p/8", 404)
		fleet[0].do("PUT /p/2").is(200)
		fleet[2].do("/p/2").is(200)

		must(t, client.XAdd(t.Context(), &redis.XAddArgs{Stream: "shop:changes", Values: []string{"tag", "p:1", "created:ids", "8"}}).Err())
		allSay("/p/1", "streamed")
		allAnswer(t, fleet, "/p/8", 200)

		redistest.CheckKeys(t, client, "shop")
		equal(t, "keys that hold a credential", len(client.Keys(t.Context(), "*secret*").Val()), 0)
	})
}

func TestShutdownReportsWhatIsOwedAndLeavesNothing(t *testing.T) {
	server := redistest.Real(t)
	before := goleak.IgnoreCurrent()
	healthy, stranded := join(t, shop, server.Addr()), join(t, shop, server.Addr())
	must(t, healthy.Invalidate(t.Context(), "p:1"))
	must(t, healthy.Shutdown(t.Context()))

	server.Kill()
	must(t, stranded.Invalidate(t.Context(), "p:1", "p:2"))
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if err := stranded.Shutdown(ctx); err == nil || !strings.Contains(err.Error(), "2 ") {
		t.Errorf("got %v; want a report of 2 invalidations", err)
	}
	must(t, stranded.Shutdown(ctx))

	stranded.do("/p/1", "Row: late").says("late")
	_, controlErr := stranded.SetControl(ctx, gateway.Control{Kind: gateway.ControlRouteOff, Target: "a"})
	for _, err := range []error{controlErr, stranded.Invalidate(ctx, "p:1"), stranded.Reload(gateway.Config{})} {
		equal(t, "ErrShutdown", errors.Is(err, gateway.ErrShutdown), true)
	}
	equal(t, "ready", stranded.Status().Ready, false)
	redistest.Eventually(t, "no goroutine is left", func() bool { return goleak.Find(before) == nil })
}

func TestAFilterFollowsItsURLThroughAReload(t *testing.T) {
	ids := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write([]byte(r.URL.Path[1:] + "\n")) }))
	defer ids.Close()
	listing := func(id string, server redistest.Server) gateway.Config {
		return parse(t, `{redis: {url: "redis://`+server.Addr()+`", timeout: 2s}, filters: {ids: {url: "`+ids.URL+"/"+id+`", capacity: 1000}},
			routes: [{match: "GET /p/:id", exists: {filter: ids, param: id}}]}`)
	}
	redistest.Each(t, func(t *testing.T, server redistest.Server) {
		gw, err := gateway.New(nil, listing("1", server))
		must(t, err)
		t.Cleanup(func() { _ = gw.Shutdown(context.Background()) })
		site := gw.Middleware(http.HandlerFunc(obey))
		absent := func(path string) func() bool {
			return func() bool { return record(t, site, path).status == http.StatusNotFound }
		}
		redistest.Eventually(t, "the first listing is in force", absent("/p/2"))
		must(t, gw.Reload(listing("2", server)))
		redistest.Eventually(t, "the second listing is in force", absent("/p/1"))
		record(t, site, "/p/2").is(200)
	})
}
