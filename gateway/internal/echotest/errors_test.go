package echotest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"testing"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/queue"
)

const storesA = `routes: [{match: /a, cache: {ttl: 1m, stale_if_error: 1h}}, {match: /plain}, {match: /spare, fallback: {body: spare}}]`

func TestOuterMiddlewareGetsTheErrorAndTheClientOneBody(t *testing.T) {
	for name, mounts := range map[string][]layer{"once": {protect{}}, "nested": {protect{}, route{Name: "inner"}}, "gzip": {compress{}, protect{}}} {
		t.Run(name, func(t *testing.T) {
			onEachVersion(t, storesA, func(t *testing.T, a *app) {
				down := errors.New("down")
				var logged error
				a.use(logger(func(_ int, err error) { logged = err }))
				a.use(mounts...)
				a.afterErrorHandler(func(c echoContext) error { return c.String(http.StatusTeapot, "|unchecked") })
				for path, want := range map[string]string{
					"/a": `{"message":"Internal Server Error"}` + "\n|unchecked", "/plain": `{"message":"Internal Server Error"}` + "\n|unchecked", "/spare": "spare",
				} {
					a.add("GET", path, func(echoContext) error { return down })
					w := httptest.NewRecorder()
					logged = nil
					a.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
					equal(t, "body of "+path, w.Body.String(), want)
					equal(t, "logged for "+path, logged, down)
				}
			})
		})
	}
}

func TestAnInterimStatusIsNotTheFinalOne(t *testing.T) {
	onEachVersion(t, storesA, func(t *testing.T, a *app) {
		endings := map[string]func(c echoContext, kept http.ResponseWriter) error{
			"500 error":     func(echoContext, http.ResponseWriter) error { return errors.New("down") },
			"404 String":    func(c echoContext, _ http.ResponseWriter) error { return c.String(http.StatusNotFound, "none") },
			"404 NoContent": func(c echoContext, _ http.ResponseWriter) error { return c.NoContent(http.StatusNotFound) },
			"404 Error": func(_ echoContext, w http.ResponseWriter) error {
				http.Error(w, "none", http.StatusNotFound)
				return nil
			},
		}
		a.use(protect{})
		for _, path := range []string{"/a", "/plain"} {
			a.add("GET", path, func(c echoContext) error {
				w, beneath := a.writer(c)
				if c.Request().Header.Get("Beneath") == "true" {
					beneath.WriteHeader(http.StatusEarlyHints)
				} else {
					w.WriteHeader(http.StatusEarlyHints)
				}
				return endings[c.Request().Header.Get("End")](c, w)
			})
		}
		for ending := range endings {
			for _, how := range []struct{ path, beneath string }{{"/a", "true"}, {"/a", "false"}, {"/plain", "true"}, {"/plain", "false"}} {
				server, hints := httptest.NewServer(a), 0
				ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(int, textproto.MIMEHeader) error { hints++; return nil }})
				r, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+how.path, nil)
				r.Header = http.Header{"End": {ending}, "Beneath": {how.beneath}}
				res, err := server.Client().Do(r)
				if err != nil {
					t.Fatal(err)
				}
				_ = res.Body.Close()
				server.Close()
				equal(t, fmt.Sprint(ending, how), fmt.Sprint(res.StatusCode, hints), ending[:3]+" 1")
			}
		}
	})
}

func TestABodyThatMayBeCutShortIsNotStored(t *testing.T) {
	panics := func(c echoContext) error {
		_ = c.String(http.StatusOK, "half")
		panic("the handler broke")
	}
	givesUp := func(c echoContext) error {
		_ = c.String(http.StatusOK, "half")
		<-c.Request().Context().Done()
		return nil
	}
	answersLate := func(c echoContext) error {
		<-c.Request().Context().Done()
		return c.String(http.StatusOK, "what was found in time")
	}
	for name, tc := range map[string]struct {
		pre, use []layer
		first    handler
		want     string
	}{
		"Recover":                 {nil, []layer{protect{}, recovery{}}, panics, "503"},
		"Recover with no log":     {nil, []layer{protect{}, quietRecovery{}}, panics, "503"},
		"Recover, own context":    {nil, []layer{ownContext{}, protect{}, recovery{}}, panics, "503"},
		"no log, own context":     {nil, []layer{ownContext{}, protect{}, quietRecovery{}}, panics, "503"},
		"no log, under Pre":       {[]layer{protect{}}, []layer{quietRecovery{}}, panics, "503"},
		"Recover, under Pre":      {[]layer{protect{}}, []layer{recovery{}}, panics, "503"},
		"ContextTimeout":          {nil, []layer{protect{}, timeout(300 * time.Millisecond)}, givesUp, "503"},
		"ContextTimeout, hidden":  {nil, []layer{protect{}, restoring{}, timeout(300 * time.Millisecond)}, givesUp, "503"},
		"ContextTimeout, nested":  {nil, []layer{protect{}, route{Name: "inner"}, timeout(time.Millisecond)}, answersLate, "200 what was found"},
		"ContextTimeout, knowing": {nil, []layer{protect{}, timeout(time.Millisecond)}, answersLate, "200 what was found"},
	} {
		t.Run(name, func(t *testing.T) {
			onEachVersion(t, storesA, func(t *testing.T, a *app) {
				if tc.pre != nil {
					a.pre(tc.pre...)
				}
				a.use(tc.use...)
				h := tc.first
				a.add("GET", "/a", func(c echoContext) error { return h(c) })
				a.expect("GET /a", tc.want)
				h = a.count
				a.expect("GET /a", "200 call 1")
			})
		})
	}
}

