package released

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redistest"
)

const storedPolicy = `
redis: {prefix: shop, timeout: 5s}
trusted_proxies: [192.0.2.1/32]
routes:
  - name: product
    match: GET /products/:id
    cache: {ttl: 1h, jitter: 0, tags: ["product:{id}"]}
  - name: login
    match: GET /login
    limits: [{name: attempts, key: ip, rate: 1/h}]
  - name: report
    match: GET /report
  - name: order
    match: GET /orders/:id
`

const storedFile = "testdata/redis.json"

var (
	behindProxy = http.Header{"X-Forwarded-Proto": {"https"}, "X-Forwarded-For": {"198.51.100.7"}, "Accept-Encoding": {"gzip, deflate, br"}}
	// padding makes a body long enough to be stored compressed.
	padding = strings.Repeat(".", 2000)
)

// shop is a gateway whose handler answers with the name of its version.
type shop struct {
	*gateway.Gateway
	version string
}

func startShop(t *testing.T, server *miniredis.Miniredis, version string, orders map[string]error) shop {
	cfg := parse(t, storedPolicy)
	cfg.Routes[3].Exists = &gateway.Exists{Filter: "orders", Param: "id"}
	cfg.Filters = map[string]gateway.Filter{"orders": {Capacity: 100, IDs: func(context.Context) iter.Seq2[string, error] { return maps.All(orders) }}}
	s := shop{start(t, redistest.Client(t, server.Addr()), cfg), version}
	eventually(t, "the filter is complete", func() bool { return s.Status().Filters[0].Complete })
	return s
}

func (s shop) get(path string, header http.Header) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	maps.Copy(r.Header, header)
	s.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		if r.Header.Get("Accept-Encoding") != "" {
			w.Header().Set("Vary", "Accept-Encoding")
		}
		_, _ = io.WriteString(w, s.version+padding)
	})).ServeHTTP(w, r)
	return w
}

// recordRedis made the fixture: the release ran it with -record, and its Redis
// was saved while it was still running.
func recordRedis(t *testing.T) {
	server := miniredis.RunT(t)
	old := startShop(t, server, "released", map[string]error{"1": nil, "2": nil})
	old.get("/products/1", nil)
	old.get("/products/2", nil)
	old.get("/products/3", behindProxy)
	old.get("/login", nil)
	time.Sleep(time.Second) // for writes in the background
	must(t, old.Invalidate(t.Context(), "product:2"))
	_, err := old.SetControl(t.Context(), gateway.Control{Kind: gateway.ControlRouteOff, Target: "report"})
	must(t, err)
	text, err := json.MarshalIndent(takeSnapshot(t, server), "", " ")
	must(t, err)
	must(t, os.WriteFile(storedFile, append(text, '\n'), 0o644))
}

func TestWhatTheReleaseStoredInRedisIsRead(t *testing.T) {
	if *record {
		recordRedis(t)
	}
	stored := readSnapshot(t)
	// The stored filter is in an older format, and is rebuilt.
	today := startShop(t, stored.restore(t), "today", map[string]error{"1": nil, "2": nil})
	eventually(t, "the control is in force", func() bool { return len(today.Status().Controls) > 0 })

	for _, c := range []struct {
		name, path string
		header     http.Header
		status     int
		answeredBy string
	}{
		{"a copy is not served, since it may have been made for one user", "/products/1", nil, 200, "today"},
		{"a spent bucket refuses", "/login", nil, 429, ""},
		{"another client's bucket is full", "/login", behindProxy, 200, "today"},
		{"a control is in force", "/report", nil, 503, ""},
		{"the filter passes an id that it holds", "/orders/2", nil, 200, "today"},
		{"the filter refuses another", "/orders/3", nil, 404, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.status == http.StatusNotFound { // a pause of the machine can end the filter's heartbeat for a moment
				eventually(t, c.name, func() bool { return today.get(c.path, c.header).Code == c.status })
				return
			}
			w := today.get(c.path, c.header)
			if w.Code != c.status || c.answeredBy != "" && w.Body.String() != c.answeredBy+padding {
				t.Errorf("%d %.20q %v, want %d from %q", w.Code, w.Body, w.Header(), c.status, c.answeredBy)
			}
		})
	}
}

// Any release checks its copies against these versions, so changing one is what makes an invalidation cross.
func TestAnInvalidationReachesTheVersionsThatTheReleaseReads(t *testing.T) {
	stored := readSnapshot(t)
	server := stored.restore(t)
	today := startShop(t, server, "today", nil)
	changed := func() (n int) {
		for name, key := range stored.Keys {
			if now, _ := server.Get(name); strings.Contains(name, ":v:") && now != string(key.String) {
				n++
			}
		}
		return n
	}
	// The release stored three copies, each with a version for its tag, its path and its route.
	for i, purge := range []gateway.Purge{{Tags: []string{"product:1"}}, {URLs: []string{"/products/3"}}, {Routes: []string{"product"}}} {
		_, err := today.Purge(t.Context(), purge)
		must(t, err)
		eventually(t, fmt.Sprintf("%+v has changed the release's versions", purge), func() bool { return changed() == []int{1, 2, 5}[i] })
	}
}

func readSnapshot(t *testing.T) (stored snapshot) {
	text, err := os.ReadFile(storedFile)
	must(t, err)
	must(t, json.Unmarshal(text, &stored))
	return stored
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never true: %s", what)
		}
	}
}

// A snapshot is all of a Redis at one moment.
type snapshot struct {
	Time time.Time
	Keys map[string]storedKey
}

type storedKey struct {
	TTL    time.Duration
	String []byte             `json:",omitempty"`
	Hash   map[string]string  `json:",omitempty"`
	Sorted map[string]float64 `json:",omitempty"`
}

func takeSnapshot(t *testing.T, server *miniredis.Miniredis) snapshot {
	s, rdb := snapshot{Time: time.Now().UTC(), Keys: map[string]storedKey{}}, redistest.Client(t, server.Addr())
	for _, name := range server.Keys() {
		key := storedKey{TTL: server.TTL(name)}
		var err error
		switch server.Type(name) {
		case "hash":
			key.Hash, err = rdb.HGetAll(t.Context(), name).Result()
		case "zset":
			key.Sorted, err = server.SortedSet(name)
		default:
			key.String, err = rdb.Get(t.Context(), name).Bytes()
		}
		must(t, err)
		s.Keys[name] = key
	}
	return s
}

// restore returns a server whose clock stands still at the time of the snapshot.
func (s snapshot) restore(t *testing.T) *miniredis.Miniredis {
	server := miniredis.RunT(t)
	server.SetTime(s.Time)
	for name, key := range s.Keys {
		for field, value := range key.Hash {
			server.HSet(name, field, value)
		}
		for member, score := range key.Sorted {
			_, err := server.ZAdd(name, score, member)
			must(t, err)
		}
		if key.Hash == nil && key.Sorted == nil {
			must(t, server.Set(name, string(key.String)))
		}
		server.SetTTL(name, key.TTL)
	}
	return server
}
