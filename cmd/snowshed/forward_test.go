package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"testing"
	"time"
)

func TestForwardingHeadersAreBelievedOnlyFromTrustedProxies(t *testing.T) {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, name := range []string{"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Forwarded-Port", "X-Real-Ip", "Forwarded"} {
			_, _ = fmt.Fprint(w, r.Header.Values(name))
		}
	}))
	defer backend.Close()
	to, _ := url.Parse(backend.URL)
	f := newForwarder(slog.New(slog.DiscardHandler))
	f.trust([]string{"10.0.0.0/8"})
	for peer, want := range map[string]string{
		"10.0.0.1:1":  "[192.0.2.9, 10.0.0.1][outer.test][https][443][192.0.2.9][for=192.0.2.9]",
		"192.0.2.1:1": "[192.0.2.1][shop.test][http][][][]",
	} {
		r, w := httptest.NewRequest(http.MethodGet, "http://shop.test/", nil), httptest.NewRecorder()
		r.RemoteAddr, r.Header = peer, http.Header{
			"X-Forwarded-For": {"192.0.2.9"}, "X-Forwarded-Host": {"outer.test"}, "X-Forwarded-Proto": {"https"},
			"X-Forwarded-Port": {"443"}, "X-Real-Ip": {"192.0.2.9"}, "Forwarded": {"for=192.0.2.9"},
		}
		if err := f.forward(w, r, to); err != nil || w.Body.String() != want {
			t.Errorf("from %s the backend got %s (%v), want %s", peer, w.Body, err, want)
		}
	}
}

func TestChainSeesEscapedSlashesBesideUnescapedSymbols(t *testing.T) {
	var seen string
	chain := faithful(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { seen = r.URL.EscapedPath() }))
	chain.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/a%2Fb|c", nil))
	if seen != "/a%2Fb%7Cc" {
		t.Errorf("the chain saw %s", seen)
	}
}

func TestARequestThatCannotBeForwardedStopsBeforeTheChain(t *testing.T) {
	server := httptest.NewServer(faithful(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("it reached the chain") })))
	defer server.Close()
	for _, rest := range []string{
		"Connection: Upgrade\r\nUpgrade: é\r\n\r\n",
		"Transfer-Encoding: chunked\r\nTrailer: a b\r\n\r\n0\r\n\r\n",
	} {
		res, err := http.ReadResponse(send(t, server.Listener.Addr().String(), "POST / HTTP/1.1\r\nHost: shop.test\r\n"+rest), nil)
		if err != nil || res.StatusCode != http.StatusBadRequest {
			t.Errorf("%q got %v, %v", rest, res, err)
		}
	}
}

func TestAClientThatStopsReadingIsDropped(t *testing.T) {
	failed := make(chan error, 1)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		var err error
		for chunk := make([]byte, 1<<20); err == nil; {
			_, err = w.Write(chunk)
		}
		failed <- err
	}))
	server.Listener = patientListener{server.Listener, 50 * time.Millisecond}
	server.Start()
	defer server.Close()
	send(t, server.Listener.Addr().String(), "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n")
	if err := <-failed; !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the write failed with %v", err)
	}
}

// send writes a request exactly as given, which http.Client would not.
func send(t *testing.T, address, request string) *bufio.Reader {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	if _, err := io.WriteString(conn, request); err != nil {
		t.Fatal(err)
	}
	return bufio.NewReader(conn)
}

func TestTheBackendGetsVia(t *testing.T) {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, r.Header["Via"]) }))
	defer backend.Close()
	to, _ := url.Parse(backend.URL)
	r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	r.Header.Set("Via", "2 edge")
	if err := newForwarder(slog.New(slog.DiscardHandler)).forward(w, r, to); err != nil || w.Body.String() != "[2 edge 1.1 snowshed]" {
		t.Errorf("the backend got %s (%v)", w.Body, err)
	}
}
