package httpguard_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/gatewaytest"
	"github.com/snowshed/snowshed/gateway/httpguard"
)

const policy = `
backends:
  db: {breaker: {min_requests: 2}}
  pay: {concurrency: 1, timeout: 10s, breaker: {min_requests: 4}}
routes:
  - {match: /order, backend: db, fallback: {body: later}}
`

type rig struct {
	t      *testing.T
	gw     *gateway.Gateway
	client *http.Client
}

func newRig(t *testing.T, next http.RoundTripper) rig {
	cfg, err := gateway.ParseConfig([]byte(policy))
	must(t, err)
	gw := gatewaytest.New(t, cfg)
	return rig{t, gw, &http.Client{Transport: httpguard.Wrap(gw, "pay", next)}}
}

func (r rig) get(ctx context.Context, url string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	must(r.t, err)
	return r.client.Do(req)
}

// expect compares a backend's calls in flight and its failures.
func (r rig) expect(backend string, inFlight, failures int) {
	r.t.Helper()
	for _, b := range r.gw.Status().Backends {
		if got, want := fmt.Sprint(b.InFlight, b.Failures), fmt.Sprint(inFlight, failures); b.Name == backend && got != want {
			r.t.Errorf("%s: in flight and failures are %s, want %s", backend, got, want)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// answering sends a status, and a body that fails once the request's context has ended.
func answering(status int, body io.Reader) transport {
	return func(r *http.Request) (*http.Response, error) {
		if body == nil {
			return &http.Response{StatusCode: status, Body: io.NopCloser(contextReader{r.Context(), strings.NewReader("answer")})}, nil
		}
		return &http.Response{StatusCode: status, Body: io.NopCloser(body)}, nil
	}
}

type contextReader struct {
	ctx context.Context
	io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.Reader.Read(p)
}

const service = "http://pay.test/"

func TestTheSlotIsHeldUntilTheBodyEnds(t *testing.T) {
	for name, end := range map[string]func(io.ReadCloser) error{
		"closed": io.ReadCloser.Close,
		"read":   func(body io.ReadCloser) error { _, err := io.ReadAll(body); return err },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, answering(200, nil))
			res, err := r.get(t.Context(), service)
			must(t, err)
			r.expect("pay", 1, 0)

			upload := &closeWatcher{Reader: strings.NewReader("order")}
			if _, err := r.client.Post(service, "text/plain", upload); !errors.Is(err, gateway.ErrBusy) || !upload.closed {
				t.Errorf("a second call: %v, its body closed: %t", err, upload.closed)
			}
			must(t, end(res.Body))
			r.expect("pay", 0, 0)
		})
	}
}

type closeWatcher struct {
	io.Reader
	closed bool
}

func (c *closeWatcher) Close() error { c.closed = true; return nil }

func TestStatusesAreJudgedAndTheirBodiesStayReadable(t *testing.T) {
	for status, failures := range map[int]int{200: 0, 404: 0, 409: 0, 500: 1, 503: 1} {
		r := newRig(t, answering(status, nil))
		res, err := r.get(t.Context(), service)
		must(t, err)
		if body, err := io.ReadAll(res.Body); string(body) != "answer" || res.StatusCode != status {
			t.Errorf("%d: got %d %q, %v", status, res.StatusCode, body, err)
		}
		must(t, res.Body.Close())
		r.expect("pay", 0, failures)
	}
}

func TestFailuresOpenTheBreaker(t *testing.T) {
	sent, down := 0, errors.New("connection refused")
	r := newRig(t, transport(func(*http.Request) (*http.Response, error) { sent++; return nil, down }))
	for i := range 10 {
		want := map[bool]error{true: down, false: gateway.ErrBusy}[i < 4]
		if _, err := r.get(t.Context(), service); !errors.Is(err, want) {
			t.Errorf("call %d: %v, want %v", i, err, want)
		}
	}
	if sent != 4 {
		t.Errorf("%d calls were sent, want 4", sent)
	}
}

func TestABodyThatBreaksOffIsAFailure(t *testing.T) {
	body, sender := io.Pipe()
	_ = sender.CloseWithError(io.ErrUnexpectedEOF)
	r := newRig(t, answering(200, body))
	res, err := r.get(t.Context(), service)
	must(t, err)
	if _, err := io.ReadAll(res.Body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Error(err)
	}
	r.expect("pay", 0, 1)
}

func TestAForgottenBodyEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, answering(200, nil))
		ctx, leave := context.WithCancel(t.Context())
		_, err := r.get(ctx, service)
		must(t, err)
		leave()
		synctest.Wait()
		r.expect("pay", 0, 0)

		res, err := r.get(t.Context(), service)
		must(t, err)
		time.Sleep(10 * time.Second)
		synctest.Wait()
		r.expect("pay", 0, 1)
		if _, err := io.ReadAll(res.Body); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("reading after the timeout: %v", err)
		}
	})
}

func TestAPanicFreesTheSlot(t *testing.T) {
	r := newRig(t, transport(func(*http.Request) (*http.Response, error) { panic("broken") }))
	defer func() {
		if recover() != "broken" {
			t.Error("the panic was lost")
		}
		r.expect("pay", 0, 1)
	}()
	_, _ = r.get(t.Context(), service)
}

func TestAHandlerIsNotBlamedForItsDependency(t *testing.T) {
	r := newRig(t, answering(503, nil))
	app := r.gw.Middleware(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if res, err := r.get(req.Context(), service); err == nil {
			defer func() { _ = res.Body.Close() }()
		}
		http.Error(w, "no payment", http.StatusBadGateway)
	}))
	for range 10 { // first failed, then refused
		w := httptest.NewRecorder()
		app.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/order", nil))
		if w.Body.String() != "later" {
			t.Errorf("got %d %q, want the fallback", w.Code, w.Body)
		}
	}
	r.expect("db", 0, 0)
}

func TestOverARealConnection(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch req.URL.Path {
		case "/moved":
			http.Redirect(w, req, "/", http.StatusFound)
		case "/empty":
			w.WriteHeader(http.StatusNoContent)
		case "/upgrade":
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer func() { _ = conn.Close() }()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			_, _ = io.CopyN(conn, conn, 4)
		default:
			_, _ = io.WriteString(w, "answer")
		}
	}))
	defer server.Close()
	r := newRig(t, server.Client().Transport)
	for path, want := range map[string]string{"/moved": "answer", "/empty": "", "/upgrade": "ping"} {
		res, err := r.get(t.Context(), server.URL+path)
		must(t, err)
		if path != "/moved" {
			r.expect("pay", 0, 0)
		}
		if tunnel, ok := res.Body.(io.Writer); ok {
			_, _ = io.WriteString(tunnel, "ping")
		}
		if body, err := io.ReadAll(res.Body); string(body) != want {
			t.Errorf("%s: %q, %v", path, body, err)
		}
		must(t, res.Body.Close())
	}
	r.expect("pay", 0, 0)
}
