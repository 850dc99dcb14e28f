package gateway_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/queue"
)

func TestGuards(t *testing.T) {
	for i := range guardScenarios {
		guardScenarios[i].inProcess = true
	}
	runScenarios(t, guardScenarios)
}

const twoBackends = `{backends: {db: {timeout: 1s, concurrency: 1, breaker: {min_requests: 2}}, pay: {timeout: 5s, breaker: {min_requests: 2}}}, routes: [
	{match: /a, backend: db}, {match: /b, backend: db}, {match: /spare, backend: db, fallback: {body: spare}},
	{match: /shadow, backend: db, mode: shadow}, {match: /off, backend: db, mode: "off"}]}`

func hang(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }

func returns(err error) func(context.Context) error {
	return func(context.Context) error { return err }
}

func (s *site) guard(ctx context.Context, backend string, call func(context.Context) error) error {
	return s.gw.Guard(backend, queue.Normal)(ctx, true, call)
}

// handleErr runs an application that answers 500 for an error.
func (s *site) handleErr(app func(ctx context.Context) error) {
	s.handle(func(w http.ResponseWriter, r *http.Request) {
		if err := app(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
}

func (s *site) failuresAre(db, pay uint64) {
	s.Helper()
	all := s.gw.Status().Backends
	equal(s, "failures of db and pay", fmt.Sprint(all[0].Failures, all[1].Failures), fmt.Sprint(db, pay))
}

type sqlState string

func (s sqlState) Error() string    { return "SQLSTATE " + string(s) }
func (s sqlState) SQLState() string { return string(s) }

var guardScenarios = []scenario{{
	name: "a route's timeout reaches derived contexts as a timeout", config: twoBackends,
	run: func(s *site) {
		s.handleErr(func(ctx context.Context) error {
			group, ctx := errgroup.WithContext(ctx)
			for range 30 {
				group.Go(func() error {
					err := s.guard(ctx, "pay", hang)
					equal(s, "the error", err, context.DeadlineExceeded)
					return err
				})
			}
			return group.Wait()
		})
		s.do("/a").busy("timeout").after(time.Second)
		s.failuresAre(0, 30)
	},
}, {
	name: "a slot is held through other backends' guards, and a request to the same server", config: twoBackends,
	run: func(s *site) {
		s.handle(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/a" {
				equal(s, "db inside pay", s.guard(r.Context(), "pay", func(ctx context.Context) error { return s.guard(ctx, "db", returns(nil)) }), nil)
				inner := httptest.NewRecorder()
				s.requests.Add(1)
				s.server.ServeHTTP(inner, newRequest(r.Context(), "/b"))
				w.WriteHeader(inner.Code)
			}
		})
		s.do("/a").is(200)
	},
}, {
	name: "what is not the backend's fault", config: twoBackends,
	run: func(s *site) {
		expired, cancel := context.WithTimeout(s.Context(), 0)
		defer cancel()
		for range 20 {
			equal(s, "with no time left", s.guard(expired, "pay", hang), context.DeadlineExceeded)
			hurried, cancel := context.WithTimeout(s.Context(), time.Millisecond)
			equal(s, "with next to none", s.guard(hurried, "pay", hang), context.DeadlineExceeded)
			cancel()
			for _, err := range []error{fmt.Errorf("user 7: %w", sql.ErrNoRows), sqlState("23505"), sqlState("22P02"), sqlState("40001"), sqlState("P0001")} {
				equal(s, "the error", s.guard(s.Context(), "pay", returns(err)), err)
			}
		}
		s.failuresAre(0, 0)
		_ = s.guard(s.Context(), "pay", returns(sqlState("53300")))
		s.failuresAre(0, 1)
	},
}, {
	name: "a database's no to one request does not rest the route that passes it on", config: twoBackends,
	run: func(s *site) {
		cause := error(sqlState("P0001"))
		s.handleErr(func(ctx context.Context) error { return s.guard(ctx, "db", returns(cause)) })
		for range 5 {
			s.do("POST /a").is(500)
		}
		s.failuresAre(0, 0)
		cause = sqlState("53300")
		s.twice("POST /a")
		s.breakerIs("open")
	},
}, {
	name: "a dependency's failure or refusal takes the ladder, and is its own", config: twoBackends,
	run: func(s *site) {
		s.handleErr(func(ctx context.Context) error { return s.guard(ctx, "pay", returns(errors.New("declined"))) })
		s.do("/spare").says("spare").degraded("backend-error")
		s.do("/spare").says("spare").degraded("backend-error")
		s.do("/spare").says("spare").degraded("breaker-open")
		s.control(gateway.Control{Kind: gateway.ControlBreakerOpen, Target: "pay"})
		s.do("POST /a").busy("breaker-open")
		s.failuresAre(0, 2)
		s.breakerIs("closed")
	},
}, {
	name: "nothing is refused or cut short inside a route that is not enforced", config: twoBackends,
	run: func(s *site) {
		s.control(gateway.Control{Kind: gateway.ControlBreakerOpen, Target: "pay"})
		s.handleErr(func(ctx context.Context) error {
			return s.guard(ctx, "pay", func(ctx context.Context) error { time.Sleep(6 * time.Second); return ctx.Err() })
		})
		s.do("/shadow").is(200)
		s.do("/off").is(200)
	},
}, {
	name: "a guarded call that ignores its context fails at the deadline", config: twoBackends,
	run: func(s *site) {
		go func() {
			_ = s.guard(s.Context(), "db", func(context.Context) error { time.Sleep(3 * time.Second); return nil })
		}()
		time.Sleep(1001 * time.Millisecond)
		s.failuresAre(1, 0)
		s.do("/a").busy("queue")
	},
}, {
	name: "a call that is given up after a reload has changed its slots", config: behind(`adaptive: {}`),
	run: func(s *site) {
		ctx, hangUp := context.WithCancel(s.Context())
		equal(s, "the error", s.guard(ctx, "db", func(ctx context.Context) error {
			must(s.T, s.gw.Reload(parse(s.T, behind(`concurrency: 8`))))
			hangUp()
			return ctx.Err()
		}), context.Canceled)
	},
}, {
	name: "a permit lasts until it is done, or until its timeout", config: twoBackends,
	run: func(s *site) {
		ctx, permit, err := s.gw.Acquire(s.Context(), "db")
		must(s.T, err)
		_, _, err = s.gw.Acquire(s.Context(), "db")
		equal(s, "a second is refused", errors.Is(err, gateway.ErrBusy) && strings.HasSuffix(err.Error(), ": queue"), true)
		permit.DoneStatus(http.StatusNotFound)
		permit.Done(errors.ErrUnsupported)
		equal(s, "its context", ctx.Err(), context.Canceled)
		s.failuresAre(0, 0)

		ctx, _, err = s.gw.Acquire(s.Context(), "db")
		must(s.T, err)
		time.Sleep(1001 * time.Millisecond)
		equal(s, "its context", ctx.Err(), context.DeadlineExceeded)
		s.failuresAre(1, 0)
		equal(s, "in flight", s.backend().InFlight, 0)
	},
}}
