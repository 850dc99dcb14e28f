package chaos

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redistest"
)

const members, pagesEach = 12, 3

// The application knows nothing of the gateway. It asks the database who each
// request is from, passes no context to that query, and marks its pages no-store.
func TestLoggedInUsersOutlastTheDatabase(t *testing.T) {
	t.Parallel()
	runTogether(t, map[string]condition{"stopped": failing, "frozen": hung}, func(t *testing.T, outage condition) {
		c := newClub(t)
		c.readAll(func(user int) int { return user })
		time.Sleep(500 * time.Millisecond) // copies and identities are now stale

		c.db.become(outage)
		for offset := range fleetSize { // two of the instances have never seen the user
			c.readAll(func(user int) int { return user + offset })
		}
		c.expectNothing("a stranger", "user99")
		c.redis.Kill()
		for offset := range fleetSize {
			c.readAll(func(user int) int { return user + offset })
		}
		c.expectNothing("a stranger", "user99")
	})
}

func TestTheFleetForgetsAUser(t *testing.T) {
	t.Parallel()
	c := newClub(t)
	for offset := range fleetSize {
		c.readAll(func(user int) int { return user + offset })
	}
	c.ask(0, http.MethodPost, "/logout", "user0")
	if fleetWide, err := c.gateways[1].Forget(t.Context(), "user1"); err != nil || !fleetWide {
		t.Fatal(fleetWide, err)
	}
	c.db.become(failing)
	for instance := range fleetSize {
		for _, user := range []string{"user0", "user1"} {
			redistest.Eventually(t, user+" is forgotten", func() bool { return c.ask(instance, http.MethodGet, "/pages/0", user).Code != http.StatusOK })
		}
		c.read(instance, 2, 0)
	}
}

func TestInventedTokensLeaveNothingInRedis(t *testing.T) {
	t.Parallel()
	c := newClub(t)
	c.readAll(func(user int) int { return user })
	admin := redistest.Client(t, c.redis.Addr())
	// A tag has a version key in each of the 256 partitions at most, so it counts once.
	countKeys := func() (n int) {
		versions := map[string]bool{}
		for _, key := range admin.Keys(t.Context(), "*:c1:*").Val() {
			if _, tag, ok := strings.Cut(key, ":v:"); ok {
				versions[tag] = true
			} else if !strings.Contains(key, "{ledger}") { // its two keys appear a moment after the first entries
				n++
			}
		}
		return n + len(versions)
	}
	before := countKeys()
	for n := range 150 {
		if got := c.ask(n, http.MethodGet, "/pages/0", fmt.Sprint("invented", n)).Code; got == http.StatusOK {
			t.Fatalf("an invented token got %d", got)
		}
	}
	redistest.Eventually(t, "Redis has no more keys than before", func() bool { return countKeys() <= before })
	c.db.become(failing)
	c.readAll(func(user int) int { return user })
}

// club is a fleet in front of an application with members.
type club struct {
	t        *testing.T
	redis    redistest.Server
	db       *database
	gateways []*gateway.Gateway
	servers  []*httptest.Server
	closed   context.Context // ends the queries that hang
}

func newClub(t *testing.T) *club {
	c := &club{t: t, redis: redistest.Real(t), db: newDatabase(), closed: t.Context()}
	cfg, err := gateway.ParseConfig([]byte(`
redis: {timeout: 1s}
identity: {ask: /me, ttl: 200ms}
backends:
  db: {timeout: 1s, adaptive: {}, queue: {}, breaker: {}}
routes:
  - {match: "GET /pages/:n", backend: db, cache: {ttl: 200ms, stale_if_error: 1h, per: identity, ignore_cache_control: true}}
  - {match: POST /logout, backend: db, logout: true}
`))
	if err != nil {
		t.Fatal(err)
	}
	cfg.Logger = slog.New(slog.DiscardHandler)
	for range fleetSize {
		gw, err := gateway.New(redistest.Client(t, c.redis.Addr()), cfg)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = gw.Shutdown(context.Background()) }) // Redis may be dead
		redistest.Eventually(t, "Redis is reached", func() bool { return gw.Status().Redis.Hearing })
		server := httptest.NewServer(gw.Middleware(c))
		t.Cleanup(server.Close)
		c.gateways, c.servers = append(c.gateways, gw), append(c.servers, server)
	}
	return c
}

func (c *club) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	user := r.Header.Get("X-Auth-Token")
	switch _, err := c.db.query(c.closed, pool{}, user, false); {
	case err != nil:
		w.WriteHeader(http.StatusInternalServerError)
	case !strings.HasPrefix(user, "user"):
		w.WriteHeader(http.StatusUnauthorized)
	case r.URL.Path == "/me":
		fmt.Fprintf(w, `{"id": %q}`, user)
	default:
		fmt.Fprint(w, r.URL.Path, " for ", user)
	}
}

// ask fails the test if the request hangs.
func (c *club) ask(instance int, method, path, token string) *httptest.ResponseRecorder {
	ctx, cancel := context.WithTimeout(c.t.Context(), 10*time.Second)
	defer cancel()
	server, got := c.servers[instance%fleetSize], httptest.NewRecorder()
	r, _ := http.NewRequestWithContext(ctx, method, server.URL+path, nil) // the URL is well formed
	r.Host = "club.test"
	r.Header.Set("X-Auth-Token", token)
	res, err := server.Client().Do(r)
	if err != nil {
		c.t.Errorf("%s for %s: %v", path, token, err)
		got.Code = 0
		return got
	}
	defer res.Body.Close()
	got.Code = res.StatusCode
	_, _ = got.Body.ReadFrom(res.Body) // a short body is a wrong one
	return got
}

func (c *club) read(instance, user, page int) {
	path, token := fmt.Sprint("/pages/", page), fmt.Sprint("user", user)
	if got := c.ask(instance, http.MethodGet, path, token); got.Code != http.StatusOK || got.Body.String() != path+" for "+token {
		c.t.Errorf("%s for %s at instance %d: %d %q", path, token, instance%fleetSize, got.Code, got.Body)
	}
}

// readAll has every member read each of their pages, all at once.
func (c *club) readAll(instanceOf func(user int) int) {
	var readers sync.WaitGroup
	for n := range members * pagesEach {
		readers.Go(func() { c.read(instanceOf(n%members), n%members, n/members) })
	}
	readers.Wait()
}

func (c *club) expectNothing(who, token string) {
	if got := c.ask(0, http.MethodGet, "/pages/0", token); got.Code < http.StatusInternalServerError {
		c.t.Errorf("%s got %d %q", who, got.Code, got.Body)
	}
}
