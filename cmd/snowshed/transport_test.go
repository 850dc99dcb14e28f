package main

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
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
