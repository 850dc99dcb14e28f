package gateway_test

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

// accessLines keeps the lines about requests. If it has stuck, writing one waits until that is closed.
type accessLines struct {
	stuck chan struct{}
	mu    sync.Mutex
	lines []string
}

func (a *accessLines) Write(p []byte) (int, error) {
	if _, line, _ := strings.Cut(strings.TrimSpace(string(p)), " msg="); strings.HasPrefix(line, "request ") || strings.Contains(line, "lines dropped") {
		if a.stuck != nil {
			<-a.stuck
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		a.lines = append(a.lines, line)
	}
	return len(p), nil
}

func (a *accessLines) take() string {
	synctest.Wait()
	a.mu.Lock()
	defer a.mu.Unlock()
	defer func() { a.lines = nil }()
	return strings.Join(a.lines, "\n")
}

func TestAccessLog(t *testing.T) {
	var log *accessLines // the scenarios run one after another
	toLog := func(c *gateway.Config) {
		log = &accessLines{}
		c.Logger = slog.New(slog.NewTextHandler(log, nil))
	}
	runScenarios(t, []scenario{{
		name: "it says why, and holds no credential", adjust: toLog,
		config: `{backends: {db: {timeout: 1s}}, routes: [{name: a, match: "/a/:token", backend: db, limits: [{name: per-key, key: "query:key", rate: 1/h}]}]}`,
		run: func(s *site) {
			secrets := []string{"Authorization: Bearer hunter2", "Cookie: session=hunter2", "User: ann"}
			s.do("/a/hunter2?key=hunter2", secrets...).is(200)
			equal(s, "after a success", log.take(), "")
			s.do("/a/hunter2?key=hunter2", secrets...).is(429)
			digest := sha256.Sum256([]byte("=hunter2"))
			equal(s, "after a refusal", log.take(),
				fmt.Sprintf("request client=identity:ann address=ip:192.0.2.1 key=#%x method=GET route=a status=429 outcome=limited limit=per-key", digest[:6]))
			s.do("POST /a/1", "Take: 1h").is(503)
			equal(s, "after a timeout", log.take(), "request client=ip:192.0.2.1 method=POST route=a status=503 outcome=busy reason=timeout")
		},
	}, {
		name: "all or none", adjust: toLog, only: "nethttp", config: `{access_log: {requests: " All"}, routes: [{name: a, match: /a}]}`,
		run: func(s *site) {
			s.do("/a", "Take: 2s").is(200)
			equal(s, "all", log.take(), "request client=ip:192.0.2.1 method=GET route=a status=200 outcome=served duration=2s")
			must(s.T, s.gw.Reload(parse(s.T, `{access_log: {requests: none}, routes: [{name: a, match: /a}]}`)))
			s.do("/a", "Do: 500").is(500)
			equal(s, "none", log.take(), "")
		},
	}})
}

func TestTheAccessLogIsBoundedAndHidesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := &accessLines{stuck: make(chan struct{})}
		cfg := parse(t, `{access_log: {rate: 10/s}, routes: [{match: /a, limits: [{key: global, rate: 1/h}]}, {match: /down}]}`)
		cfg.Logger = slog.New(slog.NewTextHandler(log, nil))
		gw, err := gateway.New(nil, cfg)
		must(t, err)
		server := gw.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
		requests := 0
		ask := func(path, address string) {
			r := httptest.NewRequest(http.MethodGet, path, nil)
			r.RemoteAddr = address + ":1"
			server.ServeHTTP(httptest.NewRecorder(), r)
			requests++
		}
		for i := range 1000 { // for 5 s one client floods, and an outage reaches many
			ask("/a", "192.0.2.1")
			ask("/down", fmt.Sprint("10.0.", i/250, ".", i%250))
			if i == 900 { // three, since a line in four thousand has the hash of another
				for n := range 3 {
					ask("/a", fmt.Sprint("198.51.100.", n))
				}
			}
			time.Sleep(5 * time.Millisecond)
		}
		close(log.stuck)
		must(t, gw.Shutdown(t.Context()))

		got := log.take()
		written, dropped := strings.Count(got, "request "), 0
		for _, m := range regexp.MustCompile(`count=(\d+)`).FindAllStringSubmatch(got, -1) {
			n, _ := strconv.Atoi(m[1])
			dropped += n
		}
		if written+dropped != requests || written > 2*10*(5+4) || !strings.Contains(got, "198.51.100.") {
			t.Errorf("of %d lines, %d were dropped and %d written:\n%s", requests, dropped, written, got)
		}
	})
}