func TestPreProtectsTheRouteThatEchoWillMatch(t *testing.T) {
	onEachVersion(t, `routes: [{match: "GET /p/:id", params: {id: "[0-9]"}, limits: [{rate: 2/h}], cache: {ttl: 1m, tags: ["{id}"]}}]`, func(t *testing.T, a *app) {
		a.pre(limits{}, protect{})
		a.add("GET", "/p/:id", a.count)
		a.add("GET", "/p/new", a.count)
		a.expect("GET /p/1", "200 call 1")
		a.expect("GET /p/1", "200 call 1")
		a.expect("GET /p/1", "429")
		a.expect("GET /p/new", "200 call 2")
		a.expect("GET /nothing", "404")
	})
}

func failWith(err error) func(context.Context) error {
	return func(context.Context) error { return err }
}

func TestAReturnedErrorOfADependencyTakesTheLadder(t *testing.T) {
	const config = `{backends: {db: {breaker: {min_requests: 1}}, pay: {}}, routes: [{name: a, match: /a, backend: db}]}`
	onEachVersion(t, config, func(t *testing.T, a *app) {
		pay := a.gw.Guard("pay", queue.Normal)
		var h handler
		a.add("GET", "/a", func(c echoContext) error { return h(c) }, protect{})
		fail := func(c echoContext) error { return pay(c.Request().Context(), true, failWith(io.ErrUnexpectedEOF)) }

		h = func(c echoContext) error { return fmt.Errorf("paying: %w", fail(c)) }
		equal(t, "reason", a.expect("GET /a", "503").Get("Snowshed-Degraded"), "backend-error")
		h = func(c echoContext) error { return a.httpError(http.StatusInternalServerError, fail(c).Error()) }
		a.expect("GET /a", "503")
		_, err := a.gw.SetControl(t.Context(), gateway.Control{Kind: gateway.ControlBreakerOpen, Target: "pay"})
		equal(t, "holding pay open", err, nil)
		h = func(echoContext) error { return pay(t.Context(), true, failWith(nil)) } // not the request's context
		equal(t, "reason", a.expect("GET /a", "503").Get("Snowshed-Degraded"), "breaker-open")
		equal(t, "failures of db", a.gw.Status().Backends[0].Failures, 0)

		h = func(c echoContext) error { _ = fail(c); return errors.New("db is down") }
		a.expect("GET /a", "500")
		equal(t, "failures of db", a.gw.Status().Backends[0].Failures, 1)
	})
}

func TestARouteThatIsNotEnforcedLeavesErrorsToOuterMiddleware(t *testing.T) {
	for _, mode := range []string{"shadow", "off"} {
		onEachVersion(t, `{mode: "`+mode+`", routes: [{match: /a, cache: {ttl: 1m}}]}`, func(t *testing.T, a *app) {
			a.use(mapped{a.sentinel(http.StatusForbidden)}, protect{})
			a.add("GET", "/a", func(echoContext) error { return errors.New("not yours") })
			for i := range 2 {
				a.expect("GET /a", "403")
				equal(t, mode, a.events[i].Outcome, gateway.OutcomeFailed)
			}
		})
	}
}

const timedA = `routes: [{match: /a, timeout: 50ms, fallback: {body: spare}}]`

func TestAnOuterHookCanSetHeaders(t *testing.T) {
	onEachVersion(t, `routes: [{match: /a, timeout: 1h}]`, func(t *testing.T, a *app) {
		a.use(hooked{}, protect{})
		a.add("GET", "/a", a.count)
		equal(t, "cookie", a.expect("GET /a", "200").Get("Set-Cookie"), "s=1")
	})
}

func TestAnAnswerAtTheDeadlineEndsThoughGzipAndHooksStandOutside(t *testing.T) {
	answersAtTheDeadline(t, compress{}, hooked{}, protect{})
	answersAtTheDeadline(t, hooked{}, protect{})
	answersAtTheDeadline(t, compress{}, route{Name: "outer", Timeout: time.Hour}, hooked{}, protect{})
}

func answersAtTheDeadline(t *testing.T, layers ...layer) {
	onEachVersion(t, timedA, func(t *testing.T, a *app) {
		answered, logged := make(chan struct{}), make(chan int, 1)
		a.use(logger(func(status int, _ error) { logged <- status }))
		a.use(layers...)
		a.add("GET", "/a", func(c echoContext) error {
			<-answered
			w, _ := a.writer(c)
			equal(t, "a cookie in the handler's headers", w.Header().Get("Set-Cookie"), "")
			return errors.New("too late")
		})
		server := httptest.NewServer(a)
		defer server.Close()
		server.Client().Timeout = 20 * time.Second
		res, err := server.Client().Get(server.URL + "/a")
		var body []byte
		if err == nil {
			body, err = io.ReadAll(res.Body)
			_ = res.Body.Close()
		}
		close(answered)
		equal(t, "the answer", fmt.Sprint(string(body), " ", err), "spare <nil>")
		equal(t, "logged status", <-logged, http.StatusOK)
	})
}
