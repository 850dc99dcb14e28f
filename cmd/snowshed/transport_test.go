package main

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAnIdleConnectionIsRetiredBeforeTheBackendClosesIt(t *testing.T) {
	for _, tc := range []struct {
		keepAlive time.Duration
		header    string
		want      time.Duration
	}{
		{defaultKeepAlive, "", time.Second},
		{defaultKeepAlive, "timeout=1", 250 * time.Millisecond},
		{time.Minute, "", time.Minute},
		{time.Minute, "max=100, Timeout=5", 4 * time.Second},
		{time.Minute, "timeout=600", time.Minute},
		{time.Minute, "timeout=soon", time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			idled := make(chan time.Duration, 2)
			transport := newTransport(tc.keepAlive)
			transport.current.Load().DialContext = func(context.Context, string, string) (net.Conn, error) {
				near, far := net.Pipe()
				go func() {
					for in, answered := bufio.NewReader(far), time.Now(); ; answered = time.Now() {
						if _, err := http.ReadRequest(in); err != nil {
							idled <- time.Since(answered)
							return
						}
						_, _ = fmt.Fprintf(far, "HTTP/1.1 204 No Content\r\nKeep-Alive: %s\r\n\r\n", tc.header)
					}
				}()
				return near, nil
			}
			for range 2 { // the first tells of the backend's timeout
				r, _ := http.NewRequest(http.MethodPost, "http://backend.test/", nil)
				res, err := transport.RoundTrip(r)
				if err != nil {
					t.Fatal(err)
				}
				_ = res.Body.Close()
				synctest.Wait()
			}
			if got := <-idled; got != tc.want {
				t.Errorf("%+v: it was retired after %v", tc, got)
			}
			time.Sleep(time.Hour)
		})
	}
}

func TestAWriteIsNotSentAgainWhenItsConnectionBreaks(t *testing.T) {
	for _, header := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		var commits atomic.Int32
		backend := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if r.Header.Get(header) == "k" {
				commits.Add(1)
				panic(http.ErrAbortHandler)
			}
		}))
		defer backend.Close()
		client := http.Client{Transport: newTransport(time.Minute)}
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete} {
			res, err := client.Get(backend.URL) // leaves a connection to reuse
			if err != nil {
				t.Fatal(err)
			}
			_ = res.Body.Close()
			write, _ := http.NewRequest(method, backend.URL, nil)
			write.Header.Set(header, "k")
			if res, err := client.Do(write); err == nil {
				_ = res.Body.Close()
				t.Errorf("%s got an answer", method)
			}
			if n := commits.Swap(0); n != 1 || write.Header.Get(header) != "k" {
				t.Errorf("%s with %s ran %d times, and was left with the headers %v", method, header, n, write.Header)
			}
		}
	}
}
