package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

type connTo struct {
	net.Conn
	peer netip.Addr
}

func (c connTo) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(netip.AddrPortFrom(c.peer, 80)) }

func TestABusyConnectionFollowsItsName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dns atomic.Pointer[netip.Addr] // nil while it is down
		var dials, open atomic.Int32
		transport := newTransport(time.Hour)
		transport.lookUp = func(_ context.Context, _, name string) ([]netip.Addr, error) {
			if addr := dns.Load(); addr != nil && name == "backend.test" {
				return []netip.Addr{*addr}, nil
			}
			return nil, errors.New("no answer")
		}
		transport.connect = func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			peer := *dns.Load()
			dials.Add(1)
			open.Add(1)
			go func() {
				defer open.Add(-1)
				for in := bufio.NewReader(far); ; {
					if _, err := http.ReadRequest(in); err != nil {
						return
					}
					time.Sleep(time.Second)
					_, _ = fmt.Fprintf(far, "HTTP/1.1 204 No Content\r\nServer: %s\r\n\r\n", peer)
				}
			}()
			return connTo{near, peer}, nil
		}
		afterAMinute := func(at *netip.Addr, want string) {
			dns.Store(at)
			var server string
			for range 60 {
				r, _ := http.NewRequest(http.MethodPost, "http://backend.test:80/", nil)
				res, err := transport.RoundTrip(r)
				if err != nil {
					t.Fatal(err)
				}
				_ = res.Body.Close()
				server = res.Header.Get("Server")
				synctest.Wait()
			}
			if got := fmt.Sprint(server, ", ", dials.Load(), " dials, ", open.Load(), " open"); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
		afterAMinute(new(netip.MustParseAddr("192.0.2.1")), "192.0.2.1, 1 dials, 1 open")
		afterAMinute(nil, "192.0.2.1, 1 dials, 1 open")
		afterAMinute(new(netip.MustParseAddr("192.0.2.2")), "192.0.2.2, 2 dials, 1 open")
		transport.current.Load().CloseIdleConnections()
	})
}
