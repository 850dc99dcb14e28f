package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestSlowClients(t *testing.T) { runScenarios(t, slowClientScenarios) }

// trickle sends size bytes at 40 KiB a second, and returns the response's body.
func (s *site) trickle(conn net.Conn, size int) string {
	for sent := 0; sent < size; sent += 4096 {
		time.Sleep(100 * time.Millisecond)
		if _, err := conn.Write(make([]byte, 4096)); err != nil {
			return err.Error()
		}
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err.Error()
	}
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func countBody(w http.ResponseWriter, r *http.Request) {
	n, _ := io.Copy(io.Discard, r.Body)
	fmt.Fprint(w, n)
}

func (s *site) servesThroughout(d time.Duration) {
	s.Helper()
	for began := time.Now(); time.Since(began) < d; {
		time.Sleep(37 * time.Millisecond)
		s.do("/a").is(200).after(0)
	}
}

func uploadsOf(size int) scenario {
	return scenario{name: fmt.Sprint("slow uploads of ", size, " bytes hold no slot"), config: behind(`concurrency: 4`), run: func(s *site) {
		s.handle(countBody)
		var uploads sync.WaitGroup
		for range 4 {
			conn := s.dial(fmt.Sprintf("POST /a HTTP/1.1\r\nHost: shop.test\r\nContent-Length: %d\r\n\r\n", size))
			uploads.Go(func() { equal(s, "the upload's answer", s.trickle(conn, size), fmt.Sprint(size)) })
		}
		s.servesThroughout(time.Second)
		uploads.Wait()
		equal(s, "failures", s.backend().Failures, 0)
	}}
}

func flow(w http.ResponseWriter, r *http.Request) {
	for gap := range strings.FieldsSeq(r.Header.Get("Gaps")) {
		d, _ := time.ParseDuration(gap)
		if !pause(r.Context(), d) {
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, ".")
		_ = http.NewResponseController(w).Flush()
	}
}

var slowClientScenarios = []scenario{uploadsOf(48 << 10), uploadsOf(128 << 10), {
	name: "an upload takes a slot again before its handler goes on", config: behind(`concurrency: 1`), inProcess: true,
	run: func(s *site) {
		var working int
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			working++
			if working > 1 {
				s.Error("two handlers are at work in one slot")
			}
			time.Sleep(time.Second)
			working--
		})
		conn := s.dial("POST /a HTTP/1.1\r\nHost: shop.test\r\nTransfer-Encoding: chunked\r\n\r\n")
		time.Sleep(100 * time.Millisecond)
		other := s.start("/a")
		_, _ = io.WriteString(conn, "1\r\nx\r\n0\r\n\r\n")
		other.wait().is(200)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must(s.T, err)
		equal(s, "status", response.StatusCode, 200)
	},
}, {
	name: "slow downloads hold no slot", config: behind(`concurrency: 4`),
	run: func(s *site) {
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.RawQuery != "" {
				w.Header().Set("Content-Length", fmt.Sprint(128<<10))
				_, _ = w.Write(make([]byte, 128<<10))
			}
		})
		var downloads sync.WaitGroup
		for range 4 {
			conn := s.dial("GET /a?large HTTP/1.1\r\nHost: shop.test\r\n\r\n")
			downloads.Go(func() {
				time.Sleep(2 * time.Second)
				if response, err := http.ReadResponse(bufio.NewReader(conn), nil); err != nil {
					s.Error(err)
				} else if n, _ := io.Copy(io.Discard, response.Body); n != 128<<10 {
					s.Errorf("a download had %d bytes", n)
				}
			})
		}
		s.servesThroughout(time.Second)
		downloads.Wait()
	},
}, {
	name: "reading slowly is no way around the slots", config: behind(`concurrency: 2, queue: {wait: 5s}`), inProcess: true,
	run: func(s *site) {
		var working atomic.Int32
		s.handle(func(w http.ResponseWriter, _ *http.Request) {
			for range 3 {
				if _, err := w.Write(make([]byte, 8<<10)); err != nil {
					return
				}
				if n := working.Add(1); n > 2 {
					s.Errorf("%d handlers are at work", n)
				}
				time.Sleep(100 * time.Millisecond)
				working.Add(-1)
			}
		})
		for range 10 {
			conn := s.dial("GET /a HTTP/1.1\r\nHost: shop.test\r\n\r\n")
			time.Sleep(11 * time.Millisecond)
			go func() { _, _ = io.Copy(io.Discard, conn) }()
		}
	},
}, {
	name: "nor does it hold a route's own slots, with no timeout", config: `routes: [{match: /a, concurrency: 1}]`, inProcess: true,
	run: func(s *site) {
		s.handle(writeMuch)
		conn := s.dial("GET /a HTTP/1.1\r\nHost: shop.test\r\n\r\n")
		defer conn.Close()
		time.Sleep(time.Second)
		s.do("/a").is(200)
	},
}, {
	name:   "a stalled upload keeps no stale copy from being refreshed",
	config: `{backends: {db: {rate: 1/s, queue: {wait: 2s}}}, routes: [{match: /a, backend: db}, {match: /cached, backend: db, cache: {ttl: 1s, stale_if_error: 1h}}]}`,
	run: func(s *site) {
		s.do("/cached")
		conn := s.dial("POST /a HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 100\r\n\r\nhalf")
		defer conn.Close()
		time.Sleep(3 * time.Second)
		s.do("/cached").says("call 2")
	},
}, {
	name:   "a response that keeps flowing outlasts the timeout",
	config: `{backends: {db: {timeout: 1s, breaker: {slow: 1s}}}, routes: [{match: /a, backend: db, idle_timeout: 2s}]}`,
	run: func(s *site) {
		s.handle(flow)
		s.do("/a", "Gaps: 500ms 1500ms 1500ms 1500ms").says("....").after(5 * time.Second)
		equal(s, "failures", s.backend().Failures, 0)
		s.do("/a", "Gaps: 1500ms").busy("timeout").after(time.Second)
		s.do("/a", "Gaps: 500ms 1h").after(2500 * time.Millisecond).broken()
		equal(s, "failures", s.backend().Failures, 2)
	},
}}
