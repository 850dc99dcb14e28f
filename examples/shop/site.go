package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"github.com/snowshed/snowshed/examples/shop/internal/outage"
	"github.com/snowshed/snowshed/examples/shop/internal/store"
)

const drainTime = 5 * time.Second

// A site is what a shop stands on, with or without the gateway.
type site struct {
	db       *store.Store
	redis    *outage.Redis
	echo     *echo.Echo
	listener net.Listener
	// addr is where this machine reaches the listener.
	addr    netip.AddrPort
	server  *http.Server
	serving sync.WaitGroup
}

func openSite(ctx context.Context, opts options) (_ *site, err error) {
	s := &site{echo: echo.New()}
	s.echo.Use(middleware.Recover(), middleware.BodyLimit("4K"))
	s.server = &http.Server{Handler: s.echo, ReadTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	defer func() {
		if err != nil {
			s.close()
		}
	}()

	s.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", opts.listen)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address, such as -listen 127.0.0.1:8081", err)
	}
	s.addr, err = netip.ParseAddrPort(s.listener.Addr().String())
	if err != nil {
		return nil, err
	}
	if s.addr.Addr().IsUnspecified() {
		s.addr = netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), s.addr.Port())
	}
	s.redis, err = outage.Open(opts.redisURL)
	if err != nil {
		return nil, err
	}
	s.db, err = store.Open(ctx, opts.postgresURL, opts.products)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (s *site) url() string { return "http://" + s.addr.String() }

func (s *site) serve() {
	s.serving.Go(func() {
		if err := s.server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
			s.echo.Logger.Error(err)
		}
	})
}

// drain lets the requests under way finish.
func (s *site) drain() {
	ctx, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	if s.server.Shutdown(ctx) != nil {
		_ = s.server.Close()
	}
	s.serving.Wait()
}

func (s *site) close() {
	s.drain()
	if s.listener != nil {
		_ = s.listener.Close()
	}
	if s.redis != nil {
		s.redis.Close()
	}
	if s.db != nil {
		s.db.Close()
	}
}
