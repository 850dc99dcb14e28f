package gateway_test

import (
	"net/http"
	"net/http/httptest"
	"os"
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
			defer inside.Add(-1)
			if n := inside.Add(1); n > slots {
				t.Errorf("%d requests are in the handler", n)
			}
			time.Sleep(20 * time.Millisecond)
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
			if outcomes[e.Outcome]++; e.Waited > wait || e.Duration > wait+time.Second {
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
