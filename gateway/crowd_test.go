package gateway_test

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/gateway"
)

// slowReader takes nothing until its write deadline is set.
type slowReader struct {
	*httptest.ResponseRecorder
	deadline chan time.Time
}

func (s slowReader) SetWriteDeadline(t time.Time) error { s.deadline <- t; return nil }

func (s slowReader) Write(p []byte) (int, error) {
	if s.Code != http.StatusOK {
		return len(p), nil // a refusal fits in the socket's buffer
	}
	time.Sleep(time.Until(<-s.deadline))
	return 0, os.ErrDeadlineExceeded
}

func TestTenThousandWaitersStayWithinTheQueue(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const slots, size, crowd, wait = 50, 10_000, 11_000, 5 * time.Second
		s := newSite(t, "nethttp", scenario{config: `{routes: [{match: /a, backend: db}],
			backends: {db: {timeout: 1s, concurrency: 50, queue: {size: 10000, wait: 5s}, breaker: {}}}}`})
		var inside atomic.Int32
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			if n := inside.Add(1); n > slots {
				t.Errorf("%d requests are at work in the handler", n)
			}
			time.Sleep(20 * time.Millisecond)
			inside.Add(-1)
			obey(w, r)
		})
		var clients sync.WaitGroup
		for i := range crowd {
			var w http.ResponseWriter = httptest.NewRecorder()
			if i%50 == 0 {
				w = slowReader{httptest.NewRecorder(), make(chan time.Time, 2)}
			}
			clients.Go(func() {
				defer func() {
					if cause := recover(); cause != nil {
						equal(t, "panic", cause, any(http.ErrAbortHandler))
					}
				}()
				s.server.ServeHTTP(w, newRequest(t.Context(), "/a"))
			})
		}
		equal(t, "waiting", s.backend().Waiting, size)
		equal(t, "refused at once", len(s.seen()), crowd-size-slots)
		clients.Wait()

		outcomes := map[gateway.Outcome]int{}
		for _, e := range s.seen() {
			outcomes[e.Outcome]++
			if e.Waited > wait || e.Duration > wait+time.Second {
				t.Fatalf("a request waited %v and took %v", e.Waited, e.Duration)
			}
		}
		if outcomes[gateway.OutcomeServed] < crowd/4 {
			t.Errorf("outcomes: %v", outcomes)
		}
		end := s.backend()
		equal(t, "left over", end.InFlight+end.Waiting, 0)
		equal(t, "failures", end.Failures, 0)
	})
}

func TestARandomCrowd(t *testing.T) {
	const config = `{backends: {db: {timeout: 200ms, rate: 100/s, concurrency: 3, queue: {size: 4}, breaker: {open_for: 50ms}}}, routes: [
		{match: "GET /p/:id", backend: db, cache: {ttl: 100ms, stale_while_revalidate: 100ms, stale_if_error: 200ms, tags: ["{id}"]}},
		{match: "PUT /p/:id", backend: db, priority: high, concurrency: 1, invalidates: ["{id}"]}]}`
	runScenarios(t, []scenario{{name: "gets right answers and loses no slot", config: config, run: func(s *site) {
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("For", r.URL.Path+r.Header.Get("Authorization"))
			obey(w, r)
		})
		random := rand.New(rand.NewPCG(1, 2))
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		var all []pending
		var wanted []string
		for range 120 {
			path, user := pick("/p/1", "/p/2", "/p/3"), pick("", "", "", "ann", "bob")
			headers := []string{"Take: " + pick("0", "10ms", "50ms", "1h"), "Do: " + pick("200", "200", "200", "200", "500", "panic", "cut off", "stall")}
			if user != "" {
				headers = append(headers, "Authorization: "+user)
			}
			all, wanted = append(all, s.start(pick("", "", "", "HEAD ", "PUT ")+path, headers...)), append(wanted, path+user)
			time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond)
			if random.IntN(8) == 0 {
				all[max(len(all)-2, 0)].hangUp()
			}
		}
		for i, p := range all {
			got := p.wait()
			if got.status == http.StatusOK && got.err == nil {
				got.has("For", wanted[i])
				equal(s, "whole "+got.body, strings.HasPrefix(cmp.Or(got.body, "call "), "call "), true)
			}
			equal(s, fmt.Sprint("within wait and timeout: ", got.took), got.took <= 700*time.Millisecond, true)
		}

		time.Sleep(time.Second)
		s.do("PUT /p/1").is(200)
		for _, p := range []pending{s.start("/p/4", "Take: 1ms"), s.start("/p/5", "Take: 1ms"), s.start("/p/6", "Take: 1ms")} {
			p.wait().is(200).after(time.Millisecond)
		}
	}}})
}

func TestAConnectionOutlivesATimeout(t *testing.T) {
	t.Parallel()
	for _, http2 := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, "echov4", scenario{config: behind(`timeout: 1s`)})
			s.transport.DisableKeepAlives, s.transport.Protocols = false, new(http.Protocols)
			s.transport.Protocols.SetHTTP1(!http2)
			s.transport.Protocols.SetUnencryptedHTTP2(http2)
			defer s.transport.CloseIdleConnections()
			s.handle(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				time.Sleep(time.Duration(len(body)) * time.Second)
				fmt.Fprint(w, r.ProtoMajor == 2, r.Context().Err())
			})
			for _, body := range []string{"..", "", "....", ""} {
				r := newRequest(t.Context(), "POST /a")
				r.Body = io.NopCloser(strings.NewReader(body))
				response, err := s.transport.RoundTrip(r)
				must(t, err)
				got, err := io.ReadAll(response.Body)
				must(t, err)
				response.Body.Close()
				equal(t, "HTTP/2", strings.HasPrefix(string(got), "true"), http2)
				equal(t, "context alive", strings.HasSuffix(string(got), "<nil>"), body == "")
				time.Sleep(5 * time.Second)
			}
		})
	}
}
