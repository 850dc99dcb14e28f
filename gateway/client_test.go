package gateway_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// serveInMemory starts a server that only the returned transport can reach.
func serveInMemory(t *testing.T, h http.Handler) *http.Transport {
	l := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	server := &http.Server{Handler: h, ErrorLog: silent, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(l) }()
	// A transport repeats a request that fails on a connection it has used before.
	transport := &http.Transport{DialContext: l.dial, DisableCompression: true, DisableKeepAlives: true}
	t.Cleanup(func() {
		server.Close()
		time.Sleep(time.Second) // net/http lingers over a connection with an unread body
	})
	return transport
}

type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.conns <- far:
		return &clientConn{Conn: near}, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// clientConn loses its first write after the server has closed, as TCP does. A bare pipe
// fails it, and so now and then a request whose body the server has answered without reading.
type clientConn struct {
	net.Conn
	lost atomic.Bool
}

func (c *clientConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if errors.Is(err, io.ErrClosedPipe) && !c.lost.Swap(true) {
		return len(p), nil
	}
	return n, err
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error   { l.once.Do(func() { close(l.closed) }); return nil }
func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "memory"} }

// reply is what a client got.
type reply struct {
	t      testing.TB
	status int
	header http.Header
	body   string
	err    error
	took   time.Duration
}

// newRequest takes "/path" or "PUT /path", and headers as "Name: value".
func newRequest(ctx context.Context, line string, headers ...string) *http.Request {
	method, target, found := strings.Cut(line, " ")
	if !found {
		method, target = http.MethodGet, line
	}
	r, err := http.NewRequestWithContext(ctx, method, "http://shop.test"+target, http.NoBody)
	if err != nil {
		panic(err)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	return r
}

// pending is a request under way.
type pending struct {
	done   chan reply
	hangUp func()
}

func (p pending) wait() reply {
	got := <-p.done
	synctest.Wait()
	return got
}

// start returns once the request has got as far as it can without time passing.
func (s *site) start(line string, headers ...string) pending {
	return s.send(newRequest(s.Context(), line, headers...))
}

func (s *site) send(r *http.Request) pending {
	ctx, cancel := context.WithCancel(r.Context())
	p := pending{done: make(chan reply, 1), hangUp: func() { cancel(); synctest.Wait() }}
	go func() {
		began, got := time.Now(), reply{t: s.T}
		response, err := s.transport.RoundTrip(r.WithContext(ctx))
		got.err = err
		if err == nil {
			body, err := io.ReadAll(response.Body)
			response.Body.Close()
			got.status, got.header, got.body, got.err = response.StatusCode, response.Header, string(body), err
		}
		got.took = time.Since(began)
		p.done <- got
	}()
	synctest.Wait()
	return p
}

func (s *site) do(line string, headers ...string) reply { return s.start(line, headers...).wait() }

// dial sends raw text, and reads nothing.
func (s *site) dial(text string) net.Conn {
	conn, err := s.transport.DialContext(s.Context(), "", "")
	must(s.T, err)
	s.Cleanup(func() { conn.Close() })
	_, err = io.WriteString(conn, text)
	must(s.T, err)
	synctest.Wait()
	return conn
}

func (r reply) is(status int) reply {
	r.t.Helper()
	if r.status != status || r.err != nil {
		r.t.Errorf("got %d %.80q, error %v; want %d", r.status, r.body, r.err, status)
	}
	return r
}

func (r reply) says(body string) reply {
	r.t.Helper()
	equal(r.t, "body", r.is(http.StatusOK).body, body)
	return r
}

func (r reply) has(name, value string) reply {
	r.t.Helper()
	equal(r.t, name, strings.Join(r.header.Values(name), ", "), value)
	return r
}

func (r reply) mentions(text string) reply {
	r.t.Helper()
	if !strings.Contains(r.body, text) {
		r.t.Errorf("the body %q lacks %q", r.body, text)
	}
	return r
}

func (r reply) degraded(reason string) reply {
	r.t.Helper()
	return r.has("Snowshed-Degraded", reason).has("Cache-Control", "no-store")
}

func (r reply) busy(reason string) reply {
	r.t.Helper()
	return r.is(http.StatusServiceUnavailable).degraded(reason)
}

func (r reply) after(d time.Duration) reply {
	r.t.Helper()
	equal(r.t, "time taken", r.took.Round(time.Millisecond), d)
	return r
}

func (r reply) broken() {
	r.t.Helper()
	if r.err == nil {
		r.t.Errorf("got a whole %d %q; want a broken connection", r.status, r.body)
	}
}
