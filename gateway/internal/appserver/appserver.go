// Package appserver knows the application's own HTTP server, through which the gateway
// sends replays, health checks and identity lookups.
package appserver

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
)

// Server gives such a request what the real one gives to every request: the values of its BaseContext,
// and http.ServerContextKey and http.LocalAddrContextKey. The zero Server is ready, and safe for concurrent use.
type Server struct {
	handler atomic.Pointer[http.Handler]
	known   atomic.Pointer[knownServer]
	warned  atomic.Bool
}

type knownServer struct {
	server *http.Server
	// seen says that a request has come in by it.
	seen   bool
	values func() context.Context
}

// SetHandler names the whole of the application.
func (s *Server) SetHandler(h http.Handler) { s.handler.Store(&h) }

// Handler returns nil if there is none yet.
func (s *Server) Handler() http.Handler { return *cmp.Or(s.handler.Load(), new(http.Handler)) }

// Expect names the http.Server that a framework will probably use, for the replays that come before any request.
func (s *Server) Expect(server *http.Server) {
	s.known.CompareAndSwap(nil, newKnownServer(server, nil))
}

// Notice learns the server from the first request.
func (s *Server) Notice(r *http.Request) {
	if known := s.known.Load(); known == nil || !known.seen {
		s.Learn(r)
	}
}

// Learn takes the server that r came in by, and returns it. That may be nil.
func (s *Server) Learn(r *http.Request) *http.Server {
	server, _ := r.Context().Value(http.ServerContextKey).(*http.Server)
	addr, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	if known := s.known.Load(); server != nil && addr != nil && (known == nil || !known.seen || known.server != server) {
		s.known.Store(newKnownServer(server, addr))
	}
	return server
}

// Adopt takes the server that a write came in by, and its handler if there is
// none. It reports whether the write could be replayed.
func (s *Server) Adopt(r *http.Request, log *slog.Logger) bool {
	if server := s.Learn(r); server != nil && s.handler.Load() == nil {
		s.handler.CompareAndSwap(nil, new(cmp.Or[http.Handler](server.Handler, http.DefaultServeMux)))
	}
	if s.handler.Load() == nil && !s.warned.Swap(true) {
		log.Error("no write is deferred, since nothing could replay it; call Replay")
	}
	return s.handler.Load() != nil
}

// newKnownServer asks BaseContext again, since a request's own context also holds what belongs to its client.
func newKnownServer(server *http.Server, addr net.Addr) *knownServer {
	return &knownServer{server: server, seen: addr != nil, values: sync.OnceValue(func() context.Context {
		ctx, at := context.Background(), cmp.Or[net.Addr](addr, &net.TCPAddr{})
		if server.BaseContext != nil {
			ctx = context.WithoutCancel(server.BaseContext(closedListener{at}))
		}
		return context.WithValue(context.WithValue(ctx, http.ServerContextKey, server), http.LocalAddrContextKey, at)
	})}
}

// Context returns one that has the server's values, and ends with ctx.
func (s *Server) Context(ctx context.Context) context.Context {
	if known := s.known.Load(); known != nil {
		return withValues{ctx, known.values}
	}
	return ctx
}

type withValues struct {
	context.Context
	values func() context.Context
}

func (c withValues) Value(key any) any {
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return c.values().Value(key)
}

// closedListener stands in for the server's own, of which only the address is known.
type closedListener struct{ addr net.Addr }

func (closedListener) Accept() (net.Conn, error) { return nil, net.ErrClosed }
func (closedListener) Close() error              { return nil }
func (l closedListener) Addr() net.Addr          { return l.addr }
