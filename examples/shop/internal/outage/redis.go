// Package outage gives the shop a Redis that can be killed and frozen. The
// faults are made in the client's connections, so a real server is never harmed.
package outage

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

const (
	up int32 = iota
	killed
	frozen
)

// Redis is a client together with the means to cut it off.
type Redis struct {
	Client *redis.Client

	embedded     *miniredis.Miniredis // nil with a real server
	stopEmbedded func()
	state        atomic.Int32
	mu           sync.Mutex
	conns        map[*conn]struct{}
}

// Open connects to redisURL, or to an embedded server of its own if that is empty.
func Open(redisURL string) (*Redis, error) {
	r := &Redis{conns: map[*conn]struct{}{}}
	if redisURL == "" {
		if err := r.embed(); err != nil {
			return nil, fmt.Errorf("starting the embedded Redis: %w", err)
		}
		redisURL = "redis://" + r.embedded.Addr()
	}
	options, err := redis.ParseURL(redisURL)
	if err != nil {
		if quoting, ok := errors.AsType[*url.Error](err); ok {
			err = quoting.Err // without the URL, which may hold a password
		}
		return nil, fmt.Errorf("-redis wants a URL like redis://127.0.0.1:6379: %w", err)
	}
	// The gateway needs none of these. They give code that uses the client
	// directly what a careful team would: deadlines that hold, and no retries.
	options.ContextTimeoutEnabled, options.MaxRetries, options.DialerRetries = true, -1, 1

	dial := redis.NewDialer(options)
	options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if r.state.Load() == killed {
			return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
		}
		raw, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return r.track(raw), nil
	}
	r.Client = redis.NewClient(options)
	return r, nil
}

// embed also runs miniredis's clock, without which no key would ever expire.
func (r *Redis) embed() (err error) {
	r.embedded, err = miniredis.Run()
	if err != nil {
		return err
	}
	stop := make(chan struct{})
	var clock sync.WaitGroup
	clock.Go(func() {
		ticks := time.Tick(50 * time.Millisecond)
		for last := time.Now(); ; {
			select {
			case now := <-ticks:
				r.embedded.FastForward(now.Sub(last))
				last = now
			case <-stop:
				return
			}
		}
	})
	r.stopEmbedded = func() {
		close(stop)
		clock.Wait()
		r.embedded.Close()
	}
	return nil
}

// Kill breaks every connection and refuses new ones. The embedded server also loses
// every key that expires. That leaves the journals, which a real one would keep on disk.
func (r *Redis) Kill() {
	r.state.Store(killed)
	r.disconnect()
	if r.embedded == nil {
		return
	}
	for _, key := range r.embedded.Keys() {
		if r.embedded.TTL(key) != 0 {
			r.embedded.Del(key)
		}
	}
}

// Freeze leaves the connections open, and lets nothing through them.
func (r *Redis) Freeze() { r.state.Store(frozen) }

// Restore ends either fault.
func (r *Redis) Restore() {
	if r.state.Swap(up) != up {
		r.disconnect()
	}
}

// Close closes the client, and stops the embedded server.
func (r *Redis) Close() {
	_ = r.Client.Close()
	if r.embedded != nil {
		r.stopEmbedded()
	}
}
