package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"reflect"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/admin"
)

// flushTimeout bounds the sending of invalidations still owed at exit.
const flushTimeout = 5 * time.Second

const heapFloor = 16 << 20

type serveCommand struct {
	configFlag
	DrainTimeout time.Duration `default:"20s" help:"How long requests under way may take to finish after SIGTERM."`
	LogLevel     slog.Level    `default:"info" help:"The least important lines to log: debug, info, warn or error."`
}

// A proxy is a running "snowshed serve".
type proxy struct {
	path      string
	started   gateway.Config // as it was at the start
	log       *slog.Logger
	gateway   *gateway.Gateway
	forwarder *forwarder
	failed    chan error // from either listener
}

func (c serveCommand) Run() (err error) {
	stopping, restoreSignals := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer restoreSignals()
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGHUP)

	// With a small cache the collector would run hundreds of times a second.
	// The pages of this floor under the heap are never touched.
	defer runtime.KeepAlive(make([]byte, heapFloor))

	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: c.LogLevel}))
	redis.SetLogger(redisLogger{log})
	p, err := newProxy(c.Config, log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.flush()) }()

	chain := p.gateway.Proxy(p.forwarder.forward)
	p.gateway.Replay(faithful(chain))
	var warming sync.WaitGroup
	begun := make(chan struct{})
	warming.Go(func() { p.warm(stopping, chain, sync.OnceFunc(func() { close(begun) })) })
	<-begun // or the first readiness check could pass
	defer warming.Wait()
	defer restoreSignals() // ends the warm-up on every way out

	closeAdmin, err := p.serveAdmin()
	if err != nil {
		return err
	}
	defer closeAdmin()
	server, err := p.serve("listen", p.started.Listen, faithful(p.forwarder.withoutForgedSite(chain)))
	if err != nil {
		return err
	}
	for {
		select {
		case <-reloads:
			p.reload()
		case err := <-p.failed:
			return err
		case <-stopping.Done():
			restoreSignals() // a second signal ends the process at once
			return p.drain(server, c.DrainTimeout)
		}
	}
}

func newProxy(path string, log *slog.Logger) (*proxy, error) {
	cfg, err := loadForProxy(path, log)
	if err != nil {
		return nil, err
	}
	cfg.Logger = log
	gw, err := gateway.New(nil, cfg)
	if err != nil {
		return nil, err
	}
	p := &proxy{path: path, started: cfg, log: log, gateway: gw, forwarder: newForwarder(log), failed: make(chan error, 2)}
	p.forwarder.configure(cfg)
	return p, nil
}

// serve starts a server on the address in a field of the config.
func (p *proxy) serve(field, address string, handler http.Handler) (*http.Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", field, err)
	}
	server := newServer(handler, p.log)
	server.Addr = listener.Addr().String()
	go func() { p.failed <- server.Serve(patientListener{listener, writePatience}) }()
	p.log.Info("serving", field, server.Addr)
	return server, nil
}

func (p *proxy) serveAdmin() (stop func(), err error) {
	if p.started.Admin == nil {
		return func() {}, nil
	}
	handler, err := admin.New(p.gateway, admin.Config{Token: p.started.Admin.Token})
	if err != nil {
		return nil, err
	}
	server, err := p.serve("admin.listen", p.started.Admin.Listen, handler)
	if err != nil {
		handler.Close()
		return nil, err
	}
	p.log.Info("dashboard", "url", "http://"+browsable(server.Addr)+"/")
	return func() {
		_ = server.Close() // it has nothing to finish
		handler.Close()
	}, nil
}

// browsable replaces the address that stands for all interfaces, which browsers refuse.
func browsable(address string) string {
	if host, port, _ := net.SplitHostPort(address); net.ParseIP(host).IsUnspecified() {
		return net.JoinHostPort("localhost", port)
	}
	return address
}

func (p *proxy) warm(ctx context.Context, chain http.Handler, begin func()) {
	defer begin()
	warmup := p.started.Warmup
	if warmup == nil || len(warmup.URLs) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, warmup.Timeout)
	defer cancel()
	requests := func(yield func(*http.Request) bool) {
		begin()
		for _, url := range warmup.URLs {
			if r, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil); err == nil && !yield(r) {
				return
			}
		}
	}
	if progress, err := p.gateway.Warm(ctx, chain, requests, nil); err != nil {
		p.log.Warn("warm-up cut short", "done", progress.Done, "failed", progress.Failed, "error", err)
	} else {
		p.log.Info("warm-up done", "done", progress.Done, "failed", progress.Failed)
	}
}

func (p *proxy) reload() {
	cfg, err := loadForProxy(p.path, p.log)
	if err == nil {
		err = p.apply(cfg)
	}
	if err != nil {
		p.log.Error("reload refused; the old config stays", "error", err)
	}
}

func (p *proxy) apply(cfg gateway.Config) error {
	cfg.Logger = p.log
	if err := p.gateway.Reload(cfg); err != nil {
		return err
	}
	p.forwarder.configure(cfg)
	if cfg.Listen != p.started.Listen || !reflect.DeepEqual(cfg.Admin, p.started.Admin) {
		p.log.Warn("listen and admin keep their old values until a restart")
	}
	return nil
}

func (p *proxy) drain(server *http.Server, timeout time.Duration) error {
	p.log.Info("draining", "timeout", timeout)
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if err := server.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	p.log.Warn("closing the connections that outlasted the drain")
	return server.Close()
}

func (p *proxy) flush() error {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	return p.gateway.Shutdown(ctx)
}

// redisLogger logs at debug level: go-redis writes a line for each failed
// dial, and the gateway reports the outage once.
type redisLogger struct{ log *slog.Logger }

func (l redisLogger) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, "go-redis", "said", fmt.Sprintf(format, args...))
}
