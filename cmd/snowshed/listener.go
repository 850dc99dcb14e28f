package main

import (
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// newServer has no WriteTimeout, which would cut event streams: patientConn stands in for it.
func newServer(handler http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       10 * time.Minute,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    128 << 10,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
}

const writePatience = 30 * time.Second

// A patientListener's connections fail a write that the peer has not taken within the patience.
type patientListener struct {
	net.Listener
	patience time.Duration
}

func (l patientListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if tcp, ok := conn.(halfCloser); ok {
		return &patientConn{halfCloser: tcp, patience: l.patience}, nil
	}
	return conn, err
}

// A halfCloser is a TCP connection without its ReadFrom, which would go around Write.
type halfCloser interface {
	net.Conn
	CloseWrite() error
}

type patientConn struct {
	halfCloser
	patience    time.Duration
	hasDeadline atomic.Bool // a handler has set its own, which stands
}

func (c *patientConn) SetWriteDeadline(t time.Time) error {
	c.hasDeadline.Store(!t.IsZero())
	return c.halfCloser.SetWriteDeadline(t)
}

// Write goes piece by piece, so that a large body needs only steady progress.
func (c *patientConn) Write(p []byte) (written int, err error) {
	const piece = 64 << 10
	for written < len(p) && err == nil {
		if !c.hasDeadline.Load() {
			_ = c.halfCloser.SetWriteDeadline(time.Now().Add(c.patience)) // a closed connection fails the write too
		}
		var n int
		n, err = c.halfCloser.Write(p[written:min(len(p), written+piece)])
		written += n
	}
	return written, err
}
