package outage

import (
	"net"
	"sync/atomic"
)

// conn carries nothing more once it has met a fault, since a stream that has
// lost bytes would pair commands with the wrong replies.
type conn struct {
	net.Conn
	redis  *Redis
	silent atomic.Bool
}

func (r *Redis) track(raw net.Conn) *conn {
	c := &conn{Conn: raw, redis: r}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.conns[c] = struct{}{}
	return c
}

func (r *Redis) disconnect() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for c := range r.conns {
		_ = c.Conn.Close()
	}
	clear(r.conns)
}

func (c *conn) carries() bool {
	if c.redis.state.Load() != up {
		c.silent.Store(true)
	}
	return !c.silent.Load()
}

func (c *conn) Write(p []byte) (int, error) {
	if !c.carries() {
		_, err := c.Conn.Write(nil) // fails if it is closed
		return len(p), err
	}
	return c.Conn.Write(p)
}

func (c *conn) Read(p []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(p); err != nil || c.carries() {
			return n, err
		}
	}
}

func (c *conn) Close() error {
	c.redis.mu.Lock()
	delete(c.redis.conns, c)
	c.redis.mu.Unlock()
	return c.Conn.Close()
}
