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
	"sync/atomic"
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
	Watch        bool          `default:"true" negatable:"" help:"Reload the config when its file changes."`
	DrainDelay   time.Duration `default:"5s" help:"How long /readyz fails after SIGTERM before the port closes."`
	DrainTimeout time.Duration `default:"20s" help:"How long requests under way may take to finish after that."`
	LogLevel     slog.Level    `default:"info" help:"The least important lines to log: debug, info, warn or error."`
	LogFormat    string        `default:"text" enum:"text,json" help:"The format of log lines: text or json."`
}

// A proxy is a running "snowshed serve".
type proxy struct {
	file      fileWatch
	started   gateway.Config // as it was at the start
	log       *slog.Logger
	gateway   *gateway.Gateway
	forwarder *forwarder
	failed    chan error  // from either listener
	leaving   atomic.Bool // the port is about to close
}

func (c serveCommand) Run() (err error) {
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGHUP)
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM, os.Interrupt)
	defer signal.Stop(terminated)

	// With a small cache the collector would run hundreds of times a second.
	// The pages of this floor under the heap are never touched.
	defer runtime.KeepAlive(make([]byte, heapFloor))

	log := c.logger()
	redis.SetLogger(redisLogger{log})
	p, err := newProxy(c.Config, log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.flush()) }()

	chain := p.gateway.Proxy(p.forwarder.forward)
	p.gateway.Replay(faithful(chain))
	var warming sync.WaitGroup
	stopping, stopWarming := context.WithCancel(context.Background())
	begun := make(chan struct{})
	warming.Go(func() { p.warm(stopping, chain, sync.OnceFunc(func() { close(begun) })) })
	<-begun // or the first readiness check could pass
	defer warming.Wait()
	defer stopWarming()

	closeAdmin, err := p.serveAdmin()
	if err != nil {
		return err
	}
	defer closeAdmin()
	server, err := p.serve("listen", p.started.Listen, p.closingWhenLeaving(faithful(p.forwarder.withoutForgedSite(chain))))
	if err != nil {
		return err
	}
	looks := time.NewTicker(watchInterval)
	defer looks.Stop()
	for {
		select {
		case <-looks.C:
			if c.Watch && p.file.changed() {
				p.reload()
			}
		case <-reloads:
			p.reload()
		case err := <-p.failed:
			return err
		case sig := <-terminated:
			signal.Stop(terminated) // a second signal ends the process at once
			p.gateway.Drain()
			stopWarming()
			if sig == syscall.SIGTERM { // after Ctrl-C there is no load balancer to wait for
				p.leave(c.DrainDelay)
			}
			return p.drain(server, c.DrainTimeout)
		}
	}
}

func (c serveCommand) logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: c.LogLevel}
	if c.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

func newProxy(path string, log *slog.Logger) (*proxy, error) {
	file := fileWatch{path: path}
	file.mark()
	cfg, err := loadForProxy(path, log)
	if err != nil {
		return nil, err
	}
	cfg.Logger = log
	gw, err := gateway.New(nil, cfg)
	if err != nil {
		return nil, err
	}
	p := &proxy{file: file, started: cfg, log: log, gateway: gw, forwarder: newForwarder(log), failed: make(chan error, 2)}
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
	p.file.mark()
	var cfg gateway.Config
	err := p.gateway.ReloadFrom(func() (_ gateway.Config, err error) {
		cfg, err = loadForProxy(p.file.path, p.log)
		cfg.Logger = p.log
		return cfg, err
	})
	if err != nil {
		p.log.Error("reload refused; the old config stays", "error", err)
		return
	}
	p.forwarder.configure(cfg)
	if cfg.Listen != p.started.Listen || !reflect.DeepEqual(cfg.Admin, p.started.Admin) {
		p.log.Warn("listen and admin keep their old values until a restart")
	}
}

// leave goes on serving while load balancers learn that this instance is going.
func (p *proxy) leave(delay time.Duration) {
	p.leaving.Store(true)
	p.log.Info("not ready any more; still serving", "for", delay)
	time.Sleep(delay)
}

// closingWhenLeaving ends each busy connection with a response that says so.
// Closing it later, between two requests, could cross a write on its way.
func (p *proxy) closingWhenLeaving(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.leaving.Load() && r.Header.Get("Upgrade") == "" {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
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
