package browsertest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/admin"
)

const (
	token   = "c2Vj+cmV0/=="
	hostile = `<img/src=x/onerror=alert(1)>"'&#`
)

// site is one instance of an application, with its admin handler served under /ops.
type site struct {
	*httptest.Server
	t       *testing.T
	gw      *gateway.Gateway
	admin   *admin.Handler
	app     http.Handler
	calls   atomic.Int32 // of the application's handler
	status  atomic.Int32 // of its answers
	changes atomic.Int32 // requests to the API that are not reads
	down    atomic.Bool  // the admin handler does not answer
}

func parse(t *testing.T, yaml string) gateway.Config {
	t.Helper()
	cfg, err := gateway.ParseConfig([]byte(yaml))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func newGateway(t *testing.T, rdb redis.UniversalClient, cfg gateway.Config) *gateway.Gateway {
	t.Helper()
	gw, err := gateway.New(rdb, cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = gw.Shutdown(context.Background()) })
	return gw
}

func newSite(t *testing.T, rdb redis.UniversalClient, cfg gateway.Config, actions ...admin.Action) *site {
	t.Helper()
	s := &site{t: t, gw: newGateway(t, rdb, cfg)}
	h, err := admin.New(s.gw, admin.Config{Token: token, Actions: actions})
	if err != nil {
		t.Fatal(err)
	}
	s.admin = h
	t.Cleanup(h.Close)
	s.status.Store(http.StatusOK)
	s.app = s.gw.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		s.calls.Add(1)
		w.WriteHeader(int(s.status.Load()))
	}))
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.down.Load() {
			panic(http.ErrAbortHandler)
		}
		if r.Method != http.MethodGet {
			s.changes.Add(1)
		}
		http.StripPrefix("/ops", h).ServeHTTP(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

// send makes a request such as "GET /items/1" from an address, and returns the status. header is names and values in turn.
func (s *site) send(from, line string, header ...string) int {
	method, target, _ := strings.Cut(line, " ")
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, target, nil)
	r.RemoteAddr = from + ":1234"
	for pair := range slices.Chunk(header, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	s.app.ServeHTTP(w, r)
	return w.Code
}

const shopper, bot = "192.0.2.1", "192.0.2.66"

func (s *site) expect(from, line string, want int) {
	s.t.Helper()
	if got := s.send(from, line); got != want {
		s.t.Errorf("%s from %s got %d, want %d", line, from, got, want)
	}
}

// every repeats visit until stop is called or the test ends.
func (s *site) every(pause time.Duration, visit func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			visit()
			select {
			case <-ctx.Done():
			case <-time.After(pause):
			}
		}
	})
	stop = func() { cancel(); running.Wait() }
	s.t.Cleanup(stop)
	return stop
}
